"""An ordinary DGL script. Only the import of the layers differs from its DGL version."""

import sys

import torch
import torch.nn.functional as F
from tqdm import trange

import dgl_deepgcn as dg
from dgl_deepgcn.nn import GCN2Conv, GraphConv  # was: from dgl.nn import GCN2Conv, GraphConv


class Net(torch.nn.Module):
    def __init__(self, in_feats, hidden, classes, depth):
        super().__init__()
        self.first = GraphConv(in_feats, hidden, activation=F.relu)
        self.deep = torch.nn.ModuleList(
            GCN2Conv(hidden, layer, activation=F.relu) for layer in range(1, depth + 1)
        )
        self.last = GraphConv(hidden, classes)

    def forward(self, graph, feat):
        h = h0 = self.first(graph, feat)
        for conv in self.deep:
            h = conv(graph, F.dropout(h, 0.3, self.training), h0)
        return self.last(graph, h)


data = dg.load(sys.argv[1] if len(sys.argv) > 1 else "digits")
graph = data.graph.add_self_loop()
torch.manual_seed(0)
model = Net(data.num_features, 64, data.num_classes, depth=8)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in trange(100, leave=False):
    optimizer.zero_grad()
    F.cross_entropy(model(graph, data.feat)[data.train], data.labels[data.train]).backward()
    optimizer.step()

correct = model.eval()(graph, data.feat).argmax(1) == data.labels
print(f"test accuracy: {correct[data.test].float().mean():.3f}")
