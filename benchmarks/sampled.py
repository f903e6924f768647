"""A sampled epoch and layer-wise inference on arxiv's graph, beside DGL's loader with DGL's or PyG's layers.

    python benchmarks/sampled.py

The model is a 3 x 256 GraphSAGE, the one model that DGL's own blocks are right for. PyG's own loader needs pyg-lib or
torch-sparse, for which PyPI has no wheels, so its layers run on DGL's loader.
"""

import multiprocessing
import os
import statistics
import time
import warnings

from measuring import peak_bytes
from tqdm import tqdm

from dgl_deepgcn.cli.text import markdown

FANOUT, BATCH, CHUNK, LAYERS, ROUNDS = 10, 1024, 4096, 3, 2
CONTENDERS = ("Ours, fit and whole hops", "Ours, DataLoader and chunks", "DGL", "PyG")


def contend(name, pipe):
    warnings.simplefilter("ignore")
    import torch
    import torch.nn.functional as F
    from peer_models import Dgl, Pyg

    import dgl_deepgcn as dg
    from dgl_deepgcn.stack import dgl

    data = dg.load("ogbn-arxiv", features="random")
    graph, everyone = data.graph, torch.arange(data.num_nodes)
    dg.seed_everything(0)
    model = ours = dg.models.GraphSAGE(128, 256, 40, LAYERS)
    if name.startswith("Ours"):
        sampler, forward = dg.sampling.NeighborSampler([FANOUT] * LAYERS), ours

        def inference():
            return ours.inference(graph, data.feat, CHUNK if "chunks" in name else None)
    else:
        library = {"DGL": Dgl, "PyG": Pyg}[name](graph)
        model = torch.nn.ModuleList(map(library.sage, [*ours.convs, ours.output]))
        sampler = dgl.dataloading.NeighborSampler([FANOUT] * LAYERS)

        def layer(number, block, h):
            if name == "PyG":
                indptr, columns, _ = block.adj_tensors("csc")
                shape = block.num_dst_nodes(), block.num_src_nodes()
                h = model[number](
                    (h, h[: shape[0]]), torch.sparse_csr_tensor(indptr, columns, torch.ones(len(columns)), shape)
                )
            else:
                h = model[number](block, h)
            return h if number == LAYERS - 1 else F.dropout(h.relu_(), 0.5, model.training)

        def forward(blocks, h):
            for number, block in enumerate(blocks):
                h = layer(number, block, h)
            return h

        @torch.no_grad()
        def inference():
            model.eval()
            h, whole = data.feat, dgl.dataloading.MultiLayerFullNeighborSampler(1)
            chunks = list(dgl.dataloading.DataLoader(graph, everyone, whole, batch_size=CHUNK))  # reused by all layers
            for number in range(LAYERS):
                h = torch.cat([layer(number, blocks[0], h.index_select(0, inputs)) for inputs, _, blocks in chunks])
            return h

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loader = dgl.dataloading.DataLoader(graph, data.train, sampler, batch_size=BATCH, shuffle=True)

    def epoch():
        if "fit" in name:
            only_train = dg.Dataset(graph, data.feat, data.labels, train=data.train)
            options = {"regime": "neighbors", "fanout": FANOUT, "batch_size": BATCH}
            return dg.fit(model, only_train, epochs=1, progress=False, **options).seconds_per_epoch
        model.train()
        started = time.perf_counter()
        for inputs, outputs, blocks in loader:
            optimizer.zero_grad()
            F.cross_entropy(forward(blocks, data.feat.index_select(0, inputs)), data.labels[outputs]).backward()
            optimizer.step()
        return time.perf_counter() - started

    pipe.send(inference()[::50].numpy().copy())
    while task := pipe.recv():
        started = time.perf_counter()
        seconds = epoch() if task == "epoch" else (inference(), time.perf_counter() - started)[1]
        time.sleep(0.02)  # until this process's threads stop spinning
        pipe.send(seconds)
    pipe.send(peak_bytes())


if __name__ == "__main__":
    import numpy as np

    context, pipes = multiprocessing.get_context("spawn"), {}
    for name in CONTENDERS:
        os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(not name.startswith("Ours")))  # huge pages, for the peers only
        pipes[name], far_end = context.Pipe()
        context.Process(target=contend, args=(name, far_end), daemon=True).start()
        far_end.close()
    first = [pipe.recv() for pipe in pipes.values()]
    for logits in first[1:]:
        np.testing.assert_allclose(logits, first[0], atol=1e-4)
    turns = [(task, name) for task in ("inference", "epoch") for _ in range(ROUNDS) for name in pipes]
    times = {turn: [] for turn in turns}
    for task, name in tqdm(turns):
        pipes[name].send(task)
        times[task, name].append(pipes[name].recv())

    def cells(task, name):
        median, fastest = (
            statistics.median(times[task, name]),
            min(statistics.median(times[task, p]) for p in ("DGL", "PyG")),
        )
        return f"{median:.2f} ± {np.ptp(times[task, name]) / 2:.2f}", f"{fastest / median:.1f}×"

    rows = []
    for name, pipe in pipes.items():
        pipe.send(None)
        rows.append([name, *cells("epoch", name), *cells("inference", name), f"{pipe.recv() / 1e9:.1f}"])
    print(markdown(("Contender", "Epoch s", "Ratio", "Inference s", "Ratio", "Peak GB"), rows))
