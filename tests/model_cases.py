"""Every model with its options, and how the tests build them."""

import pytest
import torch

from dgl_deepgcn import models
from dgl_deepgcn.config import ModelOptions

CASES = [
    {"model": "gcn", "layers": 1},
    {"model": "gcn", "layers": 3, "self_loops": "add"},
    {
        "model": "gcn",
        "layers": 3,
        "self_weight": True,
        "norm": "batch",
        "output_norm": True,
        "bias": True,
    },
    {"model": "gcn", "layers": 2, "dense_output": True, "self_weight": True},
    {"model": "graphsage", "layers": 3, "norm": "layer"},
    {"model": "resgcn", "layers": 4},
    {"model": "resgcn", "layers": 6, "block_size": 2, "normalization": "random-walk"},
    {"model": "resgcn", "layers": 4, "residual": "lazy"},
    {"model": "jknet", "layers": 4, "self_weight": True},
    {"model": "jknet", "layers": 4, "mode": "max"},
    {"model": "incepgcn", "layers": 3},
    {
        "model": "incepgcn",
        "layers": 5,
        "self_weight": True,
        "normalization": "renormalized-plus-identity",
    },
    {"model": "gcnii", "layers": 4, "alpha": 0.2, "lambda_": 1.5},
    {"model": "gcnii", "layers": 3, "initial_residual": False},
    {"model": "gcnii", "layers": 3, "identity_mapping": False},
    {"model": "gcnii", "layers": 3, "variant": "star"},
    {"model": "gcnii", "layers": 3, "variant": "star-authors", "residual": "ppi"},
    {"model": "gcnii", "layers": 3, "residual": "ppi", "norm": "layer"},
    {"model": "gcnii", "layers": 3, "variant": "star-arxiv", "residual": "arxiv", "norm": "batch"},
    {"model": "gat", "layers": 2, "heads": 3},
    {"model": "gat", "layers": 1, "dense_output": True, "norm": "layer"},
    {"model": "gat", "layers": 3, "dynamic": True, "output_heads": 2, "self_weight": True},
    {"model": "gin", "layers": 3},
    {"model": "gin", "layers": 2, "learn_eps": True, "norm": "batch"},
    {"model": "deepgcn", "layers": 3},
    {"model": "deepgcn", "layers": 2, "conv": "gat", "feed_forward": False, "norm": "batch"},
    {"model": "deepgcn", "layers": 2, "conv": "sage", "reversible": True},
    {"model": "deepgcn", "layers": 1, "conv": "gin", "reversible": True, "feed_forward": False},
    {"model": "chebnet", "layers": 2, "order": 1},
    {"model": "chebnet", "layers": 2, "order": 3, "lambda_max": 1.7},
    {"model": "sgc", "layers": 3},
    {"model": "appnp", "layers": 4, "alpha": 0.2},
    {"model": "mlp", "layers": 3, "norm": "layer"},
    {"model": "ppnp", "alpha": 0.3},
    {"model": "label-propagation", "alpha": 0.3},
]
BY_HOPS = [case for case in CASES if case["model"] not in ("ppnp", "label-propagation")]


def each(cases):
    return pytest.mark.parametrize(
        "options", cases, ids=lambda case: "-".join(map(str, case.values()))
    )


def build(options, width=5, **more):
    """A float64 model in evaluation mode, with no weight or statistic left at a neutral value."""
    hidden = {} if options["model"] in ("sgc", "label-propagation") else {"hidden": 6}
    model = models.build_model(ModelOptions(**options, **hidden, **more), width, 5).double().eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and (tensor.dim() <= 1 or not tensor.any()):
            tensor.add_(torch.rand_like(tensor) / 4)
    return model


def features(graph, width=5):
    return torch.randn(graph.num_nodes(), width, dtype=torch.float64, requires_grad=True)


def with_gradients(model, x, logits):
    leaves = [tensor for tensor in (x, *model.parameters()) if tensor.requires_grad]
    return logits, torch.autograd.grad(logits.sin().sum(), leaves) if leaves else ()
