"""Each model's frequency response, the errors of Chebyshev filters, and how far hops reach.

python examples/spectral_view.py [DATASET] [--plot runs/spectral.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dgl_deepgcn as dg
from dgl_deepgcn import diagnostics


def restarted(frequency, alpha, hops):
    """APPNP's response, and GCNII's while its weights are the identity: z ← (1 − α)(1 − λ)z + α."""
    z = np.ones_like(frequency)
    for _ in range(hops):
        z = (1 - alpha) * (1 - frequency) * z + alpha
    return z


RESPONSES = {
    "MLP": np.ones_like,
    "GCN or SGC, 2 layers": lambda frequency: (1 - frequency) ** 2,
    "GCN, 32 layers": lambda frequency: (1 - frequency) ** 32,
    "ResGCN (lazy), 32 layers": lambda frequency: (1 - frequency / 2) ** 32,
    "JKNet, mean of 32 layers": lambda frequency: (
        sum((1 - frequency) ** k for k in range(1, 33)) / 32
    ),
    "APPNP or GCNII, 64 layers": lambda frequency: restarted(frequency, 0.1, 64),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", nargs="?", default="cora")
    parser.add_argument("--plot", type=Path, default=Path("runs/spectral.png"))
    given = parser.parse_args()
    geometry = diagnostics.Geometry(dg.load(given.dataset).graph)
    figure = Figure((12, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)

    frequencies = np.linspace(0, 1.6, 400)
    for name, response in RESPONSES.items():
        left.plot(frequencies, response(frequencies), label=name)
    left.set(title="Frequency response, without ReLU", xlabel="Eigenvalue of I − P")
    left.legend(frameon=False, fontsize=8, loc="upper right", bbox_to_anchor=(1, 0.93))

    def heat(frequency):
        return np.exp(-5 * frequency)

    x, orders = np.random.default_rng(0).normal(size=geometry.num_nodes), range(0, 17, 2)
    exact = diagnostics.exact_filter(geometry, x, heat)
    errors = [
        np.linalg.norm(diagnostics.chebyshev_filter(geometry, x, heat, k) - exact) for k in orders
    ]
    middle.semilogy(orders, errors / np.linalg.norm(exact), "o-")
    middle.set(
        title="Chebyshev against the exact heat filter", xlabel="Order", ylabel="Relative error"
    )

    reach = diagnostics.share_within(geometry, 16)
    right.plot(reach["hops"], 100 * reach["share"], "o-")
    right.set(
        title=f"Share of {given.dataset} within k hops", xlabel="k", ylabel="%", ylim=(0, 100)
    )
    given.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(given.plot, dpi=130)
    print(
        f"Error at order {orders[-1]}: {errors[-1] / np.linalg.norm(exact):.1e}. "
        f"The plot is {given.plot}"
    )
