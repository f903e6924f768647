"""Export: the same logits from `torch.export` and ONNX, on a graph of another size."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import models, nn
from tests.graphs import random_graph, weights
from tests.model_cases import BY_HOPS, build, each

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
exports = pytest.mark.skipif(torch.__version__ < "2.8", reason="needs today's torch.export")

SERVE = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
np.save(sys.argv[3], session.run(None, dict(np.load(sys.argv[2])))[0])
assert not {"dgl", "torch"} & set(sys.modules)
"""


class Mixed(torch.nn.Module):
    """A DGL user's own model, with each of our layers."""

    def __init__(self):
        super().__init__()
        self.plain = torch.nn.ModuleList(
            [
                nn.GraphConv(5, 5, activation=torch.relu),
                *(nn.SAGEConv(5, 5, kind) for kind in ("mean", "gcn", "pool")),
                *(nn.GINConv(torch.nn.Linear(5, 5), kind) for kind in ("mean", "max")),
                nn.SGConv(5, 5, 2, cached=True),
                nn.APPNPConv(2, 0.3),
                nn.ChebConv(5, 5, 3),
            ]
        )
        self.heads = torch.nn.ModuleList([nn.GATConv(5, 5, 2), nn.GATv2Conv(5, 5, 2)])
        self.last = nn.GCN2Conv(5, 1)

    def forward(self, graph, feat):
        h = sum(layer(graph, feat) for layer in self.plain)
        return self.last(graph, h, sum(layer(graph, feat).mean(1) for layer in self.heads))


def inputs_of(graph, dtype=torch.float32):
    return *graph.edges(), torch.randn(graph.num_nodes(), 5, dtype=dtype)


def free(inputs):
    return tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs)


@each(BY_HOPS)
def test_every_model_on_every_awkward_graph(awkward, options):
    (graph, weight), model = awkward, build(options, drop_edge=0.5).train()
    plain, inputs = dg.portable(model), inputs_of(graph, torch.float64)
    assert model.training
    assert_close(plain(*inputs, weight), model.eval()(graph, inputs[2], weight))


@exports
@each(list({case["model"]: case for case in BY_HOPS}.values()))
def test_export_fixes_no_size(options):
    model, small, large = build(options).float(), random_graph(), random_graph(50, 30, seed=1)
    example = *inputs_of(small), weights(small).float()
    program = torch.export.export(dg.portable(model), example, dynamic_shapes=free(example))
    inputs = *inputs_of(large), weights(large).float()
    assert_close(program.module()(*inputs), model(large, *inputs[2:]), atol=1e-5, rtol=1e-4)


@exports
@pytest.mark.parametrize(
    "new", [lambda: models.GCNII(5, 16, 3, 4, norm="batch"), lambda: models.GAT(5, 16, 3), Mixed]
)
def test_onnxruntime_without_dgl_or_torch(tmp_path, new):
    pytest.importorskip("onnxscript")
    model, example = new().eval(), inputs_of(random_graph().add_self_loop())
    files = [tmp_path / name for name in ("model.onnx", "inputs.npz", "logits.npy")]
    torch.onnx.export(
        dg.portable(model), example, files[0], dynamic_shapes=free(example), dynamo=True
    )
    graph = random_graph(300, 2000, seed=1).add_self_loop()
    src, dst, feat = inputs_of(graph)
    np.savez(files[1], src=src.numpy(), dst=dst.numpy(), feat=feat.numpy())
    subprocess.run([sys.executable, "-c", SERVE, *files], check=True)
    assert_close(torch.from_numpy(np.load(files[2])), model(graph, feat), atol=1e-4, rtol=1e-4)


def test_what_cannot_be_exported_is_named():
    with pytest.raises(dg.InputError, match="APPNP takes a fixed number"):
        dg.portable(models.PPNP(5, 4, 3))
    with pytest.raises(dg.InputError, match=r"DGL's graph\.local_scope"):
        dg.portable(nn.TAGConv(5, 3))(*inputs_of(random_graph()))
