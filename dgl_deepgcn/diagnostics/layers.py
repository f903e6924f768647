"""The measures of each layer of a model, from one forward and one backward pass."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.diagnostics.measures import effective_rank
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.execution import visiting
from dgl_deepgcn.models import GraphModel, State
from dgl_deepgcn.models.modules import call_on_graph, graph_layers
from dgl_deepgcn.ops import Features


def measure_layers(
    model: nn.Module,
    graph: Any,
    feat: Features,
    edge_weight: Tensor | None = None,
    *,
    edge_feat: Tensor | None = None,
    layers: Iterable[str] | None = None,
    loss: Any = None,
) -> pd.DataFrame:
    """A row for each layer, in evaluation mode. The model and the random state are left alone.

    The columns are `layer`, `name` and `width`; `energy`, `distance` and `relative_distance` as in
    `Geometry.smoothness`; `rank`; `norm`, the root mean square; `change`, the distance from the
    layer before when both have length 1; and `gradient`, the norm of the loss's gradient there.

    Args:
        model: One of ours, whose layers are its hops, or any module with `forward(graph, feat)`
            or `forward(blocks, x)`.
        graph: A DGL graph.
        feat: (nodes, in_feats).
        edge_weight: (edges,).
        edge_feat: (edges, width), for a model that reads them.
        layers: Names from `model.named_modules()` to hook instead. For other models the default is
            the modules that take a graph, or else those with parameters.
        loss: From the logits to a scalar. The default is their sum with fixed random signs.

    Example:
        >>> import dgl_deepgcn as dg
        >>> data = dg.load("digits")
        >>> measure_layers(dg.models.GCN(64, 16, 10, 3), data.graph, data.feat)["width"].tolist()
        [16, 16, 10]
    """
    operator = (model.normalization, model.self_loops) if isinstance(model, GraphModel) else ()
    geometry = Geometry(graph, edge_weight, *operator)
    with undisturbed(model), ExitStack() as stack:
        bar = stack.enter_context(tqdm(desc="measuring", unit="layer", delay=3, leave=False))
        recorder = _Recorder(geometry, bar)
        if isinstance(model, GraphModel) and model.num_hops and layers is None:
            stack.enter_context(visiting(partial(_after_hop, recorder)))
        else:
            for name, module in _chosen_modules(model, layers).items():
                stack.enter_context(module.register_forward_hook(partial(recorder.hook, name)))
        logits = call_on_graph(model, graph, feat, edge_weight, edge_feat)
        if not recorder.rows:
            raise InputError(
                "No layer gave a tensor with a row for each node. Name some with layers=[...]."
            )
        if logits.requires_grad:
            bits = torch.randint(2, logits.shape, generator=torch.Generator().manual_seed(0))
            value = (logits * (2 * bits.to(logits) - 1)).sum() if loss is None else loss(logits)
            torch.autograd.grad(value, recorder.probe, allow_unused=True)
    return pd.DataFrame(recorder.rows)


def smoothing_layer(measures: pd.DataFrame, epsilon: float, relative: bool = False) -> int | None:
    """DropEdge's ε-smoothing layer: the first from which d_M stays below ε, or None.

    Args:
        measures: What `measure_layers` returned.
        epsilon: ε.
        relative: Whether to take d_M / ‖X‖ instead.

    Example:
        >>> smoothing_layer(pd.DataFrame({"layer": [1, 2, 3], "distance": [2, 0.05, 0.01]}), 0.1)
        2
    """
    below = measures["relative_distance" if relative else "distance"] < epsilon
    settled = below[::-1].cummin()[::-1]
    return int(measures["layer"][settled].iloc[0]) if settled.any() else None


class _Recorder:
    def __init__(self, geometry: Geometry, bar: tqdm) -> None:
        self.geometry, self.bar = geometry, bar
        self.rows: list[dict[str, Any]] = []
        self.probe = torch.zeros((), requires_grad=True)  # backward runs past every layer to here
        self._before: Tensor | None = None

    def hook(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        return self.see(name, output)

    def see(self, name: str, h: Any) -> Any:
        if not (
            isinstance(h, Tensor)
            and h.is_floating_point()
            and h.shape[:1] == (self.geometry.num_nodes,)
        ):
            return h
        x = h.detach().reshape(len(h), -1)
        length = _length(x)
        unit = x.double().div(length or 1).float() if length < 1e-30 else x.float() / length
        same_shape = self._before is not None and self._before.shape == unit.shape
        row = {
            "layer": len(self.rows) + 1,
            "name": name,
            "width": x.shape[1],
            **self.geometry.smoothness(x),
            "rank": effective_rank(x),
            "norm": length / x.numel() ** 0.5,
            "change": _length(unit - self._before) if same_shape else float("nan"),  # type: ignore[operator]
            "gradient": 0.0,
        }
        self.rows.append(row)
        self._before = unit
        self.bar.update()
        h = h + self.probe
        h.register_hook(lambda grad: row.update(gradient=0.0 if grad is None else _length(grad)))
        return h


def _length(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64))


def _after_hop(recorder: _Recorder, hops: int, state: State) -> State | None:
    if not hops:
        return None
    seen = recorder.see(f"hop {hops}", state.h)
    return State(seen, tuple(seen if part is state.h else part for part in state.kept))


def _chosen_modules(model: nn.Module, names: Iterable[str] | None) -> dict[str, nn.Module]:
    modules = dict(model.named_modules())
    if names is not None:
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            check_choice("layer", name, list(filter(None, modules)))
        return {name: modules[name] for name in names}

    weighted = {
        name: module
        for name, module in modules.items()
        if any(parameter.dim() > 1 for parameter in module.parameters(recurse=False))
    }
    return graph_layers(model) or weighted or {"model": model}


@contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """In evaluation mode with frozen weights, for which backward keeps no activations."""
    modes = [(module, module.training) for module in model.modules()]
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gpus = list({parameter.device for parameter in model.parameters() if parameter.is_cuda})
    try:
        model.eval().requires_grad_(False)
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
        for parameter in trainable:
            parameter.requires_grad_(True)
