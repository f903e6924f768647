"""An epoch of every model on five graphs, beside the peers. Patterns choose cases: 'cora/*'."""

import sys
from functools import partial

from contenders import (
    OURS,
    PEERS,
    check_agreement,
    compared,
    is_chosen,
    ratios,
    started,
    take_turns,
)
from epochs import Epochs

from dgl_deepgcn import models
from dgl_deepgcn.cli.text import markdown

WIDTHS = {"texas": 64, "cora": 64, "amazon_computers": 64, "hubs": 83, "coauthor_physics": 64}
MODELS = {
    "gcn-2": partial(models.GCN, num_layers=2),
    "gcn-16": partial(models.GCN, num_layers=16, input_dropout=False),
    "gcn-16-dropedge": partial(models.GCN, num_layers=16, input_dropout=False, drop_edge=0.3),
    "gcnii-star-16": partial(models.GCNII, num_layers=16, variant="star"),
    "resgcn-16": partial(models.ResGCN, num_layers=16),
    "jknet-16": partial(models.JKNet, num_layers=16),
    "incepgcn-8": partial(models.IncepGCN, num_layers=8),
    "graphsage-8": partial(models.GraphSAGE, num_layers=8),
    "chebnet-2": partial(models.ChebNet, num_layers=2),
    "sgc-2": partial(models.SGC, num_layers=2),
    "appnp-10": partial(models.APPNP, num_layers=10),
    "mlp-2": partial(models.MLP, num_layers=2),
}
# PyG's ChebConv takes no sparse matrix, so it would gather 8,415 features for each edge: 18 GB.
SKIPPED = {("coauthor_physics", "chebnet-2", "PyG")}


def cell(ask, graph, model):
    """The ratios in an own loop and under `fit`. The times are printed as they come."""
    build = MODELS[model]
    if build.func is not models.SGC:
        build = partial(build, hidden_feats=WIDTHS[graph])
    peers = [name for name in PEERS if (graph, model, name) not in SKIPPED]
    names = [*OURS, *peers]
    check_agreement({name: ask(name, "prepare", build) for name in names})
    held = {name: ask(name, "held") for name in names}
    times = take_turns(ask, names, 4, "turn")
    share = held["own loop"] / min(held[name] for name in peers)
    print(f"{graph}/{model}", *compared(times), f"held {share:.2f}", sep=" | ", file=sys.stderr)
    return " / ".join(ratios(times))


def tables(patterns):
    cells = {}
    for graph in WIDTHS:
        if chosen := [model for model in MODELS if is_chosen(f"{graph}/{model}", patterns)]:
            with started(Epochs, [*OURS, *PEERS], graph) as ask:
                cells |= {(graph, model): cell(ask, graph, model) for model in chosen}
    rows = [[model, *(cells.get((graph, model), "") for graph in WIDTHS)] for model in MODELS]
    yield markdown(["Own loop / `fit`", *WIDTHS], [row for row in rows if any(row[1:])])
