import copy

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, models
from dgl_deepgcn.config import ModelOptions
from dgl_deepgcn.models.registry import MODELS
from dgl_deepgcn.sampling import DropEdge, attach_degrees
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import communities, path, random_graph, ring, weights
from tests.model_cases import BY_HOPS, CASES, build, each, features, with_gradients


def test_every_model_has_a_case():
    assert {case["model"] for case in CASES} == set(MODELS)


@each(CASES)
def test_values_and_gradients_match_the_papers_equation(backend, awkward, options):
    (graph, weight), model = awkward, build(options)
    x = features(graph)
    expected = with_gradients(model, x, oracles.logits(model, options, graph, x, weight))
    assert_close(with_gradients(model, x, model(graph, x, weight)), expected)


@each(CASES)
def test_gradcheck_through_dropout_and_dropped_edges(backend, options):
    graph, model = random_graph(), build(options, drop_edge=0.3, drop_edge_layerwise=True).train()

    def forward(x):
        torch.manual_seed(0)
        return model(graph, x)

    assert torch.autograd.gradcheck(forward, features(graph), fast_mode=True)


@each(CASES)
@pytest.mark.parametrize("mode", [{}, {"drop_edge_symmetric": True}, {"drop_edge_layerwise": True}])
def test_back_ends_agree_in_training_on_sparse_features(options, mode):
    graph, width = random_graph(40, 200), 5 if options["model"] == "label-propagation" else 320
    x = features(graph, width).detach() * (torch.rand(40, width) < 0.1)
    model, results = build(options, width, drop_edge=0.3, **mode).train(), []
    for name in ("fused", "update_all"):
        with dg.use_backend(name):
            torch.manual_seed(0)
            results.append(with_gradients(model, x, model(graph, x)))
    assert_close(*results)


@each(CASES)
def test_bind_is_forward(options):
    graph, model = random_graph(), build(options)
    x = features(graph).detach()
    assert_close(model.bind(graph, x, weights(graph))(), model(graph, x, weights(graph)))


def test_the_authors_star_formula_has_its_known_values(backend):
    model = models.GCNII(1, 1, 1, 1, variant="star-authors").eval()
    values = {"input.weight": 1, "convs.0.weight1": 2, "convs.0.weight2": 3, "output.weight": 1}
    for name, tensor in model.state_dict().items():
        tensor.fill_(values.get(name, 0))
    logits = model(path(), torch.tensor([[1.0], [2], [3]]))
    assert logits.flatten().tolist() == pytest.approx([3.0479, 5.6471, 6.9456], abs=1e-4)


@pytest.mark.parametrize("residual", ["none", "ppi", "arxiv"])
def test_gcnii_drops_where_the_paper_does(residual, seeds):
    graph, model = (
        random_graph(),
        build({"model": "gcnii", "layers": 2, "residual": residual}).train(),
    )
    x, p, eye = features(graph), oracles.operator(graph), torch.eye(6, dtype=torch.float64)
    logits = model(graph, x)
    with seeds.repeated() as drawn:
        assert len(set(drawn)) == 4
        h = h0 = (dg.ops.dropout(x, 0.6) @ model.input.weight + model.input.bias).relu()
        for layer in model.convs:
            d = dg.ops.dropout(h, 0.6)
            out = (0.9 * p @ d + 0.1 * h0) @ ((1 - layer.beta) * eye + layer.beta * layer.weight1)
            h = (out + d * (residual == "ppi")).relu() + h * (residual == "arxiv")
        assert_close(logits, dg.ops.dropout(h, 0.6) @ model.output.weight + model.output.bias)


def test_published_parameter_counts():
    arxiv = models.GCNII(128, 256, 40, 16, variant="star-arxiv", residual="arxiv", norm="batch")
    counts = [
        sum(p.numel() for p in model.parameters())
        for model in (models.GCNII(1433, 64, 7, 64), arxiv)
    ]
    assert counts == [354_375, 2_148_648]
    assert len(models.IncepGCN(2, 2, 2, 64).convs) == 1 + 1953


def test_parameter_groups():
    def sizes(model, *decays):
        return [
            (group["weight_decay"], len(group["params"]))
            for group in model.parameter_groups(*decays)
        ]

    assert sizes(models.GCNII(4, 4, 2, 8), 5e-4, 0.01) == [(5e-4, 4), (0.01, 8)]
    assert sizes(models.GCNII(4, 4, 2, 8), 5e-4) == [(5e-4, 12)]
    assert sizes(models.GCN(4, 4, 2, 3), 5e-4, 0.0) == [(5e-4, 1), (0.0, 2)]


@pytest.mark.parametrize("kind", [models.GCNII, models.GCN, models.GraphSAGE])
def test_backward_keeps_about_one_activation_a_layer(kind):
    saved, nodes = {}, 2000

    def note(tensor):
        saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        logits = kind(8, 64, 2, 64)(ring(nodes), torch.randn(nodes, 8))
    assert logits.requires_grad
    assert 1 < sum(saved.values()) / (64 * nodes * 64 * 4) < 1.15


def test_two_passes_on_two_graphs_before_one_backward(backend):
    options = {"model": "gcnii", "layers": 3}
    model, graphs = build(options), [random_graph(seed=1), random_graph(seed=2)]
    x = features(graphs[0], 10)
    before = x.detach().clone()
    found = with_gradients(model, x, sum(model(graph, x[:, ::2]) for graph in graphs))
    assert_close(
        found,
        with_gradients(model, x, sum(oracles.logits(model, options, g, x[:, ::2]) for g in graphs)),
    )
    assert torch.equal(x, before) and not graphs[0].ndata and graphs[0].num_edges() == 40


def test_training_after_inference_mode_and_copying(backend):
    graph, model = random_graph(), build({"model": "gcnii", "layers": 2})
    x = features(graph)
    with torch.inference_mode():
        first = model(graph, x)
    assert_close(with_gradients(twin := copy.deepcopy(model), x, twin(graph, x))[0], first.clone())


def test_sparse_features_changed_unseen_are_read_again():
    graph, model, x = ring(6), models.GCN(400, 4, 2).eval(), torch.eye(6, 400)
    first = model(graph, x)
    x.numpy()[:] *= 2
    assert_close(model(graph, x), 2 * first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.JKNet(4, 4, 2, 2), "3 or more"),
        (lambda: models.IncepGCN(4, 4, 2, 2), "3 or more"),
        (lambda: models.GCN(4, 4, 2, 0), "1 or more"),
        (lambda: models.GCN(4, 0, 2), "hidden width"),
        (lambda: models.ResGCN(4, 4, 2, 7, block_size=2), "4, 6, 8"),
        (lambda: models.GCNII(4, 4, 2, residual="lazy"), "none, ppi, arxiv"),
        (lambda: models.GCNII(4, 4, 2, dropout=1.5), "from 0 to 1"),
        (lambda: models.GCNII(4, 4, 2, normalisation="mean"), "Did you mean 'normalization'"),
        (lambda: models.GCN(4, 4, 2, alpha=0.1), "Choose from: .*self_weight"),
        (lambda: models.PPNP(4, 4, 2, normalization="symmetric-plus-identity"), "no limit"),
        (
            lambda: models.build_model(ModelOptions(model="sgc", hidden=8), 4, 2),
            "no option hidden. It has: layers",
        ),
        (
            lambda: models.build_model(ModelOptions(model="ppnp", layers=8), 4, 2),
            "no option layers",
        ),
        (lambda: models.GCN(4, 4, 2)(path(), torch.ones(2, 4)), "2 rows, but the graph has 3"),
        (lambda: models.GCN(4, 4, 2)(path(), torch.ones(3, 5)), "in_feats is 4"),
        (lambda: models.GCN(4, 4, 2)(path(), torch.ones(3, 4).long()), r"feat.float\(\)"),
        (lambda: models.GCN(4, 4, 2)(path(), torch.ones(3, 4).double()), r"model.double\(\)"),
        (lambda: models.GCN(4, 4, 2)([dgl.to_block(path())], torch.ones(3, 4)), "2 hops but got 1"),
        (
            lambda: models.GCN(4, 4, 2, 1)([dgl.to_block(path())], torch.ones(3, 4)),
            "attach_degrees",
        ),
        (
            lambda: models.GCN(4, 4, 2, 1, drop_edge=DropEdge())(
                [dgl.to_block(path())], torch.ones(3, 4)
            ),
            "whole graph",
        ),
        (
            lambda: models.PPNP(4, 4, 2)(
                attach_degrees(path(), [dgl.to_block(path())]), torch.ones(3, 4)
            ),
            "not blocks",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


HAVE_HIDDEN = [case for case in CASES if case["model"] not in ("sgc", "label-propagation")]


@each(HAVE_HIDDEN)
@pytest.mark.parametrize("name", ["tanh", "gelu"])
def test_another_activation_takes_the_place_of_every_relu(monkeypatch, options, name):
    model, graph = build(options, activation=name), random_graph()
    for usual in ("relu", "elu"):
        monkeypatch.setattr(oracles, usual, getattr(torch.nn.functional, name))
    x = features(graph)
    assert_close(model(graph, x), oracles.logits(model, options, graph, x))


def test_an_activation_may_be_any_function_or_module():
    data, shared = communities(), torch.nn.PReLU()
    dg.fit(models.GCN(12, 8, 3, 4, activation=shared), data, epochs=9, progress=False)
    assert shared.weight.item() != 0.25
    model = models.GCNII(12, 8, 3, 5, activation=torch.tanh).eval()
    for _ in range(6):  # enough for a recording
        before = model(data.graph, data.feat)
    model.activation = torch.sin
    assert not torch.allclose(model(data.graph, data.feat), before)
    with pytest.raises(InputError, match="Did you mean 'gelu'"):
        models.GCN(12, 8, 3, activation="GELU")


@each([case for case in BY_HOPS if "dense_output" not in case])  # which draws a layer twice
def test_reset_parameters_draws_as_the_constructor_does(options):
    hidden = {} if options["model"] == "sgc" else {"hidden": 6}
    new = models.build_model(ModelOptions(**options, **hidden), 5, 5).state_dict()
    model = build(options).float()
    torch.manual_seed(0)
    model.reset_parameters()
    assert_close(model.state_dict(), new)


@each(BY_HOPS)
def test_hidden_vectors_have_gradients(options):
    model, graph = build(options), random_graph()
    x = features(graph)
    hidden = model(graph, x, embed=True)
    assert_close(hidden, model.embed(graph, x))
    assert len(hidden) == 12 and torch.autograd.grad(hidden.sin().sum(), x)[0].any()


@each(list({case["model"]: case for case in BY_HOPS if case["model"] != "mlp"}.values()))
def test_gnnexplainer_finds_what_it_finds_on_the_papers_equation(options):
    model, graph, x = build(options), random_graph(), torch.randn(12, 5, dtype=torch.float64)

    class Dense(torch.nn.Module):
        def forward(self, graph, feat, eweight=None):
            return oracles.logits(model, options, graph, feat, eweight)

    masks = []
    for explained in (model, Dense()):
        torch.manual_seed(0)
        explainer = dgl.nn.GNNExplainer(explained, num_hops=2, num_epochs=4, log=False)
        masks.append(explainer.explain_node(3, graph, x)[2:])
    assert_close(*masks, atol=1e-4, rtol=0)
