"""What all kernels stand on: the choice of back end, random draws, compilers, memory and copies."""
