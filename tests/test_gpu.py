"""The Triton back end: on a GPU if there is one, and else in Triton's interpreter and its compiler."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, ops
from dgl_deepgcn.graph import adjacency_of, normalize
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.ops import backend as backends
from dgl_deepgcn.ops.replay import SeedTape, recorded
from tests.graphs import GRAPHS, communities, random_graph
from tests.model_cases import BY_HOPS, build, each
from tests.test_ops import CONSTANTS, PARTS, operands

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_gpu = pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a GPU")


def on_both(compute, tensors):
    """The output and the gradients, from Triton on the device and from `update_all` on the host."""
    for name, device in (("triton", DEVICE), ("update_all", "cpu")):
        leaves = {key: tensor.detach().to(device).requires_grad_() for key, tensor in tensors.items()}
        with dg.use_backend(name):
            assert ops.backend_for(leaves["x"]) == name
            torch.manual_seed(1)
            out = compute(**leaves)
            grads = torch.autograd.grad(out, list(leaves.values()), torch.randn(out.shape).to(out))
        yield [tensor.detach().cpu().float() for tensor in (out, *grads)]


@given(
    nodes=st.sampled_from([1, 7, 20]),
    depth=st.sampled_from([1, 33, 130]),
    width=st.sampled_from([3, 33, 130]),
    parts=PARTS,
)
def test_kernels_match_the_definition(nodes, depth, width, parts):
    adjacency, tensors = operands(nodes, depth, width, parts, torch.float32)
    gates = {"relu": "relu" in parts, "dropout": 0.3 * ("dropout" in parts)}
    assert_close(
        *on_both(lambda **leaves: ops.convolve(adjacency, **leaves, **CONSTANTS, **gates), tensors),
        atol=1e-3,
        rtol=1e-4,
    )


@pytest.mark.parametrize("name", ["hub", "no-edges", "directed", "loops"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_awkward_graphs_in_each_precision(name, dtype):
    graph, weight = GRAPHS[name]()
    adjacency, x = normalize(adjacency_of(graph, weight)), torch.randn(graph.num_nodes(), 5).to(dtype)
    tolerance = 20 * torch.finfo(dtype).eps
    results = on_both(lambda x: ops.propagate(adjacency, x, dropout=0.2), {"x": x})
    assert_close(*results, atol=tolerance, rtol=tolerance)


@each([case for case in BY_HOPS if "norm" not in case][::3])
def test_models_match(options):
    graph, model = random_graph(6, 14), build(options).float().train()
    results = on_both(lambda x: model.to(x.device)(graph, x), {"x": torch.randn(6, 5)})
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_seed_tape_gives_the_masks_of_a_plain_pass():
    x, tape = torch.ones(9, 40, device=DEVICE), SeedTape(8, DEVICE)

    def twice():
        return ops.dropout(ops.dropout(x, 0.3), 0.3)

    with dg.use_backend("triton"):
        with tape.playing():
            unseeded = twice()
        torch.manual_seed(5)
        expected = twice()
        torch.manual_seed(5)
        tape.redraw()
        with tape.playing():
            assert torch.equal(twice(), expected) and not torch.equal(unseeded, expected)


def test_the_kernels_compile_for_an_h100(tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.compile_kernels"]
    sizes = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent.parent, text=True).split()
    assert len(sizes) >= 8 and all(int(size) > 1000 for size in sizes)


def test_what_is_missing_is_named(monkeypatch):
    def train(**options):
        dg.fit(GCNII(12, 8, 3, 2), communities(), epochs=1, **options)

    if DEVICE.type == "cpu":
        with pytest.raises(InputError, match="The device 'cpu' always can"):
            train(device="cuda")
        monkeypatch.delenv("TRITON_INTERPRET")
        with pytest.raises(InputError, match="needs a CUDA GPU"):
            train(backend="triton")
    monkeypatch.setattr(backends, "_gpu", lambda: None)
    with pytest.raises(InputError, match="pip install triton"):
        train(backend="triton")


@needs_gpu
def test_a_cuda_graph_follows_plain_passes():
    data, model = communities(), GCNII(12, 16, 3, 8).cuda()
    bound = model.bind(data.graph, data.feat.cuda(), rows=data.train)
    replay = recorded(model, bound)
    assert replay is not bound
    for seed in range(3):
        results = []
        for compute in (bound, replay):
            torch.manual_seed(seed)
            logits = compute()
            results.append(
                [t.clone() for t in (logits, *torch.autograd.grad(logits.square().sum(), model.parameters()))]
            )
        assert_close(*results, atol=1e-4, rtol=1e-4)


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "bf16"}, {"backend": "update_all"}, {"regime": "neighbors"}, {"regime": "history", "parts": 4}],
    ids=str,
)
def test_a_gpu_follows_the_cpus_loss_curve(options):
    def losses(**more):
        dg.seed_everything(0)
        result = dg.fit(
            GCNII(12, 16, 3, 4, dropout=0.3), communities(), epochs=40, progress=False, **{**options, **more}
        )
        return [epoch.train_loss for epoch in result.history]

    np.testing.assert_allclose(
        losses(device="cuda"), losses(precision="fp32"), atol=0.05 if "precision" in options else 2e-3
    )
