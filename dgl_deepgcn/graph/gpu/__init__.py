"""The index operations on a GPU. Triton is an extra, so this package is imported lazily."""
