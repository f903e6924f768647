"""SAGEConv, GATConv, GATv2Conv, GINConv and GINEConv against DGL's own."""

import copy
import pickle

import pytest
import torch
from torch.nn import Linear, Sequential, Tanh
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, nn
from dgl_deepgcn.third_party import dgl
from tests.device import DEVICE
from tests.graphs import GRAPHS, make, random_graph

ANY = {"allow_zero_in_degree": True}
LAYERS = {
    "mean": lambda nn: nn.SAGEConv(5, 3, "mean", activation=torch.relu),
    "mean, wider": lambda nn: nn.SAGEConv(5, 7, "mean", bias=False, norm=torch.nn.LayerNorm(7)),
    "gcn": lambda nn: nn.SAGEConv(5, 3, "gcn", activation=torch.tanh),
    "gcn, wider": lambda nn: nn.SAGEConv(5, 7, "gcn", bias=False),
    "pool": lambda nn: nn.SAGEConv(5, 3, "pool"),
    "GAT": lambda nn: nn.GATConv(5, 3, 2, **ANY),
    "GAT, residual": lambda nn: nn.GATConv(5, 3, 3, residual=True, activation=torch.relu, **ANY),
    "GAT, identity": lambda nn: nn.GATConv(5, 1, 5, 0, 0, 0.7, True, Tanh(), bias=False, **ANY),
    "GATv2": lambda nn: nn.GATv2Conv(5, 3, 2, residual=True, **ANY),
    "GATv2, shared": lambda nn: nn.GATv2Conv(5, 5, 1, residual=True, share_weights=True, **ANY),
    "GIN": lambda nn: nn.GINConv(Linear(5, 3), init_eps=0.3, activation=torch.relu),
    "GIN, mean": lambda nn: nn.GINConv(Sequential(Linear(5, 3), Tanh()), "mean", learn_eps=True),
    "GIN, max": lambda nn: nn.GINConv(None, "max", 0.5, learn_eps=True),
    "GINE": lambda nn: nn.GINEConv(Linear(5, 3), 0.2, learn_eps=True),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def twins(build):
    """DGL's layer and ours. The same seed gives them the same weights."""
    layers = []
    for home in (dgl.nn, nn):
        torch.manual_seed(0)
        layers.append(build(home).double())
        for parameter in layers[-1].parameters():
            parameter.data += torch.randn_like(parameter) / 4
    assert_close(*(layer.state_dict() for layer in layers))
    return layers


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def extras(name, graph, weight=None):
    """The arguments after the features."""
    if name == "GINE":
        return [leaf(graph.num_edges(), 5)]
    if weight is None or name.startswith("GATv2"):
        return []
    return [(weight - 0.4).requires_grad_()]


def outcome(layer, graph, feat, more=(), **options):
    outs = layer(graph, feat, *more, **options)
    outs = outs if isinstance(outs, tuple) else (outs,)
    leaves = [*(feat if isinstance(feat, tuple) else [feat]), *more, *layer.parameters()]
    loss = sum(out.sin().sum() for out in outs)
    return outs, torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


def assert_alike(layers, *arguments, **options):
    theirs, ours = (outcome(layer, *arguments, **options) for layer in layers)
    assert_close(ours, theirs)


@pytest.mark.filterwarnings("ignore:The input graph for the user-defined edge function")
@each_layer
def test_values_and_gradients_are_dgls(backend, awkward, name):
    graph, weight = awkward
    if not graph.num_edges() and name in ("pool", "GIN, max"):  # DGL gives node 0 a false gradient
        (theirs, ours), x = twins(LAYERS[name]), leaf(graph.num_nodes(), 5)
        assert_close(ours(graph, x), theirs(graph, x))
        assert torch.autograd.gradcheck(lambda x: ours(graph, x), x)
        return
    assert_alike(
        twins(LAYERS[name]), graph, leaf(graph.num_nodes(), 5), extras(name, graph, weight)
    )
    assert not graph.ndata and not graph.edata


@each_layer
@pytest.mark.parametrize("graph_name", ["hub", "weighted"])
def test_the_gpus_kernels_give_them_too(name, graph_name):
    (graph, weight), (theirs, ours) = GRAPHS[graph_name](), twins(LAYERS[name])
    inputs = [leaf(graph.num_nodes(), 5), *extras(name, graph, weight)]
    moved = [tensor.detach().to(DEVICE, torch.float32).requires_grad_() for tensor in inputs]
    with dg.use_backend("triton"):
        found = outcome(ours.to(DEVICE, torch.float32), graph, moved[0], moved[1:])
    expected = outcome(theirs, graph, inputs[0], inputs[1:])
    assert_close(found, expected, atol=2e-3, rtol=1e-3, check_dtype=False, check_device=False)


@each_layer
@pytest.mark.parametrize("as_pair", [False, True])
def test_blocks(name, as_pair):
    block = dgl.to_block(dgl.in_subgraph(random_graph(20, 60), [3, 1, 8, 4]), [3, 1, 8, 4])
    x = leaf(block.num_src_nodes(), 5)
    more = extras(name, block, torch.rand(block.num_edges()).double())
    assert_alike(twins(LAYERS[name]), block, (x, leaf(4, 5)) if as_pair else x, more)


@each_layer
@pytest.mark.parametrize("sizes", [(4, 9), (9, 4)])
def test_bipartite_pairs(name, sizes):
    graph = dgl.rand_bipartite("user", "buys", "item", *sizes, 20)
    pair = leaf(sizes[0], 5), leaf(sizes[1], 5)
    assert_alike(twins(LAYERS[name]), graph, pair, extras(name, graph))


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.SAGEConv((5, 2), 3, "pool"),
        lambda nn: nn.GATConv((5, 2), 3, 2, residual=True, **ANY),
        lambda nn: nn.GATv2Conv((5, 2), 3, 2, **ANY),
    ],
)
def test_two_input_widths(build):
    graph = dgl.rand_bipartite("user", "buys", "item", 6, 7, 20)
    assert_alike(twins(build), graph, (leaf(6, 5), leaf(7, 2)))


@pytest.mark.parametrize("name", ["GAT", "GATv2"])
def test_the_attention_comes_in_the_graphs_order_with_gradients(backend, name):
    graph, weight = GRAPHS["weighted"]()
    more = extras(name, graph, weight)
    assert_alike(twins(LAYERS[name]), graph, leaf(12, 5), more, get_attention=True)


@each_layer
def test_gradcheck(backend, name):
    (graph, weight), layer = GRAPHS["weighted"](), twins(LAYERS[name])[1]
    inputs = leaf(12, 5), *extras(name, graph, weight + 1)
    assert torch.autograd.gradcheck(lambda *given: layer(graph, *given), inputs, fast_mode=True)


@pytest.mark.parametrize("name", ["mean", "pool", "GAT, residual", "GIN", "GIN, max"])
def test_more_axes(name):
    assert_alike(twins(LAYERS[name]), random_graph(), leaf(12, 2, 5))


def test_what_the_kernels_do_not_take_is_dgls_own():
    graph, x = random_graph(), leaf(12, 5)
    assert_alike(twins(lambda nn: nn.SAGEConv(5, 3, "lstm")), graph, x)
    assert_alike(twins(LAYERS["GIN"]), graph, x, [leaf(40, 5)])
    assert_alike(twins(LAYERS["GINE"]), graph, x, [leaf(40, 1)])


@pytest.mark.parametrize(
    ("name", "part"),
    [("mean", "fc_neigh"), ("GAT", "fc"), ("GAT", "attn_drop"), ("GIN", "apply_func")],
)
def test_a_hook_on_a_part_runs(name, part):
    layers = twins(LAYERS[name])
    for layer in layers:
        getattr(layer, part).register_forward_hook(lambda _, __, out: 3 * out)
    assert_alike(layers, random_graph(), leaf(12, 5))


@pytest.mark.parametrize(
    ("name", "part", "build"),
    [
        ("mean", "fc_neigh", lambda: Linear(5, 3)),  # with a bias, which DGL's has not
        ("gcn, wider", "fc_neigh", lambda: Linear(5, 7)),
        ("pool", "fc_pool", dgl.nn.pytorch.utils.Identity),
        ("GAT", "feat_drop", dgl.nn.pytorch.utils.Identity),
        ("GAT", "leaky_relu", dgl.nn.pytorch.utils.Identity),
        ("GAT, identity", "res_fc", torch.nn.LeakyReLU),
        ("GAT, identity", "res_fc", lambda: Linear(5, 5)),
        ("GATv2", "attn_drop", torch.nn.LeakyReLU),
    ],
)
def test_a_replaced_part_runs(name, part, build):
    def changed(home):
        layer = LAYERS[name](home)
        setattr(layer, part, build())
        return layer

    assert_alike(twins(changed), random_graph(), leaf(12, 5))


def test_appnps_edge_dropout_is_called_if_it_is_hooked():
    graph, x, outs = random_graph().add_self_loop(), torch.randn(12, 5), []
    for home in (dgl.nn, nn):
        layer = home.APPNPConv(2, 0.1)
        layer.edge_drop.register_forward_hook(lambda _, __, out: out.tanh())
        outs.append(layer(graph, x))
    assert_close(*outs)


def test_a_pair_on_one_node_type_is_read_as_on_two():
    """DGL's "gcn" lets the destinations' features overwrite the sources' there."""
    (theirs, ours), graph, pair = twins(LAYERS["gcn"]), random_graph(), (leaf(12, 5), leaf(12, 5))
    bipartite = dgl.heterograph({("a", "to", "b"): graph.edges()}, {"a": 12, "b": 12})
    assert_close(ours(graph, pair), theirs(bipartite, pair))


def test_the_first_of_equal_maxima_gets_the_gradient(backend):
    x = torch.ones(4, 1, requires_grad=True)
    nn.GINConv(None, "max", -1.0)(make([2, 3, 1], [0, 0, 0], 4), x).sum().backward()
    assert x.grad.flatten().tolist() == [0, 0, 1, 0]


def test_an_overridden_message_runs():
    def build(home):
        class Product(home.GINEConv):
            def message(self, edges):
                return {"m": edges.src["hn"] * edges.data["he"]}

        return Product()

    assert_alike(twins(build), random_graph(), leaf(12, 5), [leaf(40, 5)])


def test_sages_dropout_draws_as_dgls_does():
    x, outs = leaf(12, 5), []
    for layer in twins(lambda nn: nn.SAGEConv(5, 3, "mean", feat_drop=0.5)):
        torch.manual_seed(1)
        outs.append(layer(random_graph(), x))
    assert_close(*outs)


@pytest.mark.parametrize("kind", [nn.GATConv, nn.GATv2Conv])
def test_dropped_attention_has_its_rate_and_is_what_the_sum_uses(kind):
    graph, layer = make(range(1, 2001), [0] * 2000, 2001), kind(1, 1, 4, attn_drop=0.3, **ANY)
    x = torch.ones(2001, 1)
    out, attention = layer(graph, x, get_attention=True)
    assert (attention == 0).float().mean().item() == pytest.approx(0.3, abs=0.02)
    assert_close(out[0], attention.sum(0) * layer.eval()(graph, x)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "GINE"])
def test_sparse_features_and_copies(name):
    layer, x = twins(LAYERS[name])[1], leaf(12, 5).detach().relu()
    expected = layer(random_graph(), x)
    assert_close(copy.deepcopy(layer)(random_graph(), x.to_sparse_csr()), expected)
    assert_close(pickle.loads(pickle.dumps(layer))(random_graph(), x), expected)


@each_layer
def test_mistakes_are_named(name):
    graph, layer = random_graph(), twins(LAYERS[name])[1]
    with pytest.raises(InputError, match="11 rows, but the graph has 12"):
        layer(graph, leaf(11, 5), *extras(name, graph))
    with pytest.raises(InputError, match="finite"):
        layer(graph, leaf(12, 5) / 0, *extras(name, graph))


@pytest.mark.parametrize("kind", [nn.GATConv, nn.GATv2Conv])
def test_zero_in_degree_is_refused_as_in_dgl(kind):
    graph, x = make([0], [1], 2), torch.ones(2, 3)
    with pytest.raises(dgl.DGLError, match="add_self_loop"):
        kind(3, 2, 2)(graph, x)
    assert kind(3, 2, 2)(dgl.add_self_loop(graph), x).shape == (2, 2, 2)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="needs today's torch.export")
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_an_export_fixes_no_size_on_the_layers_rarer_paths():
    class Rare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            alpha = torch.nn.Parameter(torch.tensor(0.2))
            self.gine, self.appnp = nn.GINEConv(), nn.APPNPConv(2, alpha)
            self.fused, self.unfused = nn.GCN2Conv(5, 1), nn.GCN2Conv(5, 2, alpha)

        def forward(self, graph, feat, edge_weight, edge_feat):
            h = self.appnp(graph, self.gine(graph, feat, edge_feat), edge_weight)
            return self.unfused(graph, self.fused(graph, h, feat), feat, edge_weight)

    def inputs_of(graph):
        nodes, edges = graph.num_nodes(), graph.num_edges()
        return *graph.edges(), torch.randn(nodes, 5), torch.rand(edges), torch.randn(edges, 5)

    model, free = Rare(), ({0: torch.export.Dim.DYNAMIC},) * 5
    small, large = random_graph().add_self_loop(), random_graph(50, 90).add_self_loop()
    program = torch.export.export(dg.portable(model), inputs_of(small), dynamic_shapes=free)
    inputs = inputs_of(large)
    assert_close(program.module()(*inputs), model(large, *inputs[2:]), atol=1e-5, rtol=1e-4)


def test_every_other_name_is_dgls():
    from dgl_deepgcn.nn import HeteroGraphConv

    assert HeteroGraphConv is dgl.nn.HeteroGraphConv and nn.functional is dgl.nn.functional
    assert not hasattr(nn, "NoSuchConv")
