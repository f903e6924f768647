"""bf16 in `fit`, and a user's own autocast and compiler."""

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.ops.cpu import simd
from dgl_deepgcn.third_party import dgl
from tests.graphs import communities, random_graph
from tests.model_cases import CASES, build, each, with_gradients
from tests.test_training import train


@pytest.mark.parametrize(
    "options", [{}, {"regime": "neighbors"}, {"regime": "history", "parts": 4}], ids=str
)
@pytest.mark.skipif(not simd.NATIVE_BF16, reason="needs a processor with AVX-512 BF16")
@pytest.mark.slow
def test_bf16_follows_the_loss_curve_of_fp32(options):
    (model, half), (_, full) = (
        train(precision=precision, **options) for precision in ("bf16", "fp32")
    )
    losses = [[epoch.train_loss for epoch in result.history] for result in (half, full)]
    assert losses[0] == pytest.approx(losses[1], abs=0.02) and losses[0] != losses[1]
    assert_close(half.logits, model(communities().graph, communities().feat))


def test_bf16_is_refused_where_it_would_be_slow(monkeypatch):
    monkeypatch.setattr(simd, "NATIVE_BF16", False)
    with pytest.raises(InputError, match="Choose the precision fp32"):
        train(precision="bf16")


@each(CASES)
def test_models_under_autocast(options, backend):
    graph, model, x = random_graph(), build(options).float(), torch.randn(12, 5, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        logits, chunked = (
            model(graph, x),
            model.inference(graph, x, None if model.needs_whole_graph else 5),
        )
    expected = model(graph, x)
    for found in (logits, chunked):
        assert_close(found.float(), expected, atol=0.04 * expected.abs().max().item(), rtol=0)
    assert all(
        grad.dtype == torch.float32 and grad.isfinite().all()
        for grad in with_gradients(model, x, logits)[1]
    )


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = dg.nn.GraphConv(5, 8, activation=torch.relu), dg.nn.GCN2Conv(8, 1)
        self.others = torch.nn.ModuleList(
            [dg.nn.SGConv(8, 8), dg.nn.APPNPConv(2, 0.1), dg.nn.ChebConv(8, 8, 3)]
        )
        self.last = dg.models.JKNet(8, 4, 3).eval()

    def forward(self, graph, x):
        h = self.first(graph, x.sin())
        h = self.second(graph, h.tanh(), h)
        return self.last(graph, sum(layer(graph, h) for layer in self.others))


@pytest.mark.filterwarnings("ignore")
def test_layers_under_autocast_and_compile():
    graph, model, x = (
        dgl.add_self_loop(random_graph()),
        Stack(),
        torch.randn(12, 5, requires_grad=True),
    )
    expected = with_gradients(model, x, model(graph, x))
    assert_close(
        with_gradients(model, x, torch.compile(model, backend="aot_eager")(graph, x)), expected
    )
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(graph, x)
    assert logits.dtype == torch.bfloat16
    assert_close(logits.float(), expected[0], atol=0.05 * expected[0].abs().max().item(), rtol=0)
