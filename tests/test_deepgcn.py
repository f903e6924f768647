"""DeepGCN's reversible blocks and edge features. Its equations are tested with all models'."""

import copy

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, ops
from dgl_deepgcn.errors import DivergedError
from dgl_deepgcn.execution import Hops
from dgl_deepgcn.models import GCN, DeepGCN
from dgl_deepgcn.ops.exact import add_exactly, exact_sum
from dgl_deepgcn.sampling import DropEdge, NeighborSampler
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.device import DEVICE
from tests.graphs import random_graph, ring

GRAPH = random_graph(40, 200)


def deep(layers, width=8, **options):
    """Reversible, with branches that do not start at zero."""
    model = DeepGCN(5, width, 3, layers, **{"reversible": True, **options})
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    return model


def gradients(model, x, plainly=False, graph=GRAPH):
    torch.manual_seed(1)
    if plainly:
        logits = Hops(model, model.operators(model.whole_graph(graph, None, x.device))).run(x)
    else:
        logits = model(graph, x)
    return [logits, *torch.autograd.grad(logits.float().sin().sum(), list(model.parameters()))]


def assert_near(found, expected, share):
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() <= share * other.norm() + 1e-6


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"conv": "gatv2", "activation": "gelu"},
        {"norm": "batch", "feed_forward": False},
        {"drop_edge": DropEdge(0.3, layerwise=True)},
    ],
    ids=str,
)
def test_gradients_at_64_layers_are_the_plain_ones(backend, options):
    model, x = deep(64, **options).double(), torch.randn(40, 5).double()
    twin = copy.deepcopy(model)
    assert_close(gradients(model, x), gradients(twin, x, plainly=True), atol=1e-6, rtol=1e-6)
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("name", ["fused", "triton"])
def test_every_input_is_rebuilt_bit_for_bit(monkeypatch, name, half):
    device = DEVICE if name == "triton" else torch.device("cpu")
    model, seen, branch = deep(2 if name == "triton" else 150).to(device), [], DeepGCN.branch
    monkeypatch.setattr(
        DeepGCN, "branch", lambda *args: seen.append(args[3].clone()) or branch(*args)
    )
    with dg.use_backend(name), torch.autocast(device.type, torch.bfloat16, enabled=half):
        logits = model(GRAPH, torch.randn(40, 5, device=device))
    logits.sum().backward()
    assert len(seen) == 2 * model.num_hops and all(map(torch.equal, seen, reversed(seen)))


def test_float32_gradients_are_as_close_to_the_truth_as_plain_ones():
    model, x = deep(64, activation="gelu"), torch.randn(40, 5)
    exact = gradients(copy.deepcopy(model).double(), x.double(), plainly=True)
    assert_near(gradients(model, x), exact, 1e-3)


def test_a_sum_gives_each_term_back(backend):
    terms = torch.randn(200, 30, 7) * 10.0 ** torch.randint(-12, 3, (200, 30, 7))
    total, first = exact_sum(terms[0])
    sums = [first, *(add_exactly(total, term, 1, first) for term in terms[1:])]
    assert_close(sums[-1], terms.double().sum(0).float())
    for term, before in zip(terms.flip(0), sums[-2::-1], strict=False):
        assert torch.equal(add_exactly(total, term, -1, first), before)


def test_what_backward_holds_does_not_grow_with_depth():
    def held(layers):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.nbytes), lambda _: 0
        ):
            deep(layers)(GRAPH, torch.randn(40, 5))
        return sum(sizes)

    assert held(100) == held(2) > 0


@pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
def test_the_planner_knows():
    ids = torch.arange(20_000)
    data = dg.Dataset(ring(20_000), torch.randn(20_000, 5), ids % 3, train=ids[:50])
    options = {"regime": "full", "memory_gb": 0.05, "epochs": 1, "progress": False}
    assert dg.fit(deep(40, 16), data, **options).regime == "full"
    with pytest.raises(InputError, match="needs about"):
        dg.fit(deep(40, 16, reversible=False), data, **options)


def test_drift_is_an_error(monkeypatch):
    model, branch = deep(4), DeepGCN.branch
    monkeypatch.setattr(
        DeepGCN, "branch", lambda *args: ops.evaluated(branch(*args)) + torch.rand(1)
    )
    with pytest.raises(DivergedError, match="rebuilt input is off"):
        model(GRAPH, torch.randn(40, 5)).sum().backward()


def test_a_second_backward_and_a_change_of_mode():
    model, x = deep(4), torch.randn(40, 5)
    expected = gradients(model, x)[1:]
    torch.manual_seed(1)
    loss = model(GRAPH, x).sin().sum()
    model.eval()
    for _ in range(2):
        assert_close(
            torch.autograd.grad(loss, list(model.parameters()), retain_graph=True), expected
        )


def test_a_users_code_in_the_branches_runs_and_gets_its_gradient():
    model, x, scale = deep(3).double(), torch.randn(40, 5).double(), torch.ones(1).double()
    model.branches[2].register_forward_hook(lambda _, __, out: scale.requires_grad_() * out)
    assert_close(gradients(model, x), gradients(model, x, plainly=True))
    assert torch.autograd.grad(model(GRAPH, x).sum(), scale)[0] != 0


def test_an_odd_width_is_refused():
    with pytest.raises(InputError, match=r"splits its width in two, so 7 will not do\. Choose 8"):
        DeepGCN(5, 7, 3, reversible=True)


def with_edge_features(conv, **options):
    graph = dgl.to_simple(dgl.remove_self_loop(GRAPH))
    model = deep(2, conv=conv, edge_feats=2, **options).double().eval()
    return graph, model, torch.randn(40, 5).double(), torch.randn(graph.num_edges(), 2).double()


def test_messages_with_edge_features_follow_their_equation(backend):
    graph, model, x, edge_feat = with_edge_features("gcn", reversible=False)
    p, h = oracles.operator(graph), x @ model.input.weight + model.input.bias
    src, dst = graph.edges()
    for branch in model.branches:
        u, conv = oracles.normed(branch.norm, h), branch.conv
        sent = (u[src] + edge_feat @ branch.edge_input.weight + branch.edge_input.bias).relu()
        total = (p.diag()[:, None] * u).index_add(0, dst, p[dst, src, None] * sent)
        h = h + (total @ conv.weight + u @ conv.self_weight + conv.bias).relu() @ branch.weight
    expected = oracles.normed(model.norm, h) @ model.output.weight + model.output.bias
    assert_close(model(graph, x, edge_feat=edge_feat), expected)


@pytest.mark.parametrize("conv", ["gcn", "sage", "gat", "gin"])
@pytest.mark.parametrize("reversible", [False, True])
def test_edge_features_follow_their_edges(conv, reversible):
    graph, model, x, edge_feat = with_edge_features(conv, reversible=reversible, dropout=0)
    logits, order = model(graph, x, edge_feat=edge_feat), torch.randperm(graph.num_edges())
    assert not torch.allclose(model(graph, x, edge_feat=edge_feat[order]), logits)
    shuffled = dgl.edge_subgraph(graph, order, relabel_nodes=False)
    assert_close(model(shuffled, x, edge_feat=edge_feat[order]), logits)
    assert_close(model.inference(graph, x, 7, edge_feat=edge_feat), logits)
    assert_close(model.bind(graph, x, rows=[5, 2], edge_feat=edge_feat)(), logits[[5, 2]])
    assert_close(dg.portable(model)(*graph.edges(), x, None, edge_feat), logits)
    sources, _, blocks = NeighborSampler([-1] * model.num_hops).sample(graph, torch.tensor([5, 2]))
    each = [edge_feat[block.edata[dgl.EID]] for block in blocks]
    assert_close(model(blocks, x[sources], edge_feat=each), logits[[5, 2]])
    assert torch.autograd.gradcheck(
        lambda feat: model(graph, x, edge_feat=feat), edge_feat.requires_grad_(), fast_mode=True
    )


def test_dropped_edges_take_their_features_along(seeds):
    graph, model, x, edge_feat = with_edge_features("sage", dropout=0, drop_edge=0.5)
    logits = model.train()(graph, x, edge_feat=edge_feat)
    with seeds.repeated():
        kept = DropEdge(0.5)(graph)
    assert_close(model.eval()(kept, x, edge_feat=edge_feat[kept.edata[dgl.EID]]), logits)


@pytest.mark.parametrize("conv", ["gcn", "gin"])
@pytest.mark.parametrize(("kinds", "count"), [(1, 1), (5, 3), (64, 1), (65, 1)])
def test_edges_that_share_their_features_train_as_any_others(conv, kinds, count, threads):
    threads(count)
    graph = dgl.rand_graph(300, 4000)
    model = DeepGCN(5, 70, 3, 2, conv, feed_forward=False, edge_feats=3, dropout=0).double()
    x, rows = torch.randn(300, 5).double(), torch.randn(kinds, 3).double()
    rows[-1, :2] = rows[0, :2]
    edge_feat = rows[torch.randint(kinds, (4000,))]
    found = model.whole_graph(graph, None, edge_feat=edge_feat).edge_kinds
    assert found is None if kinds > 64 else len(found.rows) == kinds

    def logits_and_gradients():
        logits = model(graph, x, edge_feat=edge_feat)
        return logits, torch.autograd.grad(logits.square().sum(), list(model.parameters()))

    with dg.use_backend("update_all"):
        expected = logits_and_gradients()
    assert_close(logits_and_gradients(), expected)


@pytest.mark.parametrize("normalization", ["sum", "mean", "symmetric"])
@pytest.mark.parametrize("conv", ["gcn", "gat", "gatv2", "gin"])
def test_no_diagonal_acts_as_one_of_zeros(conv, normalization):
    graph, model, x, edge_feat = with_edge_features(conv, normalization=normalization)
    twin = deep(2, conv=conv, edge_feats=2, normalization=normalization, self_loops="add")
    twin.double().eval().load_state_dict(model.state_dict())
    assert_close(model(graph, x, edge_feat=edge_feat), twin(graph, x, edge_feat=edge_feat))


def test_edge_features_are_never_ignored_or_missed():
    graph, model, x, edge_feat = with_edge_features("gcn")
    with pytest.raises(InputError, match="have 0 features, but DeepGCN reads 2"):
        model(graph, x)
    with pytest.raises(InputError, match="have 2 features, but GCN reads 0"):
        GCN(5, 4, 3).double()(graph, x, edge_feat=edge_feat)
    edge_feat[3, 1] = torch.nan
    with pytest.raises(InputError, match="edge 3, column 1 is nan"):
        model(graph, x, edge_feat=edge_feat)


@pytest.mark.parametrize(("width", "reversible"), [(1, False), (2, True)])
def test_a_norm_that_would_erase_the_features_is_refused(width, reversible):
    with pytest.raises(dg.InputError, match="LayerNorm over one column"):
        dg.models.DeepGCN(8, width, 3, reversible=reversible)
