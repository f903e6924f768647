"""Tells a cache when the tensors that it was built from have changed."""

from collections.abc import Iterable

from torch import Tensor


def versions_of(tensors: Iterable[Tensor | None]) -> list[int]:
    """Torch's counts of changes in place, which it does not keep for a tensor of inference mode."""
    return [each._version for each in tensors if each is not None and not each.is_inference()]
