"""Single drop-in layers beside DGL's: a forward and a backward pass. Patterns choose layers."""

import sys
from functools import partial

import torch
from contenders import is_chosen, started
from graphs import dataset
from measuring import in_turns, peak_of
from torch.nn import Linear

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.third_party import dgl

GRAPHS = "texas", "cora", "amazon_computers", "hubs"
WIDTH = 83
ANY = {"allow_zero_in_degree": True}  # spares DGL a check
LAYERS = {
    "GraphConv": lambda nn: nn.GraphConv(WIDTH, 57, activation=torch.relu, **ANY),
    "GraphConv, learned weights": lambda nn: nn.GraphConv(WIDTH, 57, **ANY),
    "GCN2Conv": lambda nn: nn.GCN2Conv(WIDTH, 1, activation=torch.relu, **ANY),
    "APPNPConv, 10 steps": lambda nn: nn.APPNPConv(10, 0.1),
    "SGConv, 2 hops": lambda nn: nn.SGConv(WIDTH, 57, 2, **ANY),
    "ChebConv, 3 terms": lambda nn: nn.ChebConv(WIDTH, 57, 3),
    "SAGEConv, mean": lambda nn: nn.SAGEConv(WIDTH, 57, "mean", activation=torch.relu),
    "SAGEConv, gcn": lambda nn: nn.SAGEConv(WIDTH, 57, "gcn", activation=torch.relu),
    "SAGEConv, pool": lambda nn: nn.SAGEConv(WIDTH, 57, "pool", activation=torch.relu),
    "GINConv, sum": lambda nn: nn.GINConv(Linear(WIDTH, 57), activation=torch.relu),
    "GINConv, max": lambda nn: nn.GINConv(Linear(WIDTH, 57), "max"),
    "GINEConv": lambda nn: nn.GINEConv(Linear(WIDTH, 57)),
    "GATConv, 1 × 57": lambda nn: nn.GATConv(WIDTH, 57, 1, **ANY),
    "GATConv, 3 × 19": lambda nn: nn.GATConv(WIDTH, 19, 3, **ANY),
    "GATConv, 8 × 7, dropout": lambda nn: nn.GATConv(WIDTH, 7, 8, 0.6, 0.6, **ANY),
    "GATv2Conv, 3 × 19": lambda nn: nn.GATv2Conv(WIDTH, 19, 3, **ANY),
}


def inputs_for(name, graph):
    """The tensors of a call by their names, in order."""
    nodes, edges = graph.num_nodes(), graph.num_edges()
    more = {
        "GraphConv, learned weights": {"edge_weight": (edges,)},
        "GCN2Conv": {"feat_0": (nodes, WIDTH)},
        "GINEConv": {"edge_feat": (edges, WIDTH)},
    }
    shapes = {"feat": (nodes, WIDTH), **more.get(name, {})}
    return {key: torch.randn(shape, requires_grad=True) for key, shape in shapes.items()}


class Timer:
    """Both libraries' layers take turns in one process, which gets the peers' huge pages."""

    def __init__(self, _):
        self.graphs = {name: dgl.add_self_loop(dataset(name).graph) for name in GRAPHS}

    def compare(self, name, graph_name):
        """DGL's time over ours, and our memory as a share of DGL's: held, and at the peak."""
        graph, theirs, ours = self.graphs[graph_name], LAYERS[name](dgl.nn), LAYERS[name](dg.nn)
        ours.load_state_dict(theirs.state_dict())
        more = inputs_for(name, graph)
        leaves, feat = list(more.values()), more.pop("feat")
        with torch.no_grad():
            outs = [layer.eval()(graph, feat, **more) for layer in (ours, theirs)]
        torch.testing.assert_close(*outs, atol=1e-4 * outs[1].abs().max(), rtol=1e-3)
        grad = torch.randn_like(outs[0])

        def step(layer):
            torch.autograd.grad(layer(graph, feat, **more), [*leaves, *layer.parameters()], grad)

        def held(layer):
            sizes = {}

            def note(tensor):
                sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
                return tensor

            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                step(layer)
            given = {tensor.data_ptr() for tensor in (*leaves, *layer.parameters())}
            return sum(size for address, size in sizes.items() if address not in given)

        steps = [partial(step, layer.train()) for layer in (ours, theirs)]
        our_time, their_time = in_turns(*steps, repeats=2 if graph.num_edges() > 1e5 else 9)
        times = f"{1000 * our_time:.2f} and {1000 * their_time:.2f} ms"
        print(name, graph_name, times, sep=" | ", file=sys.stderr)
        if not name.startswith("GAT"):
            return their_time / our_time, None, None
        return (
            their_time / our_time,
            held(ours) / held(theirs),
            peak_of(steps[0]) / peak_of(steps[1]),
        )


def tables(patterns):
    with started(Timer, ["DGL"]) as ask:
        found = {
            name: [ask("DGL", "compare", name, graph) for graph in GRAPHS]
            for name in LAYERS
            if is_chosen(name, patterns)
        }
    rows = [[name, *(f"{ratio:.1f}×" for ratio, *_ in cells)] for name, cells in found.items()]
    yield markdown(["Against DGL's", *GRAPHS], rows)
    rows = [
        [name, *(f"{held:.2f} / {peak:.2f}" for _, held, peak in cells)]
        for name, cells in found.items()
        if name.startswith("GAT")
    ]
    yield markdown(["Memory, held / peak", *GRAPHS], rows)
