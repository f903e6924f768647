"""The CPU back end: numba kernels that make one pass over memory for each layer."""
