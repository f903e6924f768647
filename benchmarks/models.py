"""An epoch of every model on five graphs, beside DGL's and PyG's layers. Patterns choose cases, such as 'cora/*'."""

from contenders import COMPARED, OURS, check_agreement, compared, is_chosen, started, take_turns
from epochs import Epochs, peers
from tqdm import tqdm

from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import ModelOptions

GRAPHS = {
    "texas": 64,
    "cora": 64,
    "amazon_computers": 64,
    "hubs": 83,
    "coauthor_physics": 64,
}  # with the hidden width
MODELS = {
    "gcn-2": {"model": "gcn", "layers": 2},
    "gcn-16": {"model": "gcn", "layers": 16, "input_dropout": False},
    "gcn-16-dropedge": {"model": "gcn", "layers": 16, "input_dropout": False, "drop_edge": 0.3},
    "gcnii-star-16": {"model": "gcnii", "layers": 16, "variant": "star", "lambda_": 0.5},
    "resgcn-16": {"model": "resgcn", "layers": 16},
    "jknet-16": {"model": "jknet", "layers": 16},
    "incepgcn-8": {"model": "incepgcn", "layers": 8},
    "graphsage-8": {"model": "graphsage", "layers": 8},
    "chebnet-2": {"model": "chebnet", "layers": 2},
    "sgc-2": {"model": "sgc", "layers": 2},
    "appnp-10": {"model": "appnp", "layers": 10},
    "mlp-2": {"model": "mlp", "layers": 2},
}
# PyG's ChebConv takes no sparse matrix, so it would gather all 8,415 features for each edge: 18 GB.
SKIPPED = {("coauthor_physics", "chebnet-2", "PyG")}


def row(ask, graph, model):
    config = ModelOptions(
        **MODELS[model], hidden=None if model.startswith("sgc") else GRAPHS[graph]
    )
    others = [name for name in peers() if (graph, model, name) not in SKIPPED]
    names = [*OURS, *others]
    check_agreement({name: ask(name, "prepare", config) for name in names})
    held = {name: ask(name, "held") for name in names}
    times = take_turns(ask, names, 2 if graph == "coauthor_physics" else 4, "turn")
    share = held["own loop"] / min(held[name] for name in others)
    return f"{graph}/{model}", *compared(times), f"{share:.2f}"


def tables(patterns):
    rows = []
    for graph in GRAPHS:
        if models := [model for model in MODELS if is_chosen(f"{graph}/{model}", patterns)]:
            with started(Epochs, [*OURS, *peers()], graph) as ask:
                rows += [row(ask, graph, model) for model in tqdm(models, desc=graph, unit="model")]
    yield markdown(["Case", *COMPARED, "Held"], rows)
