"""Maxima, attention, edge features and learned weights: the kernels against the definition."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, ops
from dgl_deepgcn.graph import Edges

WIDTHS = st.sampled_from([1, 3, 16, 17, 70, 130])
SIZES = st.sampled_from([(1, 1, 1), (5, 3, 7), (40, 90, 100), (300, 200, 3000), (9, 4, 700)])
AGGREGATE_PARTS = st.sets(st.sampled_from(["weight", "edge_feat", "edge_ids", "max", "ties"]))
ATTEND_PARTS = st.sets(st.sampled_from(["vector", "bias", "weight", "dropout", "attention"]))


def pattern(sources, targets, count):
    src, dst = torch.randint(sources, (count,)), torch.randint(targets, (count,))
    return Edges.from_pairs(src, dst, sources, targets)[0]


def aggregation(sizes, width, parts):
    """A function of some tensors, and those tensors."""
    torch.manual_seed(0)
    (sources, _, count), edges = sizes, pattern(*sizes)
    tensors, options = {"x": torch.randn(sources, width)}, {}
    if "ties" in parts:
        tensors["x"].round_()
    if "weight" in parts:
        tensors["weight"] = torch.randn(count)
    if "max" in parts:
        options["reducer"] = "max"
    elif "edge_feat" in parts:
        rows = count + 3 if "edge_ids" in parts else count
        tensors["edge_feat"] = torch.randn(rows, width)
        options["edge_ids"] = torch.randperm(rows)[:count] if "edge_ids" in parts else None
    return lambda **leaves: ops.aggregate(edges, **leaves, **options), tensors


def attention(sizes, heads, width, parts):
    torch.manual_seed(0)
    (sources, targets, count), edges = sizes, pattern(*sizes)
    depth = width if "vector" in parts else 1
    shapes = {"vector": (heads, depth), "bias": (count,), "weight": (count,)}
    shapes = {name: shape for name, shape in shapes.items() if name in parts} | {
        "x": (sources, heads, width),
        "source": (sources, heads, depth),
        "target": (targets, heads, depth),
    }
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    if "bias" in parts:
        tensors["bias"][::2] = -math.inf
    if "vector" in parts:
        tensors["vector"] /= depth**0.5

    def compute(x, weight=None, **scores):
        torch.manual_seed(1)
        options = {"dropout": 0.4 * ("dropout" in parts), "gives_attention": "attention" in parts}
        out, factors = ops.attend(edges, x, ops.Scores(**scores), weight=weight, **options)
        return out if factors is None else torch.cat([out.flatten(), factors.flatten().to(out)])

    return compute, tensors


def results(backend, compute, tensors, dtype=torch.float64):
    leaves = {name: tensor.to(dtype).requires_grad_() for name, tensor in tensors.items()}
    with dg.use_backend(backend):
        out = compute(**leaves)
        grad = torch.linspace(0, 99, out.numel()).sin().view(out.shape).to(dtype)
        return [part.double() for part in (out, *torch.autograd.grad(out, leaves.values(), grad))]


@given(sizes=SIZES, width=WIDTHS, parts=AGGREGATE_PARTS)
def test_aggregation_matches_the_definition(sizes, width, parts):
    case = aggregation(sizes, width, parts)
    assert_close(results("fused", *case), results("update_all", *case))


@given(sizes=SIZES, heads=st.sampled_from([1, 3, 20]), width=WIDTHS, parts=ATTEND_PARTS)
def test_attention_matches_the_definition(sizes, heads, width, parts):
    case = attention(sizes, heads, width, parts)
    assert_close(results("fused", *case), results("update_all", *case))


CASES = {
    "weighted": lambda: aggregation((5, 4, 12), 3, {"weight"}),
    "max": lambda: aggregation((5, 4, 12), 3, {"weight", "max"}),
    "edge features": lambda: aggregation((5, 4, 12), 3, {"weight", "edge_feat", "edge_ids"}),
    "GAT": lambda: attention((5, 4, 12), 2, 3, {"weight", "dropout", "attention"}),
    "GATv2": lambda: attention((5, 4, 12), 2, 3, {"vector", "bias"}),
}


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_gradients(backend, name):
    compute, tensors = CASES[name]()
    leaves = [tensor.double().clamp(min=-30).requires_grad_() for tensor in tensors.values()]

    def by_position(*values):
        return compute(**dict(zip(tensors, values, strict=True)))

    assert gradcheck(by_position, leaves, fast_mode=True)
    assert gradgradcheck(by_position, leaves, fast_mode=True)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_precision(name, dtype):
    compute, tensors = CASES[name]()
    tensors = {key: tensor.to(dtype) for key, tensor in tensors.items()}
    tolerance = 10 * torch.finfo(dtype).eps
    found, exact = (
        results("fused", compute, tensors, dtype),
        results("update_all", compute, tensors),
    )
    assert_close(found, exact, atol=tolerance, rtol=tolerance)


def test_known_values(backend):
    edges, x = Edges([0, 3, 3], [0, 1, 2], 3), torch.tensor([[-1.0], [-2.0], [4.0]])
    assert ops.aggregate(edges, -x.abs(), reducer="max").tolist() == [[-1], [0]]
    assert ops.aggregate(edges, x, edge_feat=torch.full((3, 1), 1.5)).tolist() == [[6], [0]]
    # The scores are 1000 + log(1, 3, 0), so the attention is a quarter, three quarters and none.
    far, bias = torch.full((3, 1, 1), 500.0).double(), torch.tensor([1.0, 3.0, 0.0]).log()
    out, _ = ops.attend(edges, x.double().unsqueeze(1), ops.Scores(far, far[:2], bias=bias))
    assert out.flatten().tolist() == pytest.approx([-1.75, 0])


def test_attention_keeps_nothing_for_each_edge():
    compute, tensors = attention((30, 30, 5000), 4, 8, {"vector", "dropout"})
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()), lambda _: None
    ):
        compute(**{name: tensor.requires_grad_() for name, tensor in tensors.items()})
    assert 0 < max(sizes) <= 30 * 4 * 8


@pytest.mark.parametrize("name", ["x", "weight", "edge_feat"])
def test_operands_that_do_not_fit_never_reach_a_kernel(name):
    compute, tensors = aggregation((5, 4, 12), 3, {"weight", "edge_feat"})
    with pytest.raises(InputError, match="have the shape"):
        compute(**{**tensors, name: tensors[name][1:]})
