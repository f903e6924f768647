"""The papers' models. They take the raw graph, and each is written once on `GraphModel`."""

from dgl_deepgcn.execution import State
from dgl_deepgcn.models.appnp import APPNP, PPNP
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.chebnet import ChebNet
from dgl_deepgcn.models.deepgcn import DeepGCN
from dgl_deepgcn.models.gat import GAT
from dgl_deepgcn.models.gcn import GCN, GraphSAGE
from dgl_deepgcn.models.gcnii import GCNII
from dgl_deepgcn.models.gin import GIN
from dgl_deepgcn.models.graph_predictor import GraphPredictor
from dgl_deepgcn.models.incepgcn import IncepGCN
from dgl_deepgcn.models.jknet import JKNet
from dgl_deepgcn.models.label_propagation import LabelPropagation
from dgl_deepgcn.models.link_predictor import LinkPredictor
from dgl_deepgcn.models.mlp import MLP
from dgl_deepgcn.models.registry import build_model
from dgl_deepgcn.models.resgcn import ResGCN
from dgl_deepgcn.models.sgc import SGC

__all__ = [
    "APPNP",
    "GAT",
    "GCN",
    "GCNII",
    "GIN",
    "MLP",
    "PPNP",
    "SGC",
    "ChebNet",
    "DeepGCN",
    "GraphModel",
    "GraphPredictor",
    "GraphSAGE",
    "IncepGCN",
    "JKNet",
    "LabelPropagation",
    "LinkPredictor",
    "ResGCN",
    "State",
    "build_model",
]
