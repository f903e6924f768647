"""Can the link between a node's degree and its speed of smoothing be exploited?

    python examples/degree_adaptive.py [DATASET] [--seeds 8] [--layers 16]

Each idea meets two controls on the same seeds: a constant of the same mean, and its values
shuffled among the nodes.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from tqdm import tqdm

import dgl_deepgcn as dg
from dgl_deepgcn import diagnostics, ops
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.models import GCNII, State
from dgl_deepgcn.sampling import DropEdge

ALPHA, DROPPED = 0.1, 0.3
BUCKETS = {"degree 0–2": (0, 2), "3–5": (3, 5), "6+": (6, np.inf)}


class AdaptiveGCNII(GCNII):
    """GCNII with an α for each node of one whole graph: S = (1 − αᵢ)(PH)ᵢ + αᵢH₀ᵢ.

    `fit` first sizes a model on a small graph, which takes the first of the `alphas`.
    """

    def __init__(self, alphas, *sizes, **options):
        super().__init__(*sizes, **options)
        self.alphas = torch.from_numpy(alphas)

    def encode(self, x):
        h, (h0,) = super().encode(x)
        return State(h, (self.alphas[: len(h0), None].to(h0) * h0,))

    def operator(self, matrix):
        plain, rest = super().operator(matrix), 1 - self.alphas[: matrix.num_dst]
        return replace(plain, dst_scale=plain.dst_scale * rest, diagonal=plain.diagonal * rest)

    def step(self, hop, adjacency, state):
        conv = self.convs[hop]
        parts = {"identity": 1 - conv.beta, "gain": conv.beta, "relu": True, "dropout": self.p}
        return State(
            ops.convolve(adjacency, state.h, conv.weight1, residual=state.kept[0], **parts),
            state.kept,
        )


class BiasedDropEdge(DropEdge):
    """Drops the share p on average, and more of the edges into nodes with a high score."""

    def __init__(self, p, scores):
        super().__init__(p)
        self.scores = scores

    def draw(self, adjacency, seed):
        scores = self.scores[adjacency.edges.dst]
        return adjacency.select(
            np.random.default_rng(seed).random(len(scores)) >= self.p * scores / scores.mean()
        )


def spread(values):
    """The ranks of `values`, from 0.2 to 1.8 with a mean of 1."""
    return 0.2 + 1.6 * (rankdata(values) - 0.5) / len(values)


def variants(data, layers, seed):
    """For each name, its model's builder and the names of its controls."""
    depths = diagnostics.smoothing_depths(data.graph)
    degree, speed = spread(depths["degree"]), spread(-depths["depth"])
    shuffled, ones = np.random.default_rng(seed).permutation, np.ones(data.num_nodes)
    sizes = data.num_features, 64, data.num_classes, layers

    def adaptive(scores):
        return lambda: AdaptiveGCNII(ALPHA * scores, *sizes)

    def dropping(scores):
        return lambda: GCNII(*sizes, drop_edge=BiasedDropEdge(DROPPED, scores))

    return {
        "constant α": (adaptive(ones), ()),
        "α by degree": (adaptive(degree), ("constant α", "α by shuffled degree")),
        "α by shuffled degree": (adaptive(shuffled(degree)), ()),
        "α by smoothing depth": (adaptive(speed), ("constant α", "α by shuffled depth")),
        "α by shuffled depth": (adaptive(shuffled(speed)), ()),
        "uniform DropEdge": (dropping(ones), ()),
        "DropEdge by degree": (
            dropping(degree),
            ("uniform DropEdge", "DropEdge by shuffled degree"),
        ),
        "DropEdge by shuffled degree": (dropping(shuffled(degree)), ()),
        "β = 0": (lambda: AdaptiveGCNII(ALPHA * ones, *sizes, lambda_=0), ("constant α",)),
    }


def accuracies(data, model, epochs):
    result = dg.fit(model, data, epochs=epochs, conv_weight_decay=0.01, progress=False)
    right, degrees = (
        (result.logits.argmax(1) == data.labels)[data.test].numpy(),
        data.graph.in_degrees()[data.test].numpy(),
    )
    inside = {name: (low <= degrees) & (degrees <= high) for name, (low, high) in BUCKETS.items()}
    by_degree = {
        name: right[nodes].mean() if nodes.any() else np.nan for name, nodes in inside.items()
    }
    return 100 * pd.Series({"Validation": result.valid, "Test": result.test, **by_degree})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", nargs="?", default="cora")
    for flag, default in (("--seeds", 8), ("--layers", 16), ("--epochs", 600)):
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    data, runs = dg.load(given.dataset), {}
    for seed in tqdm(range(given.seeds), unit="seed"):
        plan = variants(data, given.layers, seed)
        for name, (build, _) in plan.items():
            dg.seed_everything(seed)
            runs.setdefault(name, []).append(accuracies(data, build(), given.epochs))
    runs = {name: pd.DataFrame(rows) for name, rows in runs.items()}
    rows = [("constant α, accuracy", "", *(f"{mean:.2f}" for mean in runs["constant α"].mean()))]
    for name, (_, controls) in plan.items():
        for control in controls:
            gains = runs[name] - runs[control]
            rows.append(
                (
                    name,
                    control,
                    *(f"{gains[part].mean():+.2f} ± {gains[part].sem():.2f}" for part in gains),
                )
            )
    print(markdown(("Variant", "Minus", *runs["constant α"]), rows))
