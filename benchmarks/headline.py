"""GCNII at its paper's sizes: beside the peers, in bf16, and beside its limit. Patterns choose graphs."""

import statistics

import torch
from contenders import (
    COMPARED,
    check_agreement,
    compared,
    is_chosen,
    milliseconds,
    started,
    take_turns,
)
from epochs import DEVICE, Epochs, dataset, peers
from measuring import in_turns
from tqdm import tqdm

from dgl_deepgcn import ops
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import ModelOptions
from dgl_deepgcn.graph.reach import Reach
from dgl_deepgcn.ops.cpu.simd import NATIVE_BF16

CASES = {  # layers, width, dropout, variant, rounds
    "cora": (64, 64, 0.6, "plain", 9),
    "citeseer": (32, 256, 0.7, "plain", 5),
    "pubmed": (16, 256, 0.5, "plain", 3),
    "ogbn-arxiv": (16, 256, 0.1, "plain", 2),
    "ppi": (9, 2048, 0.2, "star", 3),
}
PRODUCTS, PASSES = (
    {"train": 3, "valid": 1},
    {"train": 11, "valid": 3},
)  # of a layer; a pass reads or writes a matrix


def limit(graph, config):
    """Seconds for the layers' bare dense products and their traffic, on the rows that `fit` has to compute."""
    data, square = dataset(graph), torch.randn(512, 512)
    tall, matrix = torch.randn(4608, 512), torch.randn(data.num_nodes, config.hidden)
    copy = matrix.clone()
    ours, torchs, copying = in_turns(
        lambda: ops.linear(tall, square),
        lambda: tall @ square,
        lambda: copy.copy_(matrix),
        summary=min,
    )
    product = (
        min(ours, torchs)
        / len(tall)
        * (config.hidden / 512) ** 2
        * (1 + (config.variant == "star"))
    )
    seconds = 0
    for part in PRODUCTS:
        rows = sum(Reach.of(data.matrix(), getattr(data, part).numpy(), config.layers).sizes[1:])
        seconds += rows * (PRODUCTS[part] * product + PASSES[part] * copying / 2 / len(matrix))
    return seconds


def rows_of(graph):
    layers, hidden, dropout, variant, rounds = CASES[graph]
    config = ModelOptions(
        model="gcnii", layers=layers, hidden=hidden, dropout=dropout, variant=variant, lambda_=0.5
    )
    half = ["bf16"] * (hidden >= 256 and (NATIVE_BF16 or DEVICE == "cuda"))
    names = ["fit", *half, "own loop", *peers()]
    with started(Epochs, names, graph) as ask:
        check_agreement({name: ask(name, "prepare", config) for name in names})
        held = {name: ask(name, "held") for name in ("own loop", *peers())}
        times = take_turns(ask, names, rounds, "turn")
        peak = {name: ask(name, "peak") for name in names}
    case, fit = f"{graph} {layers} × {hidden}", statistics.median(times["fit"])
    least = limit(graph, config) if DEVICE == "cpu" else None
    return [case, *compared(times)], [
        case,
        f"{1000 * least:.0f}" if least else "",
        f"{fit / least:.2f}" if least else "",
        milliseconds(times.get("bf16")),
        f"{fit / statistics.median(times['bf16']):.2f}×" if half else "",
        f"{held['own loop'] / min(held[name] for name in peers()):.2f}",
        f"{peak['fit'] / 1e9:.1f} / {min(peak[name] for name in peers()) / 1e9:.1f}",
    ]


def tables(patterns):
    graphs = [graph for graph in CASES if is_chosen(graph, patterns)]
    rows = [rows_of(graph) for graph in tqdm(graphs, unit="graph")]
    yield markdown(["GCNII", *COMPARED], (row[0] for row in rows))
    header = [
        "GCNII",
        "Limit ms",
        "`fit` / limit",
        "bf16 ms",
        "bf16 against fp32",
        "Held",
        "Peak GB, ours / peer",
    ]
    yield markdown(header, (row[1] for row in rows))
