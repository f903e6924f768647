"""The index operations on a GPU: Triton kernels, and `launch`, with the functions of `cpu.launch`."""
