"""Layers with DGL's arguments, state dicts and outputs. They add no self-loops.

Every other name of `dgl.nn` is DGL's own here, so this module can stand in for that one.
"""

from typing import Any

from dgl_deepgcn.nn.appnp_conv import APPNPConv
from dgl_deepgcn.nn.cheb_conv import ChebConv
from dgl_deepgcn.nn.gat_conv import GATConv, GATv2Conv
from dgl_deepgcn.nn.gcn2_conv import GCN2Conv
from dgl_deepgcn.nn.gin_conv import GINConv, GINEConv
from dgl_deepgcn.nn.graph_conv import GraphConv
from dgl_deepgcn.nn.sage_conv import SAGEConv
from dgl_deepgcn.nn.sg_conv import SGConv
from dgl_deepgcn.third_party import dgl

__all__ = [
    "APPNPConv",
    "ChebConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "SAGEConv",
    "SGConv",
]


def __getattr__(name: str) -> Any:
    return getattr(dgl.nn, name)
