"""What can be told of a user's own module from the outside, and how it is called."""

import inspect
from typing import Any

from torch import Tensor, nn

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.convert import with_edge_list
from dgl_deepgcn.sampling import attach_degrees
from dgl_deepgcn.third_party import dgl

_BLOCKS, _GRAPH = ("blocks", "mfgs"), ("graph", "g", "block")


def _first_argument(module: nn.Module) -> str:
    return next(iter(inspect.signature(module.forward).parameters), "")


def takes_blocks(model: nn.Module) -> bool:
    """Whether it is called as `model(blocks, x)`, with one block for each hop."""
    return _first_argument(model) in _BLOCKS


def graph_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The innermost of its modules that take a graph, by name."""

    def takes_graph(module: nn.Module) -> bool:
        return _first_argument(module) in _GRAPH

    return {
        name: module
        for name, module in model.named_modules()
        if module is not model and list(filter(takes_graph, module.modules())) == [module]
    }


def count_blocks(model: nn.Module) -> int:
    """How many blocks it takes: its `num_hops`, or else one for each of its graph layers."""
    count = getattr(model, "num_hops", None) or len(graph_layers(model))
    if not count:
        raise InputError(
            f"{type(model).__name__} has no layer that takes a graph, so the number of its blocks "
            "is unknown. Give it an attribute num_hops."
        )
    return count


def edge_arguments(model: nn.Module, **given: Any) -> dict[str, Any]:
    """Those of `edge_weight` and `edge_feat` that are not None. The model must take them."""
    takes = inspect.signature(model.forward).parameters
    takes_any = any(argument.kind == argument.VAR_KEYWORD for argument in takes.values())
    for name, value in given.items():
        if value is not None and name not in takes and not takes_any:
            what = {"edge_weight": "edge weights", "edge_feat": "edge features"}[name]
            raise InputError(
                f"The dataset has {what}, but {type(model).__name__}.forward takes no {name}."
            )
    return {name: value for name, value in given.items() if value is not None}


def of_blocks(blocks: list[dgl.DGLGraph], arguments: dict[str, Tensor]) -> dict[str, list[Tensor]]:
    """The whole graph's `edge_arguments`, as a list with each block's."""
    return {
        name: [values[block.edata[dgl.EID].to(values.device)] for block in blocks]
        for name, values in arguments.items()
    }


def whole_blocks(
    model: nn.Module, graph: dgl.DGLGraph, edge_weight: Tensor | None
) -> list[dgl.DGLGraph]:
    """The whole graph as a block, once for each hop of a model that `takes_blocks`."""
    block = dgl.to_block(with_edge_list(graph), graph.nodes())
    return attach_degrees(graph, [block], edge_weight) * count_blocks(model)


def call_on_graph(
    model: nn.Module, graph: Any, feat: Any, edge_weight: Tensor | None, edge_feat: Tensor | None
) -> Tensor:
    """Its outputs for all nodes, whether it takes a graph or blocks."""
    on_edges = edge_arguments(model, edge_weight=edge_weight, edge_feat=edge_feat)
    if not takes_blocks(model):
        return model(graph, feat, **on_edges)
    blocks = whole_blocks(model, graph, edge_weight)
    return model(blocks, feat, **of_blocks(blocks, on_edges))
