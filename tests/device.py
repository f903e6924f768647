"""The GPU if there is one, and else what stands in for it: Triton's interpreter on CPU tensors."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

triton = pytest.importorskip("triton")

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
needs_gpu = pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a GPU")

_WAITING = {"_local_scalar_dense", "nonzero", "bincount", "masked_select", "equal", "_unique2"}
_ALLOCATING = {"empty", "new_empty", "empty_like", "empty_strided"}


class Watcher(TorchDispatchMode):
    """Counts a block's `launches`, its `waits` for the device and the bytes `uploaded` to it."""

    def __init__(self):
        super().__init__()
        self.counts, self.kernels = Counter(), Counter()
        self.steps, self._keys = [], []

    def __enter__(self):
        from triton.runtime.interpreter import InterpretedFunction

        kind = triton.JITFunction if DEVICE.type == "cuda" else InterpretedFunction
        self._kind, self._run = kind, kind.run

        def run(kernel, *args, **options):
            def launch():
                with _disable_current_modes():
                    return self._run(kernel, *args, **options)

            self.counts["launches"] += 1
            self.kernels[kernel.fn.__name__] += 1
            self.steps.append(launch)
            return launch()

        kind.run = run
        return super().__enter__()

    def __exit__(self, *error):
        self._kind.run = self._run
        return super().__exit__(*error)

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        result = op(*args, **kwargs)
        inputs, outputs = _tensors([args, kwargs]), _tensors(result)
        if name == "randint":  # a key, which the host draws
            self._keys.append(result)
        elif not any(
            tensor.is_set_to(key) for key in self._keys[-1:] for tensor in inputs if tensor.is_cpu
        ):
            self._count(name, args, inputs, outputs)
        if not (op.is_view or name in _ALLOCATING | _WAITING | {"randint"}):
            self.counts["launches"] += any(tensor.device == DEVICE for tensor in inputs + outputs)
            self.steps.append(lambda: _redo(op, args, kwargs, outputs))
        return result

    def _count(self, name, args, inputs, outputs):
        reads_device = any(tensor.device == DEVICE for tensor in inputs)
        by_mask = name.startswith("index") and any(
            t.dtype == torch.bool for t in _tensors(args[1:2])
        )
        moves = name in ("_to_copy", "copy_") and inputs[-1].device != outputs[0].device
        if reads_device and (name in _WAITING or by_mask or (moves and outputs[0].is_cpu)):
            self.counts["waits"] += 1
        elif moves or (name == "lift_fresh" and DEVICE.type == "cpu" and outputs[0].dim()):
            self.counts["uploaded"] += outputs[0].nbytes


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _redo(op, args, kwargs, outputs):
    for output, new in zip(outputs, _tensors(op(*args, **kwargs)), strict=True):
        if new.data_ptr() != output.data_ptr():
            output.data.copy_(new)


@contextmanager
def emulated_recorder(device, memory):
    """Like a CUDA graph, a replay repeats the same kernels on the same memory, without Python."""

    def record(compute):
        with Watcher() as watcher:
            result = compute()
        if watcher.counts["waits"] or watcher.counts["uploaded"]:
            raise RuntimeError("called a synchronizing operation")

        def replay():
            with torch.no_grad(), torch.autocast("cpu", enabled=False), _disable_current_modes():
                for step in watcher.steps:
                    step()

        return replay, result

    yield record
