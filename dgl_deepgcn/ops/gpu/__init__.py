"""The fused back end on a GPU: Triton kernels, and `launch`, which hands them tensors. Triton is an extra."""
