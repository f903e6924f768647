"""Our models, written again with DGL's or PyG's layers at their fastest, with the same weights."""

import torch
import torch.nn.functional as F
from torch import nn

from dgl_deepgcn.third_party import dgl


def loaded(layer, **tensors):
    """`layer` with our weights. Names use __ for a dot."""
    layer.load_state_dict(
        {name.replace("__", "."): value for name, value in tensors.items() if value is not None}
    )
    return layer


def linear(ours):
    return loaded(nn.Linear(*ours.weight.shape), weight=ours.weight.T, bias=ours.bias)


class SparseInput(nn.Module):
    """A first layer on a bag of words: the product with the weights, then the library's hop."""

    def __init__(self, library, ours):
        super().__init__()
        self.library, self.bias = library, ours.bias
        self.weight, self.self_weight = ours.weight, getattr(ours, "self_weight", None)

    def forward(self, x, graph=None):
        h = torch.sparse.mm(x, self.weight)
        h = h if graph is None else self.library.hop(graph, h, mean=self.self_weight is not None)
        h = h if self.self_weight is None else h + torch.sparse.mm(x, self.self_weight)
        return h if self.bias is None else h + self.bias


def dropout(x, p, training):
    if x.layout == torch.strided:
        return F.dropout(x, p, training)
    return torch.sparse_csr_tensor(
        x.crow_indices(), x.col_indices(), F.dropout(x.values(), p, training), x.shape
    )


class Dgl:
    """Layers are called as layer(graph, ...)."""

    def __init__(self, graph, device="cpu"):
        self.raw = dgl.remove_self_loop(graph).to(device)
        self.looped = dgl.add_self_loop(self.raw)
        self.raw.create_formats_()
        self.looped.create_formats_()
        self._normalizing = dgl.nn.GraphConv(
            1, 1, weight=False, bias=False, allow_zero_in_degree=True
        )

    def dropped(self, p):
        return dgl.add_self_loop(dgl.DropEdge(p)(self.raw))

    def hop(self, graph, h, mean):
        return dgl.ops.copy_u_mean(graph, h) if mean else self._normalizing(graph, h)

    def call(self, layer, graph, *inputs):
        if isinstance(layer, dgl.nn.ChebConv):
            return layer(graph, *inputs, [2.0])
        return layer(graph, *inputs)

    def conv(self, ours):
        layer = dgl.nn.GraphConv(
            *ours.weight.shape, bias=ours.bias is not None, allow_zero_in_degree=True
        )
        return loaded(layer, weight=ours.weight, bias=ours.bias)

    def sage(self, ours):
        weights = {
            "fc_neigh__weight": ours.weight.T,
            "fc_self__weight": ours.self_weight.T,
            "fc_self__bias": ours.bias,
        }
        return loaded(dgl.nn.SAGEConv(*ours.weight.shape, "mean"), **weights)

    def gcn2(self, ours):
        shared = ours.weight2 is None
        layer = dgl.nn.GCN2Conv(len(ours.weight1), 1, ours.alpha, 1, shared, True, bias=False)
        layer.beta = ours.beta
        return loaded(layer, weight1=ours.weight1, weight2=ours.weight2)

    def cheb(self, ours):
        layer = dgl.nn.ChebConv(*ours.weights[0].shape, len(ours.weights), activation=None)
        return loaded(layer, linear__weight=torch.cat(list(ours.weights)).T, linear__bias=ours.bias)

    def sg(self, ours, hops):
        layer = dgl.nn.SGConv(*ours.weight.shape, hops, cached=True, allow_zero_in_degree=True)
        return loaded(layer, fc__weight=ours.weight.T, fc__bias=ours.bias)

    def appnp(self, hops, alpha):
        return dgl.nn.APPNPConv(hops, alpha)


class Pyg:
    """Layers are called as layer(..., matrix), with a CSR matrix normalised ahead of time."""

    def __init__(self, graph, device="cpu"):
        import torch_geometric

        self.pyg, self.nodes = torch_geometric, graph.num_nodes()
        self.edges = torch.stack(dgl.remove_self_loop(graph).edges()).to(device)
        self.raw, self.looped = self.csr(self.edges, None), self.normalized(self.edges)

    def csr(self, edges, weight):
        return self.pyg.utils.to_torch_csr_tensor(edges.flip(0), weight, self.nodes)

    def normalized(self, edges):
        return self.csr(*self.pyg.nn.conv.gcn_conv.gcn_norm(edges, num_nodes=self.nodes))

    def dropped(self, p):
        return self.normalized(self.pyg.utils.dropout_edge(self.edges, p)[0])

    def hop(self, graph, h, mean):
        return self.pyg.utils.spmm(graph, h, "mean" if mean else "sum")

    def call(self, layer, graph, *inputs):
        return layer(*inputs, self.edges if isinstance(layer, self.pyg.nn.ChebConv) else graph)

    def conv(self, ours):
        layer = self.pyg.nn.GCNConv(*ours.weight.shape, normalize=False, bias=ours.bias is not None)
        return loaded(layer, lin__weight=ours.weight.T, bias=ours.bias)

    def sage(self, ours):
        weights = {
            "lin_l__weight": ours.weight.T,
            "lin_l__bias": ours.bias,
            "lin_r__weight": ours.self_weight.T,
        }
        return loaded(self.pyg.nn.SAGEConv(*ours.weight.shape), **weights)

    def gcn2(self, ours):
        options = {"shared_weights": ours.weight2 is None, "normalize": False}
        layer = self.pyg.nn.GCN2Conv(len(ours.weight1), ours.alpha, **options)
        layer.beta = ours.beta
        return loaded(layer, weight1=ours.weight1, weight2=ours.weight2)

    def cheb(self, ours):
        weights = {f"lins__{k}__weight": weight.T for k, weight in enumerate(ours.weights)}
        return loaded(
            self.pyg.nn.ChebConv(*ours.weights[0].shape, len(ours.weights)),
            bias=ours.bias,
            **weights,
        )

    def sg(self, ours, hops):
        layer = loaded(
            self.pyg.nn.SGConv(*ours.weight.shape, hops, cached=True),
            lin__weight=ours.weight.T,
            lin__bias=ours.bias,
        )
        self.looped = self.raw  # this layer always normalises
        return layer

    def appnp(self, hops, alpha):
        return self.pyg.nn.APPNP(hops, alpha, normalize=False)


class PygEdgeList(Pyg):
    """Gather and scatter in place of CSR, which suits a small graph on a GPU."""

    def normalized(self, edges):
        return self.pyg.nn.conv.gcn_conv.gcn_norm(edges, num_nodes=self.nodes)

    def call(self, layer, graph, *inputs):
        return layer(*inputs, *graph)


LIBRARIES = {"DGL": Dgl, "PyG": Pyg}
TAKES_SPARSE = {"gcn", "gcnii", "resgcn", "jknet", "incepgcn", "graphsage", "appnp", "mlp"}


class Peer(nn.Module):
    """The model `ours` from the layers of `library`, for dense or `sparse` features."""

    def __init__(self, library, ours, sparse=False):
        super().__init__()
        self.library, self.name, self.hops = library, type(ours).__name__.lower(), ours.num_hops
        self.p, self.drop_edge = ours.dropout, ours.drop_edge and ours.drop_edge.p
        self.input_dropout = ours.input_dropout > 0
        dense, convs = [], []
        match self.name:
            case "gcnii":
                dense = [ours.input, ours.output]
                convs = map(library.gcn2, ours.convs)
            case "chebnet":
                convs = map(library.cheb, ours.filters)
            case "sgc":
                convs = [library.sg(ours.output, ours.num_hops)]
            case "appnp":
                dense, convs = ours.dense.layers, [library.appnp(ours.num_hops, ours.alpha)]
            case "mlp":
                dense = ours.dense.layers
            case _:
                conv = library.sage if self.name == "graphsage" else library.conv
                convs = map(conv, [*ours.convs, ours.output])
        self.dense, self.convs = nn.ModuleList(map(linear, dense)), nn.ModuleList(convs)
        if sparse:
            layers, first = (self.dense, dense[0]) if dense else (self.convs, ours.convs[0])
            layers[0] = SparseInput(library, first)

    def forward(self, x):
        library, name = self.library, self.name
        graph = library.raw if name in ("graphsage", "chebnet") else library.looped
        if self.training and self.drop_edge:
            graph = library.dropped(self.drop_edge)

        def drop(h):
            return dropout(h, self.p, self.training)

        def hidden(conv, h):
            h = conv(h, graph) if isinstance(conv, SparseInput) else library.call(conv, graph, h)
            return drop(h.relu_())

        h = drop(x) if self.input_dropout else x
        if name == "gcnii":
            h = h0 = self.dense[0](h).relu_()
            for conv in self.convs:
                h = library.call(conv, graph, drop(h), h0).relu_()
            return self.dense[1](drop(h))
        if name in ("mlp", "appnp"):
            h = self.dense[1](drop(self.dense[0](h).relu_()))
            return library.call(self.convs[0], graph, h) if self.convs else h
        *convs, output = self.convs
        outputs = []
        if name == "incepgcn":
            outputs = [hidden(convs.pop(0), h)]
            branches = outputs * (self.hops - 2)
            while branches:
                finished, *branches = (hidden(convs.pop(0), branch) for branch in branches)
                outputs.append(finished)
        for number, conv in enumerate(convs):
            h = hidden(conv, h) + h if name == "resgcn" and number else hidden(conv, h)
            if name == "jknet":
                outputs.append(h)
        return library.call(output, graph, torch.cat(outputs, 1) if outputs else h)
