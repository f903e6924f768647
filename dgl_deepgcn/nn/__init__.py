"""Layers with DGL's arguments, state dicts and outputs. They add no self-loops."""

from dgl_deepgcn.nn.appnp_conv import APPNPConv
from dgl_deepgcn.nn.cheb_conv import ChebConv
from dgl_deepgcn.nn.gcn2_conv import GCN2Conv
from dgl_deepgcn.nn.graph_conv import GraphConv
from dgl_deepgcn.nn.sg_conv import SGConv

__all__ = ["APPNPConv", "ChebConv", "GCN2Conv", "GraphConv", "SGConv"]
