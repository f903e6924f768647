"""A deep GCNII beside a deep and a shallow GCN, on a graph of scikit-learn's digits. Offline."""

import argparse
import warnings
from pathlib import Path

from matplotlib.figure import Figure

import dgl_deepgcn as dg
from dgl_deepgcn.errors import CollapseWarning
from dgl_deepgcn.models import GCN, GCNII

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=300)
parser.add_argument("--plot", type=Path, default=Path("runs/demo.png"))
args = parser.parse_args()

warnings.simplefilter("ignore", CollapseWarning)  # the table shows it
data = dg.load("digits")
print(data, end="\n\n")
sizes = data.num_features, 64, data.num_classes
contenders = {
    "GCN, 2 layers": lambda: GCN(*sizes, 2, dropout=0.3),
    "GCN, 64 layers": lambda: GCN(*sizes, 64, dropout=0.3),
    "GCNII, 64 layers": lambda: GCNII(*sizes, 64, dropout=0.3),
}
results = {}
for name, build in contenders.items():
    dg.seed_everything(0)
    results[name] = dg.fit(build(), data, epochs=args.epochs, patience=args.epochs, progress=name)

print(f"{'Model':<18}{'Validation %':>14}{'Test %':>9}{'ms an epoch':>14}")
figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
for name, result in results.items():
    print(
        f"{name:<18}{100 * result.valid:>14.1f}{100 * result.test:>9.1f}"
        f"{1000 * result.seconds_per_epoch:>14.1f}"
    )
    axes.plot(
        [epoch.number for epoch in result.history],
        [100 * epoch.valid_score for epoch in result.history],
        label=name,
    )
axes.set(
    title="Digits, 20 labels a class",
    xlabel="Epoch",
    ylabel="Validation accuracy (%)",
    ylim=(0, 101),
)
axes.legend(loc="center right")
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot, dpi=130)
print(f"\nThe learning curves are in {args.plot}")
