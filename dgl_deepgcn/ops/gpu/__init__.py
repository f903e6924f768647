"""The fused back end on a GPU: Triton kernels, and `launch`, which hands them tensors.

Matrices are contiguous and sums are float32. A pointer that is None stands for a part of the
formula that is left out, and compiles to nothing.
"""
