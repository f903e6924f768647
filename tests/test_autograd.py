"""The layers as ordinary torch modules: traces, transforms, and what happens to their tensors."""

import pytest
import torch
from torch.autograd import forward_ad

from dgl_deepgcn import models, nn
from dgl_deepgcn.third_party import dgl
from tests.graphs import make, random_graph

GRAPH = random_graph().add_self_loop()
MODULES = {
    "GraphConv": lambda: nn.GraphConv(4, 3, activation=torch.relu),
    "SGConv": lambda: nn.SGConv(4, 3, 2, cached=True),
    "ChebConv": lambda: nn.ChebConv(4, 3, 3),
    "APPNPConv": lambda: nn.APPNPConv(3, 0.2),
    "GCNII": lambda: models.GCNII(4, 8, 3, 5, norm="layer"),
    "PPNP": lambda: models.PPNP(4, 8, 3),
}
each_module = pytest.mark.parametrize("name", MODULES)


def function_and_input(name):
    module = MODULES[name]().double().eval().requires_grad_(False)
    return lambda feat: module(GRAPH, feat), torch.randn(12, 4, dtype=torch.float64)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@each_module
def test_a_trace_follows_its_input(name):
    function, x = function_and_input(name)
    GRAPH._graph._cache.clear()  # as a new graph's is
    traced = torch.jit.trace(function, x)
    other = torch.randn_like(x)
    torch.testing.assert_close(traced(other), function(other), atol=1e-5, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@each_module
def test_tangents_are_finite_differences(name):
    function, x = function_and_input(name)
    direction = torch.randn_like(x)
    expected = (function(x + 1e-4 * direction) - function(x - 1e-4 * direction)) / 2e-4
    with forward_ad.dual_level():
        dual = function(forward_ad.make_dual(x, direction))
        torch.testing.assert_close(
            forward_ad.unpack_dual(dual).tangent, expected, atol=1e-4, rtol=0
        )
    tangent = torch.func.jvp(function, (x,), (direction,))[1]
    torch.testing.assert_close(tangent, expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_tangents_of_edge_weights():
    layer, x = nn.SGConv(4, 3, 2).double(), torch.randn(12, 4, dtype=torch.float64)
    weight = torch.rand(GRAPH.num_edges(), dtype=torch.float64).add_(0.1).requires_grad_()
    assert torch.autograd.gradcheck(lambda w: layer(GRAPH, x, w), weight, check_forward_ad=True)


@each_module
def test_inputs_and_outputs_can_still_be_resized(name):
    module, graph = MODULES[name](), dgl.rand_graph(30_000, 60_000).add_self_loop()
    x = torch.randn(30_000, 4)
    out = module(graph, x)
    for tensor in (x, out, *module.parameters()):
        assert tensor.untyped_storage().resizable()


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_dgls_reversible_wrapper_gives_the_gradients_that_it_gives_with_its_own_layer():
    found, start = [], torch.randn(12, 8)
    for kind in (dgl.nn.GraphConv, nn.GraphConv):
        torch.manual_seed(0)
        first, block = kind(8, 8), dgl.nn.GroupRevRes(kind(4, 4), 2)
        block(GRAPH, first(GRAPH, start)).square().sum().backward()
        found.append([part.grad for part in (*first.parameters(), *block.parameters())])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_hub_is_summed_in_float32(backend, dtype):
    graph = make(range(1, 5001), [0] * 5000, 5001).add_self_loop()
    layer = nn.GraphConv(2, 2, norm="right", weight=False)
    assert layer(graph, torch.ones(5001, 2, dtype=dtype))[0].tolist() == [1, 1]
    with torch.autocast("cpu", dtype=dtype):
        assert layer(graph, torch.ones(5001, 2), torch.eye(2))[0].tolist() == [1, 1]


@pytest.mark.parametrize("norm", ["none", "left", "right", "both"])
def test_negative_weights_work_where_dgl_takes_them(backend, norm):
    ours, theirs = nn.GraphConv(4, 3, norm), dgl.nn.GraphConv(4, 3, norm)
    ours.load_state_dict(theirs.state_dict())
    x, weight = torch.randn(12, 4), torch.randn(GRAPH.num_edges(), requires_grad=True)
    outs = [layer(GRAPH, x, edge_weight=weight) for layer in (ours, theirs)]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), weight) for out in outs))


@pytest.mark.parametrize("norm", ["none", "batch"])
def test_checkpointed_gradients_survive_a_change_of_mode_and_a_second_backward(norm):
    found, x = [], torch.randn(12, 4, dtype=torch.float64)
    for checkpoint in (False, True):
        torch.manual_seed(0)
        model = models.GCNII(4, 8, 3, 8, norm=norm, drop_edge=0.3, checkpoint=checkpoint).double()
        logits = model(GRAPH, x)
        model.eval()
        model.dropout = 0.1
        logits.sum().backward(retain_graph=True)
        logits.square().sum().backward()
        found.append([*(part.grad for part in model.parameters()), *model.buffers()])
        assert not model.training and model.dropout == 0.1
    torch.testing.assert_close(*found)
