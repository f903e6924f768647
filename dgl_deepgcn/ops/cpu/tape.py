"""The CPU's counterpart of a CUDA graph: a list of kernel calls on memory that stays in place."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dgl_deepgcn.ops.cpu.buffers import Pool, taped_pool
from dgl_deepgcn.ops.cpu.threads import Call, taped_calls

T = TypeVar("T")

_ALLOCATING = frozenset(["empty", "new_empty", "empty_like", "empty_strided", "new_empty_strided"])


class Tape(TorchDispatchMode):
    """Notes torch's own ops between our kernels. Calling it does them all again."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.memory: list[Any] = [pool]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op.is_view:
            return result
        if op.overloadpacket.__name__ in _ALLOCATING:
            self.memory.append(result.untyped_storage())
        elif op._schema.is_mutable:
            self.calls.append((_call, (op, _detached(args), kwargs)))
        elif isinstance(result, Tensor | tuple | list):
            self.calls.append((_call_into, (op, _detached(args), kwargs, _detached(result))))
        elif any(isinstance(argument, Tensor) for argument in args):
            raise RuntimeError(f"{op} gives Python a value, which a replay could not follow")
        return result

    def __call__(self) -> None:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for function, arguments in self.calls:
                function(*arguments)


def _detached(value: Any) -> Any:
    """Over the same memory, and without a hold on an autograd graph."""
    if isinstance(value, tuple | list):
        return [_detached(item) for item in value]
    return value.data if isinstance(value, Tensor) else value


def _call(op: Any, args: Any, kwargs: Any) -> None:
    op(*args, **kwargs)


def _call_into(op: Any, args: Any, kwargs: Any, target: Any) -> None:
    if isinstance(target, Tensor):
        target.copy_(op(*args, **kwargs))
    else:
        torch._foreach_copy_(target, op(*args, **kwargs))


@contextmanager
def recorder() -> Iterator[Callable[[Callable[[], T]], tuple[Callable[[], None], T]]]:
    """Gives `record(compute) -> (replay, result)`. Tapes recorded in one block share memory."""
    pool = Pool(slack=math.inf)

    def record(compute: Callable[[], T]) -> tuple[Callable[[], None], T]:
        tape = Tape(pool)
        tokens = taped_pool.set(pool), taped_calls.set(tape.calls)
        try:
            with tape:
                return tape, compute()
        finally:
            taped_pool.reset(tokens[0])
            taped_calls.reset(tokens[1])

    yield record
