"""A pass that is bound by Python is recorded once, and then replayed: on a GPU as a CUDA graph."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_deepgcn.ops.backend import settings_in_force
from dgl_deepgcn.ops.cpu import tape
from dgl_deepgcn.runtime import cuda_graphs
from dgl_deepgcn.runtime.backend import warn_once
from dgl_deepgcn.runtime.draws import DeviceKey, keyed_on_device, new_key

_PLAIN = frozenset([bool, int, float, str, type(None)])
_MOST_RECORDINGS = 3  # of one pass; a model that keeps changing runs plainly


class Survey(NamedTuple):
    """All that a pass through one of the package's own models depends on, but for its inputs."""

    signature: Hashable
    parameters: list[Tensor]  # those that gradients reach
    settings: list[tuple[nn.Module, dict[str, Any]]]

    @staticmethod
    def of(model: nn.Module) -> "Survey":
        facts: list[Any] = [settings_in_force()]
        parameters: dict[int, Tensor] = {}
        modules, settings = [model], []
        for module in modules:  # it grows
            attributes = vars(module)
            plain = {name: value for name, value in attributes.items() if type(value) in _PLAIN}
            settings.append((module, plain))
            facts += type(module), *plain.values()
            for tensor in (*attributes["_parameters"].values(), *attributes["_buffers"].values()):
                if tensor is not None:
                    facts += tensor.data_ptr(), tensor.stride(), tensor.shape, tensor.requires_grad
                    if tensor.requires_grad:
                        parameters[id(tensor)] = tensor
            modules += [child for child in attributes["_modules"].values() if child is not None]
        trained = list(parameters.values()) if torch.is_grad_enabled() else []
        return Survey(tuple(facts), trained, settings)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """In this block the modules have the modes and settings that they had then."""
        now = [
            (module, {name: vars(module)[name] for name in plain})
            for module, plain in self.settings
        ]
        try:
            for module, plain in self.settings:
                vars(module).update(plain)
            yield
        finally:
            for module, plain in now:
                vars(module).update(plain)


class Recording:
    """The kernels of `compute(*inputs)` and of its backward pass, on memory of their own.

    `compute` must make the same calls each time, never read a value from the device, and read only
    its inputs, the model and tensors that stay where they are. It may draw at random, as one pass.
    With gradients on it must give one tensor. A replay overwrites `result`, and backward `grads`.
    """

    def __init__(
        self,
        compute: Callable[..., Any],
        model: nn.Module,
        parameters: Sequence[Tensor],
        inputs: Sequence[Tensor],
        device: torch.device,
        memory: Any = None,
    ) -> None:
        """If it cannot be recorded, `forward` is None.

        Recordings on a GPU that never overlap may share one `cuda_graphs.new_memory()`.
        """
        self.key = DeviceKey(torch.zeros((), dtype=torch.int64, device=device))
        self.inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in inputs]
        self.forward: Callable[[], None] | None = None
        self.backward: Callable[[], None] | None = None
        self.result: Any = None
        self.result_grad: Any = None
        self.grads: Sequence[Tensor | None] = ()  # of the inputs, and then of the parameters
        self.holder: Callable[[], object] | None = None  # the call whose activations it holds
        self._weights = [tensor.detach() for tensor in model.state_dict().values()]  # keeps them

        def call() -> tuple[Any, list[Tensor]]:
            # New leaves: autograd ties a parameter to the stream on which it was first used.
            stand_ins = [parameter.detach().requires_grad_() for parameter in parameters]
            arguments = [
                own.detach().requires_grad_(given.requires_grad)
                for own, given in zip(self.inputs, inputs, strict=True)
            ]
            self.key.uses = 0
            with keyed_on_device(self.key):
                result = called_with(model, parameters, stand_ins, compute, *arguments)
            return result, arguments + stand_ins

        def dense_gradients(result: Tensor, leaves: list[Tensor]) -> list[Tensor | None]:
            """Laid out as their parameters, which fused optimisers need."""
            with keyed_on_device(self.key):  # attention draws its mask again
                found = gradients(result, leaves, self.result_grad)
            return [None if grad is None else grad.contiguous() for grad in found]

        with _keeping_buffers(model), torch.autograd.set_multithreading_enabled(False):
            result, leaves = call()  # compiles the kernels and fills the caches
            trains = isinstance(result, Tensor) and result.requires_grad
            if trains:
                self.result_grad = torch.zeros_like(result)
                dense_gradients(result, leaves)
            try:
                with recorder(device, memory) as record:
                    forward, (result, leaves) = record(call)
                    if trains:
                        self.backward, self.grads = record(lambda: dense_gradients(result, leaves))
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                warn_once(f"A pass could not be recorded, so it runs plainly: {cause}")
                return
        self.forward, self.result = forward, result.detach() if trains else result

    def replay(self, key: int, inputs: Sequence[Tensor] = ()) -> Any:
        assert self.forward is not None
        if self.key.uses:
            self.key.value.fill_(key)
        for own, given in zip(self.inputs, inputs, strict=True):
            own.copy_(given)
        self.forward()
        return self.result

    def replay_backward(self, grad: Tensor) -> Sequence[Tensor | None]:
        assert self.backward is not None
        self.result_grad.copy_(grad)
        self.backward()
        return self.grads


def recorder(device: torch.device, memory: Any) -> AbstractContextManager[Any]:
    return cuda_graphs.recorder(device, memory) if device.type == "cuda" else tape.recorder()


def gradients(
    result: Tensor, leaves: Sequence[Tensor], grad: Tensor, create_graph: bool = False
) -> list[Tensor | None]:
    """One for each of `leaves`; None where it wants none or gets none."""
    with torch.autocast(result.device.type, enabled=False):
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        found = iter(
            torch.autograd.grad(result, wanted, grad, create_graph=create_graph, allow_unused=True)
        )
    return [next(found) if leaf.requires_grad else None for leaf in leaves]


def called_with(
    model: nn.Module,
    parameters: Sequence[Tensor],
    stand_ins: Sequence[Tensor],
    compute: Callable[..., Any],
    *arguments: Any,
) -> Any:
    """`compute(*arguments)`, while the model has `stand_ins` for those of its `parameters`."""
    caller, by_id = Calling(model), dict(zip(map(id, parameters), stand_ins, strict=True))
    named = {name: by_id[id(p)] for name, p in caller.named_parameters() if id(p) in by_id}
    return torch.func.functional_call(caller, named, (compute, *arguments))


class Calling(nn.Module):
    """Makes any work with a model a module's call, as `functional_call` and DDP need."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        return compute(*arguments)


class Recorded:
    """Stands in for a `compute` without inputs, which `Recording` takes, in a loop of our own.

    A call overwrites the last one's result, and backward writes straight to each `grad`.
    """

    def __init__(
        self,
        compute: Callable[[], Any],
        model: nn.Module,
        device: torch.device,
        is_recordable: Callable[[], bool] | None = None,
        memory: Any = None,
    ) -> None:
        """Pass `is_recordable` if the model may change. It is then compared before each call."""
        self.compute, self.model, self.device = compute, model, device
        self.is_recordable, self.memory = is_recordable, memory
        self.recording: Recording | None = None
        self._survey: Survey | None = None
        self._count = 0
        self._anchor = torch.zeros((), requires_grad=True)  # gives the replay a backward pass

    def __call__(self) -> Any:
        if self._survey is None or self.is_recordable is not None:
            self._follow_model()
        recording = self.recording
        if recording is None or recording.forward is None:
            return self.compute()
        key = new_key() if recording.key.uses else 0
        if recording.backward is None:
            return recording.replay(key)
        return _Replay.apply(self._anchor, recording, key, self._survey.parameters)  # type: ignore[union-attr]

    def _follow_model(self) -> None:
        before, survey = self._survey, Survey.of(self.model)
        self._survey, parameters = survey, survey.parameters
        hooked = any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters)
        if hooked or not (self.is_recordable is None or self.is_recordable()):
            self.recording, self._count = None, _MOST_RECORDINGS
        elif before is None or survey.signature != before.signature:
            self._count += 1
            if self._count > _MOST_RECORDINGS:
                self.recording = None
            else:
                self.recording = Recording(
                    self.compute, self.model, parameters, (), self.device, self.memory
                )


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, _: Tensor, recording: Recording, key: int, parameters: list[Tensor]
    ) -> Tensor:
        ctx.recording, ctx.parameters = recording, parameters
        return recording.replay(key).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        earlier, more = [], []
        for parameter, found in zip(
            ctx.parameters, ctx.recording.replay_backward(grad), strict=True
        ):
            if parameter.grad is None:
                parameter.grad = found
            elif found is not None:
                earlier.append(parameter.grad)
                more.append(found)
        if more:
            torch._foreach_add_(earlier, more)
        return None, None, None, None


@contextmanager
def _keeping_buffers(model: nn.Module) -> Iterator[None]:
    """BatchNorm must not count a rehearsal."""
    before = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for buffer, value in before:
            buffer.copy_(value)
