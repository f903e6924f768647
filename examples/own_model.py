"""A new architecture: a learned gate decides, node by node, how much of each hop to take in.

It gets both back ends, edge weights, DropEdge, blocks and `fit` without a line for any of them.
"""

import sys

import torch

import dgl_deepgcn as dg
from dgl_deepgcn import ops
from dgl_deepgcn.models import GraphModel, State
from dgl_deepgcn.models.parts import Dense


class GatedHops(GraphModel):
    # `encode` reads x only through `ops` and `Dense`, which are faster on bags of words.
    takes_sparse = True

    def __init__(self, in_feats, hidden_feats, out_feats, num_layers, **options):
        super().__init__(in_feats, out_feats, num_hops=num_layers, **options)
        self.input, self.output = Dense(in_feats, hidden_feats), Dense(hidden_feats, out_feats)
        self.gate = Dense(hidden_feats, 1)

    def encode(self, x):
        h = self.input(ops.dropout(x, self.p), relu=True, dropout=self.p)
        return State(h, kept=(h,))

    def step(self, hop, adjacency, state):
        h = ops.propagate(adjacency, state.h)  # the one sparse product; all else is row-wise
        return State(h, kept=(state.kept[0] + torch.sigmoid(self.gate(h)) * h,))

    def decode(self, state):
        return self.output(ops.dropout(state.kept[0], self.p))


data = dg.load(sys.argv[1] if len(sys.argv) > 1 else "digits")
dg.seed_everything(0)
model = GatedHops(
    data.num_features, 64, data.num_classes, num_layers=10, dropout=0.5, drop_edge=0.2
)
print(f"test accuracy: {dg.fit(model, data, epochs=200).test:.3f}")
