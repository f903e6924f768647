"""Batched epochs and layer-wise inference on arxiv's graph, beside DGL's loaders.

Neighbour sampling takes a GraphSAGE, the one model that DGL's own blocks are right for. PyG's own
loaders need pyg-lib or torch-sparse, for which PyPI has no wheels, so its layers get DGL's too.
"""

import tempfile
import time
from dataclasses import replace

import torch
import torch.nn.functional as F
from contenders import COMPARED, OURS, PEERS, check_agreement, compared, started, take_turns
from peer_models import LIBRARIES, Peer
from tqdm import tqdm

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.third_party import dgl

FANOUT, BATCH, CHUNK, LAYERS, PARTS, GROUP = 10, 1024, 4096, 3, 40, 4
ROUNDS = {"inference": 9, "neighbors": 2, "partitions": 3}


class PeerSage(torch.nn.ModuleList):
    def __init__(self, name, graph, ours):
        super().__init__(map(LIBRARIES[name](graph).sage, [*ours.convs, ours.output]))
        self.name = name

    def layer(self, number, block, h):
        if self.name == "PyG":
            indptr, columns, _ = block.adj_tensors("csc")
            shape = block.num_dst_nodes(), block.num_src_nodes()
            h = self[number](
                (h, h[: shape[0]]),
                torch.sparse_csr_tensor(indptr, columns, torch.ones(len(columns)), shape),
            )
        else:
            h = self[number](block, h)
        return h if number == LAYERS - 1 else F.dropout(h.relu_(), 0.5, self.training)

    def forward(self, blocks, h):
        for number, block in enumerate(blocks):
            h = self.layer(number, block, h)
        return h

    @torch.no_grad()
    def inference(self, graph, h, size):
        self.eval()
        whole = dgl.dataloading.MultiLayerFullNeighborSampler(1)
        loader = dgl.dataloading.DataLoader(graph, graph.nodes(), whole, batch_size=size)
        chunks = list(loader)  # reused by all layers
        for number in range(LAYERS):
            h = torch.cat(
                [
                    self.layer(number, blocks[0], h.index_select(0, inputs))
                    for inputs, _, blocks in chunks
                ]
            )
        return h


class Batched:
    """`name` is "fit", which infers a whole hop at a time, "own loop", in chunks, or a peer."""

    def __init__(self, name):
        self.name, self.data = (
            name,
            replace(dg.load("ogbn-arxiv", features="random"), valid=None, test=None),
        )
        graph = self.data.graph
        dg.seed_everything(0)
        self.sage, self.deep = (
            dg.models.GraphSAGE(128, 256, 40, LAYERS),
            dg.models.GCNII(128, 128, 40, 8, dropout=0.1),
        )
        if name in PEERS:
            self.sage, self.deep = (
                PeerSage(name, graph, self.sage),
                Peer(LIBRARIES[name](graph), self.deep),
            )
            with tempfile.TemporaryDirectory() as folder:
                self.parts = dgl.dataloading.ClusterGCNSampler(
                    graph, PARTS, cache_path=f"{folder}/parts.pkl"
                )
        elif name == "own loop":
            self.parts = dg.sampling.PartitionSampler(graph, PARTS)

    def logits(self):
        return (
            self.sage.inference(
                self.data.graph, self.data.feat, None if self.name == "fit" else CHUNK
            )[::50]
            .numpy()
            .copy()
        )

    def inference(self):
        started = time.perf_counter()
        self.logits()
        return [time.perf_counter() - started]

    def neighbors(self):
        if self.name == "fit":
            return self._fit(self.sage, 1, regime="neighbors", fanout=FANOUT, batch_size=BATCH)
        data, kind = (
            self.data,
            (dgl.dataloading if self.name in PEERS else dg.sampling).NeighborSampler,
        )
        loader = dgl.dataloading.DataLoader(
            data.graph, data.train, kind([FANOUT] * LAYERS), batch_size=BATCH, shuffle=True
        )
        steps = (
            (self.sage(blocks, data.feat.index_select(0, inputs)), outputs)
            for inputs, outputs, blocks in loader
        )
        return self._epoch(self.sage, steps)

    def partitions(self):
        if self.name == "fit":
            return self._fit(self.deep, 2, regime="partitions", parts=PARTS, parts_per_batch=GROUP)
        data = self.data
        is_train = torch.zeros(data.num_nodes, dtype=torch.bool).index_fill_(0, data.train, True)

        def steps():
            for part in dgl.dataloading.DataLoader(
                data.graph, torch.arange(PARTS), self.parts, batch_size=GROUP, shuffle=True
            ):
                ids = part.ndata[dgl.NID]
                x = data.feat.index_select(0, ids)
                if self.name in PEERS:
                    self.deep.library = LIBRARIES[self.name](part)
                logits = self.deep(x) if self.name in PEERS else self.deep(part, x)
                yield logits[is_train[ids]], ids[is_train[ids]]

        return self._epoch(self.deep, steps())

    def _fit(self, model, epochs, **options):
        return [
            dg.fit(model, self.data, epochs=epochs, progress=False, **options).seconds_per_epoch
        ]

    def _epoch(self, model, steps):
        optimizer, started = (
            torch.optim.Adam(model.train().parameters(), fused=True),
            time.perf_counter(),
        )
        for logits, ids in steps:
            F.cross_entropy(logits, self.data.labels[ids]).backward()
            optimizer.step()
            optimizer.zero_grad()
        return [time.perf_counter() - started]


def tables(patterns):
    names, rows = OURS + PEERS, []
    with started(Batched, names) as ask:
        check_agreement({name: ask(name, "logits") for name in names})
        for work in tqdm(patterns or ROUNDS, unit="regime"):
            rows.append([work, *compared(take_turns(ask, names, ROUNDS[work], work))])
    yield markdown(("Work", *COMPARED), rows)
