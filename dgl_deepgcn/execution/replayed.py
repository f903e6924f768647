"""In a user's own loop, a small graph's hops are recorded once they have come a few times alike.

Nothing that the user gets lies in a recording's memory, so the loop cannot tell.
"""

import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.execution.binding import mixes_rows
from dgl_deepgcn.execution.chunked import fits_on
from dgl_deepgcn.execution.hops import Hops, Operators
from dgl_deepgcn.execution.recording import Recording, Survey, called_with, gradients
from dgl_deepgcn.execution.state import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.runtime.backend import chosen_backend, use_backend
from dgl_deepgcn.runtime.draws import Draws, device_key, new_key

_FEWEST_HOPS = 4
# Entries of one state, and of all hops' states, up to which Python takes longer than the kernels.
_SMALL = {"cpu": (2**19, 2**25), "cuda": (2**23, 2**27)}
_KINDS = 4  # of passes that are remembered for a model


@dataclass
class _History:
    """A model's latest kinds of passes: how often each has come, or its recording."""

    passes: dict[Hashable, int | Recording] = field(default_factory=dict)
    recorded: int = 0

    @property
    def patience(self) -> int:
        """The passes before a recording. A model that keeps changing waits ever longer."""
        return 4 * 2 ** (self.recorded // 2)


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


class Replayed(Hops):
    """For `operators` that `matrix` keeps, and gives again whenever the model's settings are alike.

    The first hop reads the features, so it always runs plainly.
    """

    def __init__(self, model: Any, operators: Operators, matrix: Adjacency) -> None:
        super().__init__(model, operators)
        self.matrix = matrix

    def finish(self, first: int, state: State) -> Tensor:
        if not self.is_one_run or self.model.num_hops < _FEWEST_HOPS or self.matrix.requires_grad:
            return super().finish(first, state)
        state = self.over(range(first, 1), state)
        if not self._is_small(state.h) or not _is_undisturbed(state.h.device):
            return super().finish(1, state)
        rest, survey = _Rest(self, state), Survey.of(self.model)
        inputs = rest.inputs_of(state)
        shapes = tuple((x.shape, x.dtype, x.requires_grad) for x in inputs)
        kind = weakref.ref(self.matrix), survey.signature, shapes, rest.places
        history = _histories.setdefault(self.model, _History())
        found = history.passes.pop(kind, 0)
        if isinstance(found, int):
            found += 1
            if found >= history.patience and self._is_recordable(inputs[0]):
                history.recorded += 1
                found = Recording(rest, self.model, survey.parameters, inputs, inputs[0].device)
        history.passes[kind] = found  # now the latest
        if len(history.passes) > _KINDS:
            del history.passes[next(iter(history.passes))]

        if isinstance(found, int) or found.forward is None:
            return super().finish(1, state)
        if found.backward is None:
            return found.replay(rest.key, inputs).clone()
        rest.survey = survey
        return _Replay.apply(found, rest, *inputs, *survey.parameters)

    def _is_recordable(self, h: Tensor) -> bool:
        """BatchNorm would count a forward pass that backward has to repeat."""
        has_room = h.is_cpu or fits_on(h.device, 3 * h.nbytes * self.model.num_hops)
        return has_room and not mixes_rows(self.model)

    def _is_small(self, h: Any) -> bool:
        entries = h.shape[0] * h.shape[1]
        in_one, in_all = _SMALL.get(h.device.type, (0, 0))
        if not 0 < entries <= min(in_one, in_all // self.model.num_hops):
            return False
        return h.device == self.matrix.device and ops.backend_for(h) != "update_all"


def _is_undisturbed(device: torch.device) -> bool:
    """Whether no other thread, capture or watcher of autograd could mind a recording."""
    if threading.current_thread() is not threading.main_thread() or device_key() is not None:
        return False
    if torch.is_anomaly_enabled() or torch._C._len_torch_dispatch_stack():
        return False
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return False
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("are there any?"):
            return True
    except RuntimeError:
        return False


class _Rest:
    """A pass from its second hop on, as a function of the distinct tensors of its state."""

    def __init__(self, hops: Replayed, state: State) -> None:
        self.model, self.operators, self.matrix = hops.model, hops.operators, hops.matrix
        self.key, self.survey = hops.draws.key or 0, Survey((), [], [])
        self.backend, self.precision = chosen_backend(), state.h.dtype
        ids = [id(part) for part in (state.h, *state.kept)]
        self.places = tuple(map(list(dict.fromkeys(ids)).index, ids))

    def inputs_of(self, state: State) -> list[Tensor]:
        parts = dict(zip(self.places, (state.h, *state.kept), strict=True))
        return [ops.evaluated(part) for part in parts.values()]

    def __call__(self, *inputs: Tensor) -> Tensor:
        key = self.key if device_key() is None else new_key()
        h, *kept = (inputs[place] for place in self.places)
        hops = Hops(self.model, self.operators, draws=Draws(key))
        with hops.running():
            return ops.evaluated(hops.finish(1, State(h, tuple(kept))))

    def plainly(self, tensors: Sequence[Tensor]) -> Tensor:
        """The pass again on its inputs and parameters, with the model's settings as they were."""
        count, survey, device = len(set(self.places)), self.survey, tensors[0].device.type
        is_half = self.precision != tensors[-1].dtype
        with (
            survey.restored(),
            use_backend(self.backend),
            torch.autocast(device, self.precision if is_half else None, enabled=is_half),
        ):
            current = Survey.of(self.model).parameters
            return called_with(self.model, current, tensors[count:], self, *tensors[:count])


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, rest: _Rest, *tensors: Tensor) -> Tensor:
        ctx.recording, ctx.rest = recording, rest
        ctx.save_for_backward(*tensors)
        logits = recording.replay(rest.key, tensors[: len(recording.inputs)]).clone()
        recording.holder = weakref.ref(rest)
        return logits

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        recording, rest, tensors = ctx.recording, ctx.rest, ctx.saved_tensors
        if torch.is_grad_enabled():  # for gradients of gradients
            # Views, so that what reaches a parameter by way of an input is not counted here too.
            views = [tensor.view_as(tensor) for tensor in tensors]
            return None, None, *gradients(rest.plainly(views), views, grad, create_graph=True)
        if recording.holder is None or recording.holder() is not rest:  # a later call overwrote it
            recording.replay(rest.key, tensors[: len(recording.inputs)])
        recording.holder = None
        grads = recording.replay_backward(grad)
        copies = iter(torch._foreach_mul([found for found in grads if found is not None], 1.0))
        return None, None, *[None if found is None else next(copies) for found in grads]
