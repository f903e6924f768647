"""The fused back end on the CPU: numba kernels, and `launch`, which hands them tensors."""
