"""Collects the layers that a model calls, until one's result is read."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.layer import Form, Operands
from dgl_deepgcn.ops.run.function import execute
from dgl_deepgcn.ops.run.program import Layer, Program, Slots


class Pending:
    """A layer's result that is not computed yet. Ops take it in place of a tensor."""

    __slots__ = ("__weakref__", "device", "dtype", "run", "shape", "slot", "value")

    def __init__(self, run: "_Run", slot: int, shape: tuple[int, int], like: Any) -> None:
        self.run: _Run | None = run
        self.value: Tensor | None = None
        self.slot, self.shape, self.dtype, self.device = slot, shape, like.dtype, like.device

    def tensor(self) -> Tensor:
        """Run all the layers collected so far."""
        if self.run is not None:
            self.run.finish()
        assert self.value is not None
        return self.value

    def to(self, dtype: torch.dtype) -> Any:
        return self if dtype is self.dtype else self.tensor().to(dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Tensor:
        return self.tensor()[rows]


def evaluated(x: Any) -> Any:
    """`x` as a tensor, if it is `Pending`."""
    return x.tensor() if type(x) is Pending else x


class _Run:
    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.program: Program | None = None
        self.tensors: list[Tensor] = []
        self.adjacencies: list[Adjacency | None] = []
        self.results: list[weakref.ref[Pending]] = []
        self._slots: dict[int, int] = {}  # of the tensors, by id

    def add(
        self,
        kernels: ModuleType,
        adjacency: Adjacency | None,
        operands: Operands,
        form: Form,
        norm: nn.Module | None,
        shape: tuple[int, int],
    ) -> Pending:
        if self.program is not None and self.program.kernels is not kernels:
            self.finish()
        program = self.program = self.program or Program(kernels)
        slots = Slots(*[0 if part is None else self._slot(program, part) for part in operands])
        needs, out = program.needs_grad, len(program.needs_grad)
        needs += [any(map(needs.__getitem__, slots))] * 3
        operator = None if adjacency is None else adjacency.recall()
        program.layers.append(Layer(operator, slots, form, norm, shape, operands.x.shape[1], out))
        self.adjacencies.append(adjacency)
        result = Pending(self, out, shape, operands.x)
        self.results.append(weakref.ref(result))
        if adjacency is not None and adjacency.is_forgettable:  # so that only one is held
            self.finish()
        return result

    def _slot(self, program: Program, operand: Any) -> int:
        if type(operand) is Pending:
            if operand.run is self:
                return operand.slot
            operand = operand.tensor()
        slot = self._slots.get(id(operand))
        if slot is None:
            slot = self._slots[id(operand)] = len(program.needs_grad)
            program.needs_grad.append(operand.requires_grad and torch.is_grad_enabled())
            program.inputs.append(slot)
            self.tensors.append(operand)
        return slot

    def finish(self) -> None:
        """Only a result that something still refers to becomes a tensor of its own."""
        program, tensors, adjacencies = self.program, self.tensors, self.adjacencies
        results = [result for link in self.results if (result := link()) is not None]
        self._clear()
        if program is not None:
            program.outputs = [result.slot for result in results]
            for result, value in zip(results, execute(program, adjacencies, tensors), strict=True):
                result.run, result.value = None, value


_current: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def one_run(wanted: bool = True) -> Iterator[None]:
    """In this block ops give `Pending` results. Pass those that leave it through `evaluated`.

    Only code that knows this may run here, so no user's hook or override.
    """
    token = _current.set(_Run() if wanted else None)
    try:
        yield
    finally:
        _current.reset(token)


def submit(
    kernels: ModuleType,
    adjacency: Adjacency | None,
    operands: Operands,
    form: Form,
    norm: nn.Module | None,
    shape: tuple[int, int],
) -> Any:
    """Add a checked layer to the current run. Outside `one_run` it is a run of its own."""
    run = _current.get()
    result = (run or _Run()).add(kernels, adjacency, operands, form, norm, shape)
    return result if run else result.tensor()
