"""Random draws as hashes, so that none is stored and every back end draws alike.

A forward pass takes one key from torch's CPU generator. Each of its draws has a seed that follows
from the key and the hop, so any hop can be run again by itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError

# The hash is MurmurHash3's 32-bit finaliser. Each round is x ^= x >> shift; x *= factor.
HASH_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))
COLUMN_STEP = 0x9E3779B9  # 2³² / the golden ratio

_KEYS = 2**62
_SEED_STEP = 0x278DDE6E5FD29F05  # 2⁶² / the golden ratio
_DRAWS_A_STAGE = 2**20


@dataclass
class DeviceKey:
    """A key in device memory. A CUDA graph keeps a kernel's arguments, but reads this anew."""

    value: Tensor
    uses: int = 0


_device_key: ContextVar[DeviceKey | None] = ContextVar("device key", default=None)
_current: ContextVar["Draws | None"] = ContextVar("draws", default=None)


class Draws:
    """The seeds of one pass. In its `active` block, `new_seed` takes them from here."""

    def __init__(self, key: int | None) -> None:
        """With no `key`, each seed comes from torch's generator."""
        self.key, self._count = key, 0

    def start(self, stage: int) -> None:
        """Go to the first seed of `stage`."""
        self._count = stage * _DRAWS_A_STAGE

    def next_seed(self) -> int:
        if self.key is None:
            return new_key()
        seed = self.key ^ (self._count * _SEED_STEP % _KEYS)
        self._count += 1
        return seed

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def new_key() -> int:
    """62 bits from torch's CPU generator, of which each loader worker has its own."""
    if (device_key := _device_key.get()) is not None:
        device_key.uses += 1
        return 0  # the kernels XOR each seed with the key on the device
    return int(torch.randint(_KEYS, (), device="cpu"))


def new_seed() -> int:
    """The seed for one mask or one sample."""
    if torch.jit.is_tracing():
        raise InputError("A trace would repeat one random draw for ever. Call eval() first.")
    draws = _current.get()
    return new_key() if draws is None else draws.next_seed()


@contextmanager
def keyed_on_device(key: DeviceKey) -> Iterator[None]:
    """In this block the kernels take the pass's key from `key`."""
    token = _device_key.set(key)
    try:
        yield
    finally:
        _device_key.reset(token)


def device_key() -> Tensor | None:
    key = _device_key.get()
    return None if key is None else key.value
