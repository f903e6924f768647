"""The index operations on the host: numba kernels, and `launch`, which hands them tensors."""
