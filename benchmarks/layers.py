"""Single drop-in layers beside DGL's, and a DropEdge draw beside the epoch that it belongs to."""

import statistics
from functools import partial

import numpy as np
import torch
from contenders import started
from measuring import in_turns
from tqdm import tqdm

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.third_party import dgl

ANY_DEGREE = {"allow_zero_in_degree": True}  # spares DGL a check
LAYERS = {
    "GraphConv(64, 64)": lambda nn: nn.GraphConv(64, 64, activation=torch.relu, **ANY_DEGREE),
    "GCN2Conv(64)": lambda nn: nn.GCN2Conv(64, 1, activation=torch.relu, **ANY_DEGREE),
    "APPNPConv(10)": lambda nn: nn.APPNPConv(10, 0.1),
    "SGConv(64, 64, 2)": lambda nn: nn.SGConv(64, 64, 2, **ANY_DEGREE),
    "ChebConv(64, 64, 3)": lambda nn: nn.ChebConv(64, 64, 3),
}


def layer_row(name, data):
    graph = dgl.add_self_loop(data.graph)
    theirs, ours = LAYERS[name](dgl.nn), LAYERS[name](dg.nn)
    ours.load_state_dict(theirs.state_dict())
    inputs = [
        torch.randn(graph.num_nodes(), 64, requires_grad=True)
        for _ in range(1 + name.startswith("GCN2"))
    ]
    torch.testing.assert_close(ours(graph, *inputs), theirs(graph, *inputs), atol=1e-3, rtol=1e-3)
    grad = torch.randn(graph.num_nodes(), 64)

    def step(layer):
        torch.autograd.grad(layer(graph, *inputs), [*inputs, *layer.parameters()], grad)

    our_time, their_time = in_turns(partial(step, ours), partial(step, theirs))
    return (
        name,
        data.name,
        f"{1000 * our_time:.2f}",
        f"{1000 * their_time:.2f}",
        f"{their_time / our_time:.1f}×",
    )


def drop_edge_row(data, p):
    plain, dropping = (
        dg.models.GCNII(data.num_features, 64, data.num_classes, 16, drop_edge=q) for q in (None, p)
    )
    matrix = dg.graph.adjacency_of(data.graph)

    def draw():
        operator = dropping.train().operator(matrix)
        return [part.csr(np.dtype(np.float32)) for part in (operator, operator.transposed())]

    def epochs(model):
        return 1000 * dg.fit(model, data, epochs=10, progress=False).seconds_per_epoch

    without, with_it = map(
        statistics.median, zip(*[(epochs(plain), epochs(dropping)) for _ in range(3)], strict=True)
    )
    (alone,) = in_turns(draw)
    return (
        data.name,
        p,
        f"{without:.1f}",
        f"{with_it:.1f}",
        f"{with_it / without - 1:+.1%}",
        f"{1000 * alone:.2f}",
    )


class Timer:
    """Both libraries' layers take turns in one process, which gets the peers' huge pages."""

    def __init__(self, _):
        self.datasets = [dg.load(name) for name in ("texas", "cora", "coauthor_physics")]

    def layers(self):
        return [
            layer_row(name, data)
            for data in self.datasets
            for name in tqdm(LAYERS, desc=data.name, leave=False)
        ]

    def draws(self):
        return [
            drop_edge_row(data, p)
            for data in tqdm(self.datasets[1:], desc="DropEdge")
            for p in (0.1, 0.5)
        ]


def tables(_):
    with started(Timer, ["DGL"]) as ask:
        yield markdown(("Layer", "Graph", "Ours ms", "DGL ms", "Ratio"), ask("DGL", "layers"))
        yield markdown(
            ("Graph", "p", "Epoch ms", "With DropEdge ms", "Change", "The draw alone ms"),
            ask("DGL", "draws"),
        )
