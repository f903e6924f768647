"""Models by name, built from options."""

from dgl_deepgcn.config import ModelName, ModelOptions, RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models.appnp import APPNP, PPNP
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.chebnet import ChebNet
from dgl_deepgcn.models.deepgcn import DeepGCN
from dgl_deepgcn.models.gat import GAT
from dgl_deepgcn.models.gcn import GCN, GraphSAGE
from dgl_deepgcn.models.gcnii import GCNII
from dgl_deepgcn.models.gin import GIN
from dgl_deepgcn.models.incepgcn import IncepGCN
from dgl_deepgcn.models.jknet import JKNet
from dgl_deepgcn.models.label_propagation import LabelPropagation
from dgl_deepgcn.models.mlp import MLP
from dgl_deepgcn.models.resgcn import ResGCN
from dgl_deepgcn.models.sgc import SGC
from dgl_deepgcn.sampling import DropEdge

MODELS: dict[ModelName, type[GraphModel]] = {
    "gcn": GCN,
    "gcnii": GCNII,
    "resgcn": ResGCN,
    "jknet": JKNet,
    "incepgcn": IncepGCN,
    "graphsage": GraphSAGE,
    "gat": GAT,
    "gin": GIN,
    "deepgcn": DeepGCN,
    "chebnet": ChebNet,
    "sgc": SGC,
    "appnp": APPNP,
    "mlp": MLP,
    "ppnp": PPNP,
    "label-propagation": LabelPropagation,
}
_HIDDEN = 64
_ARGUMENTS = {"layers": "num_layers", "hidden": "hidden_feats"}  # where an option's name differs
# The options of a head on top of the model, by the examples that it is for.
HEAD_OPTIONS = {
    "graph": ("pooling", "virtual_node"),
    "pair": ("decoder", "decoder_dropout", "embedding"),
}


def hidden_width(options: ModelOptions) -> int:
    return _HIDDEN if options.hidden is None else options.hidden


def build_model(
    options: ModelOptions | RunConfig, in_feats: int, out_feats: int, edge_feats: int = 0
) -> GraphModel:
    """A new model of nodes, without a head for graphs or links. An option it lacks is an error.

    Args:
        options: The architecture, or a run's whole config.
        in_feats: The width of the input.
        out_feats: The number of outputs.
        edge_feats: The width of the edges' features, for a model that reads them.

    Example:
        >>> build_model(ModelOptions(model="jknet", layers=6), 16, 3).out_feats
        3
    """
    if isinstance(options, RunConfig):
        options = options.model
    kind = MODELS[options.model]
    takes = kind.option_names()
    elsewhere = {"model", *HEAD_OPTIONS["graph"], *HEAD_OPTIONS["pair"]}
    offered = [
        name
        for name in ModelOptions.model_fields
        if name not in elsewhere and not name.startswith("drop_edge")
    ]
    valid = [name for name in offered if _ARGUMENTS.get(name, name) in takes]
    sizes = {"in_feats": in_feats, "hidden_feats": _HIDDEN, "out_feats": out_feats}
    sizes["edge_feats"] = edge_feats
    arguments: dict = {name: size for name, size in sizes.items() if name in takes}
    for name in offered:
        if (value := getattr(options, name)) is not None:
            if name not in valid:
                raise InputError(
                    f"The model {options.model} has no option {name}. "
                    f"It has: {', '.join(valid)}, drop_edge. "
                    f"If a recipe sets it, unset it with --{name.replace('_', '-')} None."
                )
            arguments[_ARGUMENTS.get(name, name)] = value
    if options.drop_edge:
        arguments["drop_edge"] = DropEdge(
            options.drop_edge, options.drop_edge_symmetric, options.drop_edge_layerwise
        )
    return kind(**arguments)
