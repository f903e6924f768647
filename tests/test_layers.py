"""The drop-in layers against DGL's own."""

import pickle

import pytest
import torch
from torch.testing import assert_close

from dgl_deepgcn import InputError, nn
from dgl_deepgcn.sampling import attach_degrees
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import make, path, random_graph, ring, weights

pytestmark = pytest.mark.filterwarnings("ignore:lambda_max is not provided")
ANY_DEGREE = {"allow_zero_in_degree": True}
LAYERS = [
    *[
        ("GraphConv", (5, 3), {"norm": norm, **ANY_DEGREE})
        for norm in ("both", "left", "right", "none")
    ],
    ("GraphConv", (5, 8), {"activation": torch.relu, "bias": False, **ANY_DEGREE}),
    ("GraphConv", (5, 5), {"weight": False, "activation": torch.tanh, **ANY_DEGREE}),
    ("GCN2Conv", (5, 2), {"alpha": 0.3, "activation": torch.nn.ReLU(), **ANY_DEGREE}),
    ("GCN2Conv", (5, 3), {"project_initial_features": False, "lambda_": 0.5, **ANY_DEGREE}),
    ("APPNPConv", (3, 0.2), {}),
    ("SGConv", (5, 3), {"k": 2, **ANY_DEGREE}),
    ("SGConv", (5, 7), {"k": 3, "norm": torch.tanh, **ANY_DEGREE}),
    *[("ChebConv", (5, 3, k), {}) for k in (1, 2, 4)],
]


def pair(name, args, options, **only_ours):
    theirs = getattr(dgl.nn, name)(*args, **options)
    ours = getattr(nn, name)(*args, **options, **only_ours)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def outcome(layer, graph, inputs, **options):
    out = layer(graph, *inputs, **options)
    return out, torch.autograd.grad(out.sin().sum(), [*inputs, *layer.parameters()])


@pytest.mark.parametrize(("name", "args", "options"), LAYERS)
def test_outputs_and_gradients_are_dgls(backend, awkward, name, args, options):
    graph, weight = awkward
    if not graph.num_edges():  # where DGL's output has no gradient
        graph = dgl.add_self_loop(graph)
    extra = {} if weight is None or name == "ChebConv" else {"edge_weight": weight.float() + 0.01}
    inputs = [
        torch.randn(graph.num_nodes(), 5, requires_grad=True)
        for _ in range(1 + (name == "GCN2Conv"))
    ]
    theirs, ours = (outcome(layer, graph, inputs, **extra) for layer in pair(name, args, options))
    assert_close(ours, theirs, atol=2e-3, rtol=1e-3)
    assert_close(ours[0], theirs[0], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("name", "args", "options"), LAYERS)
def test_gradcheck_and_no_side_effects(backend, name, args, options):
    graph, layer = random_graph(), getattr(nn, name)(*args, **options).double()
    inputs = [
        torch.randn(12, 5, dtype=torch.float64, requires_grad=True)
        for _ in range(1 + (name == "GCN2Conv"))
    ]
    assert torch.autograd.gradcheck(lambda *x: layer(graph, *x), inputs, fast_mode=True)
    assert not graph.ndata and not graph.edata
    assert name in repr(layer)
    with pytest.raises(InputError, match="11 rows, but the graph has 12"):
        layer(graph, *[x[:11] for x in inputs])
    with pytest.raises(InputError, match="finite"):
        layer(graph, *[x / 0 for x in inputs])


@pytest.mark.parametrize(
    ("star", "expected"), [(False, [1.8058, 3.1900, 3.3518]), (True, [1.8464, 3.2711, 3.4735])]
)
def test_gcn2_known_values(backend, star, expected):
    layer = nn.GCN2Conv(1, 1, 0.1, 0.5, project_initial_features=not star, bias=False)
    layer.load_state_dict(
        {"weight1": torch.tensor([[2.0]])} | ({"weight2": torch.tensor([[3.0]])} if star else {})
    )
    x = torch.tensor([[1.0], [2], [3]])
    assert layer(dgl.add_self_loop(path()), x, x).flatten().tolist() == pytest.approx(
        expected, abs=1e-4
    )


def test_gcn2_starts_from_the_papers_weights():
    weight = nn.GCN2Conv(64, 1).weight1.detach()
    assert weight.abs().max() <= 1 / 8
    assert weight.std() == pytest.approx(0.072, abs=0.003)


def test_a_zero_weight_is_a_missing_edge(backend):
    layer, x = nn.GCN2Conv(4, 1, **ANY_DEGREE), torch.randn(3, 4)
    with_zeros = layer(path(), x, x, torch.tensor([1.0, 2, 0, 0]))
    assert_close(with_zeros, layer(make([0, 1], [1, 0], 3), x, x, torch.tensor([1.0, 2])))


def test_graph_conv_takes_dgls_other_inputs(backend):
    theirs, ours = pair("GraphConv", (5, 3), {"weight": False, **ANY_DEGREE})
    weight, edge_weight = torch.randn(5, 3), torch.rand(3, 1)
    for sources, destinations in ((3, 2), (3, 6)):
        graph = dgl.heterograph(
            {("a", "to", "b"): ([0, 1, 2], [0, 1, 1])}, {"a": sources, "b": destinations}
        )
        feat = torch.randn(sources, 5), torch.randn(destinations, 9)
        assert_close(
            ours(graph, feat, weight, edge_weight), theirs(graph, feat, weight, edge_weight)
        )
    stacked = torch.randn(12, 2, 5)
    assert_close(ours(random_graph(), stacked, weight), theirs(random_graph(), stacked, weight))


def test_cheb_conv_takes_one_eigenvalue_a_graph():
    theirs, ours = pair("ChebConv", (5, 3, 3), {})
    graph, x = dgl.batch([ring(4), random_graph()]), torch.randn(16, 5)
    assert_close(ours(graph, x, [1.5, 1.8]), theirs(graph, x, [1.5, 1.8]), atol=1e-4, rtol=1e-4)


def test_appnp_edge_dropout_is_unbiased_and_off_in_evaluation():
    layer, graph, x = (
        nn.APPNPConv(2, 0.1, edge_drop=0.3),
        dgl.add_self_loop(ring(5)),
        torch.rand(5, 2),
    )
    draws = torch.stack([layer(graph, x) for _ in range(1500)])
    assert draws.std(0).min() > 0.05
    assert_close(draws.mean(0), layer.eval()(graph, x), atol=0.03, rtol=0)


@pytest.mark.parametrize("width", [5, 400])
def test_a_cached_sg_conv_still_reads_new_inputs(width):
    theirs, ours = pair("SGConv", (width, 2), {"k": 2})
    ours._cached = True
    graph, x = ring(5), torch.eye(5, width)
    for change in (lambda: None, lambda: None, lambda: x.mul_(2), lambda: graph.add_edges(0, 2)):
        change()
        assert_close(ours(graph, x), theirs(graph, x))
        assert_close(ours(graph, x), theirs(graph, x))
    assert_close(ours(graph, 3 * x), theirs(graph, 3 * x))


def test_zero_in_degree_is_refused_as_in_dgl():
    layer, graph = nn.GraphConv(2, 2), make([0], [1], 2)
    with pytest.raises(dgl.DGLError, match="add_self_loop"):
        layer(graph, torch.ones(2, 2))
    layer.set_allow_zero_in_degree(True)
    assert not layer(graph, torch.ones(2, 2))[0].any()


def block_of(graph, seeds, fanout=-1):
    inputs, _, blocks = dgl.dataloading.NeighborSampler([fanout]).sample_blocks(
        graph, torch.tensor(seeds)
    )
    return inputs, blocks[0]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "args", "options"), [case for case in LAYERS if case[0] in ("GraphConv", "GCN2Conv")]
)
def test_a_block_with_degrees_gives_the_whole_graphs_rows(backend, name, args, options, weighted):
    graph, x, layer = random_graph(), torch.randn(12, 5), getattr(nn, name)(*args, **options)
    weight, copies = weights(graph) if weighted else None, 1 + (name == "GCN2Conv")
    inputs, block = block_of(graph, [7, 2, 3])
    (block,) = attach_degrees(graph, [block], weight)
    part = layer(
        block, *[x[inputs]] * copies, edge_weight=weight[block.edata[dgl.EID]] if weighted else None
    )
    assert_close(part, layer(graph, *[x] * copies, edge_weight=weight)[[7, 2, 3]])


def test_a_sampled_block_is_unbiased():
    graph = dgl.add_self_loop(dgl.remove_self_loop(random_graph(12, 90)))
    layer, x = nn.GraphConv(1, 1, weight=False, **ANY_DEGREE), torch.rand(12, 1)
    draws = []
    for _ in range(400):
        inputs, block = block_of(graph, [0, 1], fanout=3)
        draws.append(layer(attach_degrees(graph, [block])[0], x[inputs]))
    a = oracles.matrix(graph)
    assert_close(
        torch.stack(draws).mean(0).double(),
        (a / a.sum(0).sqrt() / a.sum(1, True).sqrt() @ x.double())[:2],
        atol=0.03,
        rtol=0,
    )


def test_a_bare_block_works_only_where_no_degrees_are_needed():
    inputs, block = block_of(ring(9), [1, 4])
    x = torch.randn(len(inputs), 5)
    for norm in ("right", "none"):
        theirs, ours = pair("GraphConv", (5, 3), {"norm": norm})
        assert_close(ours(block, x), theirs(block, x))
    for call in (lambda: nn.GraphConv(5, 3)(block, x), lambda: nn.GCN2Conv(5, 1)(block, x, x)):
        with pytest.raises(InputError, match=r"attach_degrees\(graph, blocks\)"):
            call()
    for layer in (nn.APPNPConv(2, 0.1), nn.SGConv(5, 3), nn.ChebConv(5, 3, 2)):
        with pytest.raises(InputError, match="list of blocks"):
            layer(block, x)


@pytest.mark.parametrize("norm", ["both", "left", "right", "none"])
@pytest.mark.parametrize("weighted", [False, True])
def test_block_degrees_gives_dgls_output_on_any_block(backend, norm, weighted):
    theirs, ours = pair("GraphConv", (5, 3), {"norm": norm, **ANY_DEGREE}, block_degrees=True)
    graph = random_graph(12, 70)
    _, bare = block_of(graph, [7, 2, 3], fanout=3)
    apart = dgl.to_block(dgl.in_subgraph(graph, [7, 2]), include_dst_in_src=False)
    for block in (bare, attach_degrees(graph, [bare])[0], apart, graph):
        x = [torch.randn(block.num_src_nodes(), 5, requires_grad=True)]
        extra = {"edge_weight": torch.randn(block.num_edges())} if weighted else {}
        assert_close(outcome(ours, block, x, **extra), outcome(theirs, block, x, **extra))
    assert "block_degrees=True" in repr(ours)


@pytest.mark.parametrize(
    ("out_feats", "axes", "edge_axes"),
    [(3, (), (3,)), (8, (), (5,)), (3, (2,), (2, 1)), (8, (2,), (5,))],
)
def test_graph_conv_takes_a_vector_for_each_edge(awkward, out_feats, axes, edge_axes):
    graph = dgl.add_edges(awkward[0], 0, 0)
    theirs, ours = pair("GraphConv", (5, out_feats), ANY_DEGREE)
    x = torch.randn(graph.num_nodes(), *axes, 5, requires_grad=True)
    vectors = torch.randn(graph.num_edges(), *edge_axes, requires_grad=True)

    def results(layer):
        out = layer(graph, x, edge_weight=vectors)
        return out, torch.autograd.grad(out.sum(), [x, vectors, *layer.parameters()])

    assert_close(results(ours), results(theirs), atol=1e-4, rtol=1e-4)
    half = ours.bfloat16()(graph, x.bfloat16(), edge_weight=vectors)  # in torch, as on a GPU
    assert_close(half.float(), theirs(graph, x, edge_weight=vectors), atol=0.5, rtol=0.1)
    ours.float()
    for wrong in (torch.ones(graph.num_edges(), 7), vectors[1:], vectors / 0):
        with pytest.raises(InputError, match="edge_weight"):
            ours(graph, x, edge_weight=wrong)


@pytest.mark.parametrize("block_degrees", [False, True])
def test_edge_vectors_on_a_block(block_degrees):
    graph, x = random_graph().add_self_loop(), torch.randn(12, 5)
    theirs, ours = pair("GraphConv", (5, 5), {}, block_degrees=block_degrees)
    inputs, block = block_of(graph, [7, 2, 3])
    vectors = torch.randn(graph.num_edges(), 5)
    own = vectors[block.edata[dgl.EID]]
    if block_degrees:
        expected = theirs(block, x[inputs], edge_weight=own)
    else:
        expected = theirs(graph, x, edge_weight=vectors)[[7, 2, 3]]
    assert_close(ours(attach_degrees(graph, [block])[0], x[inputs], edge_weight=own), expected)


@pytest.mark.parametrize(("name", "args", "options"), [c for c in LAYERS if c[0] != "ChebConv"])
def test_features_may_have_more_axes(name, args, options):
    graph = random_graph()
    inputs = [torch.randn(12, 2, 5, requires_grad=True) for _ in range(1 + (name == "GCN2Conv"))]
    extra = {"edge_weight": weights(graph).float()}
    theirs, ours = (outcome(layer, graph, inputs, **extra) for layer in pair(name, args, options))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "args", "options"), LAYERS)
def test_a_graph_without_nodes(name, args, options):
    inputs = [torch.ones(0, 5)] * (1 + (name == "GCN2Conv"))
    theirs, ours = (layer(make([], [], 0), *inputs) for layer in pair(name, args, options))
    assert_close(ours, theirs)


def test_gcn2_takes_the_first_rows_of_longer_initial_features():
    theirs, ours = pair("GCN2Conv", (5, 2), {})
    x, x0 = torch.randn(7, 5), torch.randn(9, 5)
    assert_close(ours(ring(7), x, x0), theirs(ring(7), x, x0))


@pytest.mark.parametrize(("name", "args"), [("APPNPConv", (3,)), ("GCN2Conv", (5, 2))])
def test_alpha_can_be_learned(name, args):
    alpha = torch.nn.Parameter(torch.tensor(0.3))
    inputs = [torch.randn(7, 5, requires_grad=True) for _ in range(1 + (name == "GCN2Conv"))]
    theirs, ours = (outcome(layer, ring(7), inputs) for layer in pair(name, args, {"alpha": alpha}))
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("name", "args", "inner"),
    [("SGConv", (5, 3, 2, True), "fc"), *[("ChebConv", (5, 3, k), "linear") for k in (1, 4)]],
)
def test_a_hook_on_the_inner_linear_runs(name, args, inner):
    graph, x, outputs = ring(7), torch.randn(7, 5), []
    for layer in pair(name, args, {}):
        layer(graph, x)
        getattr(layer, inner).register_forward_pre_hook(lambda _, inputs: inputs[0].square())
        outputs.append(layer(graph, x))
    assert_close(*outputs)


@pytest.mark.parametrize(("name", "args", "options"), LAYERS)
def test_a_used_layer_can_be_pickled(name, args, options):
    layer, graph = getattr(nn, name)(*args, **options), ring(500)
    inputs = [torch.randn(500, 5)] * (1 + (name == "GCN2Conv"))
    layer._cached = True
    out, saved = layer(graph, *inputs), pickle.dumps(layer)
    assert_close(pickle.loads(saved)(graph, *inputs), out)
    assert len(saved) < inputs[0].nbytes
