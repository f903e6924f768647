"""The processes that train one model together under torchrun. One alone is a world too."""

import math
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.execution.recording import Calling
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.training.watch import RESUME_ADVICE, Watch

T = TypeVar("T")
_PATIENCE = timedelta(hours=6)  # the others wait while one process reads and partitions the graph


@contextmanager
def joined(device: str | None, options: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Join the other processes, if torchrun started several. If one fails, all end and say why.

    Args:
        options: What all must have been given alike, but for the device and a dataset's path.
    """
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield
        return
    on_gpu = device is not None and device.startswith("cuda") and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
    watch, former_handler = Watch(), signal.signal(signal.SIGTERM, _terminated)
    try:
        World.current().agree(_anywhere(options or {}))
        yield
    except BaseException as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it would cut the message off
        is_explained = isinstance(error, InputError | _Terminated)
        watch.leave(str(error) if is_explained else f"{type(error).__name__}: {error}")
        if isinstance(error, _Terminated) or (isinstance(error, RuntimeError) and watch.cause):
            raise InputError(watch.cause or str(error)) from None
        raise
    else:
        watch.leave()
        signal.signal(signal.SIGTERM, former_handler)
    finally:
        dist.destroy_process_group()


def _anywhere(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that mean the same on every machine. A file's contents are compared later."""
    is_file = str(options.get("dataset")).lower().endswith(".npz")
    own = {"device", "dataset"} if is_file else {"device"}
    return {name: value for name, value in options.items() if name not in own}


class _Terminated(BaseException):
    """torchrun ends a machine's other processes so when one has failed."""


def _terminated(*_: object) -> None:
    raise _Terminated(f"It was told to stop, as by torchrun or a scheduler. {RESUME_ADVICE}")


@lru_cache(maxsize=1)
def _host_group(default_group: Any) -> Any:
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @staticmethod
    def current() -> "World":
        if dist.is_available() and dist.is_initialized():
            return World(dist.get_rank(), dist.get_world_size())
        return World()

    @property
    def leads_machine(self) -> bool:
        return int(os.environ.get("LOCAL_RANK", self.rank)) == 0

    @property
    def on_machine(self) -> int:
        """How many processes share this machine's memory."""
        return int(os.environ.get("LOCAL_WORLD_SIZE", self.size)) if self.size > 1 else 1

    def share(self, count: int, rank: int | None = None) -> slice:
        """A process's run of `count` things."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every process's `value`."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group())
        return values

    def decide(self, choose: Callable[[], T]) -> T:
        """What `choose` gives in the first process. If it refuses its input, all do."""
        if self.size == 1:
            return choose()
        answer: list[Any] = [None]
        if self.rank == 0:
            try:
                answer = [choose()]
            except InputError as error:
                answer = [error]
        dist.broadcast_object_list(answer, group=self.group())
        if isinstance(answer[0], InputError):
            raise answer[0]
        return answer[0]

    def agree(self, facts: Mapping[str, Any]) -> None:
        """Refuse, in all processes, `facts` that are not the same in all."""
        first, *others = self.gather(dict(facts))
        for rank, other in enumerate(others, 1):
            for name in {**first, **other}:
                ours, theirs = first.get(name, "its default"), other.get(name, "its default")
                if ours != theirs:
                    raise InputError(
                        f"The processes differ in {name}: process 0 has {ours}, and process "
                        f"{rank} has {theirs}. Give all the same data and options."
                    )

    def total(self, count: int) -> int:
        if self.size == 1:
            return count
        dist.all_reduce(value := torch.tensor(count), group=self.group())
        return int(value)

    def exchange(self, rows: Tensor, sent: list[int], expected: list[int]) -> Tensor:
        """Send each process its count of `rows`, in their order, and return what they send here."""
        received = new_matrix((sum(expected), *rows.shape[1:]), rows)
        row = math.prod(rows.shape[1:]) * rows.element_size()  # gloo does not know every dtype
        dist.all_to_all_single(
            received.view(-1).view(torch.uint8),
            rows.reshape(-1).view(torch.uint8),
            [count * row for count in expected],
            [count * row for count in sent],
            self.group(),
        )
        return received

    def group(self, device: torch.device = HOST) -> Any:
        """The process group for tensors on `device`. A user's own may be NCCL's, for GPUs only."""
        if device != HOST or "gloo" in dist.get_backend():
            return None
        return _host_group(dist.group.WORLD)

    def stepper(self, model: nn.Module) -> Callable[[Callable[[], list[Tensor]]], list[Tensor]]:
        """Runs the forward passes of a step, whose gradients are averaged over the processes."""
        if self.size == 1:
            return lambda compute: compute()
        group = self.group(next(model.parameters()).device)
        return nn.parallel.DistributedDataParallel(Calling(model), process_group=group)
