"""GCNII at its paper's sizes and on a dense graph, beside the peers. Patterns choose graphs."""

import statistics
from functools import partial

from contenders import (
    COMPARED,
    OURS,
    PEERS,
    check_agreement,
    compared,
    is_chosen,
    started,
    take_turns,
)
from epochs import Epochs
from tqdm import tqdm

from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.ops.cpu.simd import NATIVE_BF16

CASES = {  # layers, width, other options, rounds
    "cora": (64, 64, {}, 9),
    "citeseer": (32, 256, {"dropout": 0.7}, 5),
    "pubmed": (16, 256, {"dropout": 0.5}, 3),
    "arxiv": (16, 256, {"dropout": 0.1}, 2),
    "high-degree": (12, 72, {}, 7),
    "ppi-step": (9, 2048, {"dropout": 0.2, "variant": "star"}, 3),
}


def row(graph):
    layers, width, options, rounds = CASES[graph]
    build = partial(GCNII, hidden_feats=width, num_layers=layers, **options)
    names = [*OURS, *PEERS]
    if width >= 256 and NATIVE_BF16:
        names.append("bf16")
    with started(Epochs, names, graph) as ask:
        check_agreement({name: ask(name, "prepare", build) for name in names})
        held = {name: ask(name, "held") for name in ("own loop", *PEERS)}
        times = take_turns(ask, names, rounds, "turn")
        peak = {name: ask(name, "peak") / 1e9 for name in names}
    median = {name: statistics.median(seconds) for name, seconds in times.items()}
    return [
        f"{graph} {layers} × {width}",
        *compared(times),
        f"{median['fit'] / median['bf16']:.1f}×" if "bf16" in names else "",
        f"{held['own loop'] / min(held[name] for name in PEERS):.2f}",
        f"{peak['fit']:.1f} / {min(peak[name] for name in PEERS):.1f}",
    ]


def tables(patterns):
    graphs = [graph for graph in CASES if is_chosen(graph, patterns)]
    header = ["GCNII", *COMPARED, "bf16's gain", "Held", "Peak GB, ours / peer"]
    yield markdown(header, [row(graph) for graph in tqdm(graphs, unit="graph")])
