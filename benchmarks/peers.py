"""Time one epoch (a training step and an evaluation pass) of our models beside DGL's and PyG's layers.

    python benchmarks/peers.py [PATTERN ...]

Each contender has its own process. They start from the same weights, their outputs are compared, and then they take
turns. Run it on an otherwise idle machine.
"""

import fnmatch
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from functools import partial

from measuring import peak_bytes
from tqdm import tqdm

from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.recipes import load_recipe

ROUNDS, SECONDS_A_TURN = 5, 0.3
SLOW, SLOW_ROUNDS = "coauthor_physics/*", 3  # the peers take seconds an epoch there
MODELS = {
    "gcn-2": {"model": "gcn", "layers": 2},
    "gcn-16": {"model": "gcn", "layers": 16, "input_dropout": False},
    "gcn-16-dropedge": {"model": "gcn", "layers": 16, "input_dropout": False, "drop_edge": 0.3},
    "gcnii-star-16": {"model": "gcnii", "layers": 16, "variant": "star", "lambda_": 0.5},
    "resgcn-16": {"model": "resgcn", "layers": 16},
    "jknet-16": {"model": "jknet", "layers": 16},
    "incepgcn-8": {"model": "incepgcn", "layers": 8},
    "graphsage-8": {"model": "graphsage", "layers": 8},
    "chebnet-2": {"model": "chebnet", "layers": 2},
    "sgc-2": {"model": "sgc", "layers": 2},
    "appnp-10": {"model": "appnp", "layers": 10},
    "mlp-2": {"model": "mlp", "layers": 2},
}
CASES = {
    f"{data}/gcnii": load_recipe(f"gcnii-{data}").with_options(self_loops="one")
    for data in ("cora", "citeseer", "pubmed")
}
CASES |= {
    f"{data}/{name}": RunConfig(dataset=data, **options)
    for data in ("cora", "coauthor_physics")
    for name, options in MODELS.items()
}
# PyG's ChebConv takes no sparse matrix, so it would gather all 8,415 features for each edge: 18 GB.
SKIPPED = {("coauthor_physics/chebnet-2", "PyG")}


def contend(name, config, pipe):
    """Send the first logits, then a list of epoch times for each request, then the memory figures."""
    warnings.simplefilter("ignore")
    import torch
    from peer_models import Dgl, Peer, Pyg

    import dgl_deepgcn as dg

    data = dg.load(config.dataset)
    dg.seed_everything(0)
    model = dg.models.build_model(config, data.num_features, data.num_classes)
    if name == "fit":
        forward = model.bind(data.graph, data.feat)
    elif name == "own loop":
        forward = partial(model, data.graph, data.feat)
    else:
        model = Peer({"DGL": Dgl, "PyG": Pyg}[name](data.graph), model, config)
        forward = partial(model, data.feat)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    @torch.no_grad()
    def evaluate():
        model.eval()
        return forward()

    def step():
        model.train()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward()[data.train], data.labels[data.train]).backward()
        optimizer.step()

    def epoch():
        started = time.perf_counter()
        step()
        evaluate()
        return time.perf_counter() - started

    logits, held = evaluate().numpy().copy(), {}

    def note(tensor):
        if tensor.layout == torch.strided and tensor.data_ptr() != data.feat.data_ptr():
            held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()  # also the warm-up
    pipe.send(logits)
    while pipe.recv():
        times = [epoch()]
        while sum(times) < SECONDS_A_TURN:
            times.append(epoch())
        time.sleep(0.02)  # until this process's threads stop spinning
        pipe.send(times)
    pipe.send((sum(held.values()), peak_bytes()))


def compare(case):
    import numpy as np

    context, pipes, first = multiprocessing.get_context("spawn"), {}, {}
    for name in ("fit", "own loop", "DGL", "PyG"):
        if (case, name) not in SKIPPED:
            os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(name in ("DGL", "PyG")))  # huge pages, for the peers only
            pipes[name], far_end = context.Pipe()
            context.Process(target=contend, args=(name, CASES[case], far_end), daemon=True).start()
            far_end.close()
    for name, pipe in pipes.items():
        first[name] = pipe.recv()
        np.testing.assert_allclose(first[name], first["fit"], atol=1e-4 * abs(first["fit"]).max(), err_msg=name)
    times = {name: [] for name in pipes}
    for _ in range(SLOW_ROUNDS if fnmatch.fnmatch(case, SLOW) else ROUNDS):
        for name, pipe in pipes.items():
            pipe.send(True)
            times[name] += pipe.recv()
    held, peak = {}, {}
    for name, pipe in pipes.items():
        pipe.send(False)
        held[name], peak[name] = pipe.recv()
    for process in context.active_children():
        process.join()

    def timing(name):
        if name not in times:
            return "not run"
        low, median, high = (1000 * value for value in statistics.quantiles(times[name], method="inclusive"))
        digits = int(median < 100)
        return f"{median:.{digits}f} ± {(high - low) / 2:.{digits}f}"

    def beside_peers(sizes):
        return f"{sizes['fit'] / 2**20:.0f} / {min(sizes[name] for name in peers) / 2**20:.0f}"

    peers = [name for name in ("DGL", "PyG") if name in times]
    fastest = min(statistics.median(times[name]) for name in peers)
    ratios = [f"{fastest / statistics.median(times[name]):.1f}×" for name in ("fit", "own loop")]
    return [case, *map(timing, ("fit", "own loop", "DGL", "PyG")), *ratios, beside_peers(held), beside_peers(peak)]


if __name__ == "__main__":
    chosen = [case for case in CASES if any(fnmatch.fnmatch(case, pattern) for pattern in sys.argv[1:] or ["*"])]
    if not chosen:
        sys.exit(f"No case matches. Choose from: {', '.join(CASES)}")
    rows = []
    for case in tqdm(chosen, unit="case"):
        rows.append(compare(case))
        tqdm.write("  ".join(rows[-1]), file=sys.stderr)
    header = ["Case", "fit ms", "Own loop ms", "DGL ms", "PyG ms", "fit", "Own loop", "Held MiB", "Peak MiB"]
    print(markdown(header, rows))
