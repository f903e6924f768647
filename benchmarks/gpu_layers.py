"""Single layers on a GPU beside PyG's: a forward and a backward pass. Patterns choose layers."""

import sys
from functools import partial

import torch
from contenders import is_chosen
from graphs import dataset
from measuring import in_turns
from torch.nn import Linear

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.third_party import dgl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GRAPHS = "cora", "arxiv", "large-hubs"
WIDTH, HEADS = 128, 4


def pairs(pyg):
    """Our layer, PyG's, and PyG's name for each of our parameters."""
    each, as_given = WIDTH // HEADS, {"add_self_loops": False, "bias": False}
    sage = {"fc_neigh.weight": "lin_l.weight", "fc_self.weight": "lin_r.weight"}
    dense = {"apply_func.weight": "nn.weight", "apply_func.bias": "nn.bias"}
    return {
        "SAGEConv, mean": (
            dg.nn.SAGEConv(WIDTH, WIDTH, "mean", bias=False),
            pyg.SAGEConv(WIDTH, WIDTH, bias=False),
            sage,
        ),
        "GINConv, max": (
            dg.nn.GINConv(Linear(WIDTH, WIDTH), "max"),
            pyg.GINConv(Linear(WIDTH, WIDTH), aggr="max"),
            dense,
        ),
        "GINEConv": (
            dg.nn.GINEConv(Linear(WIDTH, WIDTH)),
            pyg.GINEConv(Linear(WIDTH, WIDTH)),
            dense,
        ),
        "GATConv": (
            dg.nn.GATConv(WIDTH, each, HEADS, bias=False),
            pyg.GATConv(WIDTH, each, HEADS, **as_given),
            {"fc.weight": "lin.weight", "attn_l": "att_src", "attn_r": "att_dst"},
        ),
        "GATv2Conv": (
            dg.nn.GATv2Conv(WIDTH, each, HEADS, bias=False),
            pyg.GATv2Conv(WIDTH, each, HEADS, **as_given),
            {"fc_src.weight": "lin_l.weight", "fc_dst.weight": "lin_r.weight", "attn": "att"},
        ),
    }


def compare(name, graph, ours, theirs):
    """Our time and peak memory, and PyG's. Its sparse products get CSR, its others an edge list."""
    import torch_geometric

    edges = torch.stack(graph.edges()).to(DEVICE)
    if name.startswith("SAGE"):
        edges = torch_geometric.utils.to_torch_csr_tensor(edges.flip(0))
    counts = [graph.num_nodes(), graph.num_edges()] if name == "GINEConv" else [graph.num_nodes()]
    x, *more = (torch.randn(count, WIDTH, device=DEVICE, requires_grad=True) for count in counts)
    calls = {
        ours: lambda: ours(graph, x, *more).flatten(1),
        theirs: lambda: theirs(x, edges, *more),
    }
    with torch.no_grad():
        found, expected = (call() for call in calls.values())
    torch.testing.assert_close(found, expected, atol=1e-4 * expected.abs().max(), rtol=1e-3)

    def step(layer):
        grads = torch.autograd.grad(calls[layer](), [x, *more, *layer.parameters()], expected)
        grads[0][0, 0].item()

    def peak(layer):
        if DEVICE == "cpu":
            return 1
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(layer)
        return torch.cuda.max_memory_allocated() - before

    our_time, their_time = in_turns(partial(step, ours), partial(step, theirs), rounds=3)
    print(f"{name}: {1000 * our_time:.2f} and {1000 * their_time:.2f} ms", file=sys.stderr)
    return f"{their_time / our_time:.1f}× in {peak(ours) / peak(theirs):.2f}"


def tables(patterns):
    import torch_geometric

    graphs, rows = [dgl.add_self_loop(dataset(name).graph) for name in GRAPHS], []
    for name, (ours, theirs, names) in pairs(torch_geometric.nn).items():
        if is_chosen(name, patterns):
            weights = {names[key]: value for key, value in ours.named_parameters()}
            theirs.load_state_dict(theirs.state_dict() | weights)
            layers = ours.to(DEVICE), theirs.to(DEVICE)
            rows.append([name, *(compare(name, graph, *layers) for graph in graphs)])
    yield markdown(["Against PyG's, in this share of its memory", *GRAPHS], rows)
