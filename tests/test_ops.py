import copy
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, ops
from dgl_deepgcn.graph import adjacency_of, normalize
from dgl_deepgcn.ops.cpu import buffers, launch
from tests import oracles
from tests.graphs import random_graph, weights

ROOT = Path(__file__).parent.parent


def leaf(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def on_backend(name, compute, leaves):
    with dg.use_backend(name):
        torch.manual_seed(1)
        out = compute()
        return out, *torch.autograd.grad(out, leaves, torch.randn_like(out))


WIDTHS = st.sampled_from([1, 3, 16, 17, 64, 65, 130])
PARTS = st.sets(
    st.sampled_from(
        ["graph", "block", "weight", "residual", "add", "bias", "relu", "dropout", "frozen"]
    )
)
CONSTANTS = {"scale": 0.9, "residual_scale": 0.2, "identity": 0.6, "gain": 0.4}


def operands(nodes, depth, width, parts, dtype=torch.float64):
    adjacency, sources, rows = None, nodes, nodes
    if parts & {"graph", "block", "residual"}:
        graph = random_graph(nodes, 4 * nodes)
        adjacency = normalize(adjacency_of(graph, weights(graph)))
        if "block" in parts:
            adjacency = adjacency.restrict(np.arange(0, nodes, 3))[0]
        sources, rows = adjacency.num_src, adjacency.num_dst
    width = width if "weight" in parts else depth
    shapes = {
        "weight": (depth, width),
        "residual": (rows, depth),
        "add": (rows, width),
        "bias": (width,),
    }
    shapes = {"x": (sources, depth)} | {
        name: shape for name, shape in shapes.items() if name in parts
    }
    return adjacency, {name: leaf(*shape, dtype=dtype) for name, shape in shapes.items()}


@pytest.mark.parametrize("count", [1, 3])
@given(
    nodes=st.sampled_from([1, 5, 97, 700]), depth=WIDTHS, width=WIDTHS, parts=PARTS, data=st.data()
)
def test_kernels_match_the_definition(count, nodes, depth, width, parts, data):
    adjacency, tensors = operands(nodes, depth, width, parts)
    if "frozen" in parts and len(tensors) > 1:
        tensors[data.draw(st.sampled_from(list(tensors)))].requires_grad_(False)
    constants = CONSTANTS | {"relu": "relu" in parts, "dropout": 0.3 * ("dropout" in parts)}
    leaves = [tensor for tensor in tensors.values() if tensor.requires_grad]
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        fused, defined = (
            on_backend(name, lambda: ops.convolve(adjacency, **tensors, **constants), leaves)
            for name in ("fused", "update_all")
        )
    finally:
        torch.set_num_threads(before)
    assert_close(fused, defined)


@given(nodes=st.sampled_from([1, 6, 97, 701]), depth=WIDTHS, width=WIDTHS, parts=PARTS)
def test_bfloat16_is_float64_but_for_rounding(nodes, depth, width, parts):
    adjacency, tensors = operands(nodes, depth, width, parts, torch.bfloat16)
    results = []
    for rows, masters in ((torch.bfloat16, torch.float32), (torch.float64, torch.float64)):
        leaves = {
            n: t.detach().to(masters if n in ("weight", "bias") else rows).requires_grad_()
            for n, t in tensors.items()
        }
        torch.manual_seed(0)
        out = ops.convolve(adjacency, **leaves, **CONSTANTS, dropout=0.3 * ("dropout" in parts))
        assert out.dtype == rows and ops.backend_for(out) == "fused"
        results.append(
            [
                out,
                *torch.autograd.grad(
                    out, list(leaves.values()), torch.randn(out.shape).bfloat16().to(rows)
                ),
            ]
        )
    for rounded, exact in zip(*results, strict=True):
        assert (rounded - exact).abs().max() <= 0.02 * (1 + exact.abs().max())


def new_norm(kind, width):
    """In float64, with no weight or statistic left at a neutral value."""
    norm = torch.nn.LayerNorm(width) if kind == "layer" else torch.nn.BatchNorm1d(width)
    for tensor in norm.double().state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor))
    return norm.train(kind != "running")


@pytest.mark.parametrize("kind", ["layer", "batch", "running"])
@given(nodes=st.sampled_from([6, 97, 700]), depth=WIDTHS, width=WIDTHS, parts=PARTS)
def test_norms_in_the_kernels_are_torchs(kind, nodes, depth, width, parts):
    adjacency, tensors = operands(nodes, depth, width, parts)
    first = new_norm(kind, width if "weight" in parts else depth)
    constants = CONSTANTS | {"relu": "relu" in parts, "dropout": 0.3 * ("dropout" in parts)}
    results = []
    for name, norm in (("fused", first), ("update_all", copy.deepcopy(first))):
        compute = partial(ops.convolve, adjacency, **tensors, **constants, norm=norm)
        found = on_backend(name, compute, [*tensors.values(), *norm.parameters()])
        results.append((found, norm.state_dict()))
    assert_close(*results, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("kind", ["layer", "batch", "running"])
@pytest.mark.parametrize("adds", [False, True])
def test_second_gradients_through_a_run_with_norms(kind, adds):
    adjacency, norm = normalize(adjacency_of(random_graph())), new_norm(kind, 3)

    def compute(x, w, b, *_):
        torch.manual_seed(0)
        with ops.one_run():
            h = ops.linear(x, w, bias=b, relu=True)
            add = h if adds else None
            h = ops.convolve(adjacency, h, w, residual=h, add=add, bias=b, norm=norm, dropout=0.2)
            return ops.evaluated(ops.linear(h, w))

    inputs = leaf(12, 3), leaf(3, 3), leaf(3), *norm.parameters()
    assert gradcheck(compute, inputs) and gradgradcheck(compute, inputs, fast_mode=True)


@given(data=st.data())
def test_any_run_of_layers_is_those_layers_one_by_one(data):
    """Each layer reads any earlier results, and any of the results leave the run."""
    adjacency = normalize(adjacency_of(random_graph(150, 600)))
    inputs, weights = [leaf(150, 70), leaf(150, 70).detach()], [leaf(70, 70), leaf(70, 70)]
    plans = []
    for count in range(2, 2 + data.draw(st.integers(1, 6))):
        earlier = st.integers(0, count - 1)
        plans.append((data.draw(PARTS), *(data.draw(earlier) for _ in range(3))))
    wanted = data.draw(st.sets(st.integers(2, len(plans) + 1)))

    def compute():
        values = list(inputs)
        with ops.one_run():
            for parts, x, residual, add in plans:
                values.append(
                    ops.convolve(
                        adjacency if parts & {"graph", "residual"} else None,
                        values[x],
                        weights[x % 2] / 8 if "weight" in parts else None,
                        residual=values[residual] if "residual" in parts else None,
                        add=values[add] if "add" in parts else None,
                        relu="relu" in parts,
                        dropout=0.3 * ("dropout" in parts),
                        **CONSTANTS,
                    )
                )
            values = [values[index] for index in wanted]
            unused = sum(0 * weight.sum() for weight in weights)
            return torch.cat([inputs[0] + unused, *map(ops.evaluated, values)])

    assert_close(
        *(on_backend(name, compute, [inputs[0], *weights]) for name in ("fused", "update_all"))
    )


@pytest.mark.parametrize("parts", [{"graph"}, {"block", "weight", "residual", "bias"}])
def test_a_graph_of_high_degree_is_summed_in_bands(monkeypatch, parts):
    monkeypatch.setattr(launch, "_CACHED_BYTES", 0)
    monkeypatch.setattr(launch, "_EDGES_A_BAND", 0.4)
    adjacency, tensors = operands(97, 17, 17, parts)

    def compute():
        return ops.convolve(adjacency, **tensors, **CONSTANTS, relu=True)

    adjacency = replace(adjacency, edges=replace(adjacency.edges, is_batch=False))
    leaves = list(tensors.values())
    assert_close(*(on_backend(name, compute, leaves) for name in ("fused", "update_all")))
    assert adjacency._cache.bands and adjacency.transposed()._cache.bands


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_a_sparse_tensors_indices_changed_unseen_are_read_again():
    x, weight = torch.eye(4).to_sparse_csr(), torch.randn(4, 3)
    for _ in range(2):
        assert_close(ops.linear(ops.prepare_features(x, 4), weight), x.to_dense() @ weight)
        x.col_indices().numpy()[0] = 2
    x.col_indices().numpy()[0] = 4
    with pytest.raises(InputError, match="outside their shape"):
        ops.prepare_features(x, 4)


def test_bfloat16_sums_in_float32():
    x, weight = (
        torch.ones(3001, 2050, dtype=torch.bfloat16),
        torch.ones(2050, 2, requires_grad=True),
    )
    out = ops.linear(x, weight)
    out.float().sum().backward()
    assert out.unique().tolist() == [2048] and weight.grad.unique().tolist() == [3001]


@pytest.mark.parametrize("depth, width", [(1100, 130), (600, 1030)])
def test_wide_weights_are_multiplied_in_blocks(depth, width, threads):
    threads(2)
    x, weight = leaf(900, depth), leaf(depth, width)
    results = (
        on_backend(name, lambda: ops.linear(x, weight, identity=0.5), [x, weight])
        for name in ("fused", "update_all")
    )
    assert_close(*results)


def test_the_formula_and_its_first_and_second_gradients(backend):
    graph = random_graph()
    adjacency = normalize(adjacency_of(graph))
    inputs = x, w, r, a, b = leaf(12, 3), leaf(3, 4), leaf(12, 3), leaf(12, 4), leaf(4)
    constants = {"scale": 0.9, "residual_scale": 0.2, "identity": 0.5, "gain": 0.4, "relu": True}

    def compute(x, w, r, a, b, dropout=0.3):
        torch.manual_seed(0)
        return ops.convolve(
            adjacency, x, w, residual=r, add=a, bias=b, dropout=dropout, **constants
        )

    expected = (
        (0.9 * oracles.operator(graph) @ x + 0.2 * r) @ (0.5 * torch.eye(3, 4) + 0.4 * w) + a + b
    )
    assert_close(compute(*inputs, dropout=0), expected.relu())
    assert gradcheck(compute, inputs)
    assert gradgradcheck(compute, inputs, fast_mode=True)


def test_gradients_reach_edge_weights(backend):
    graph = random_graph()
    inputs = weights(graph).requires_grad_(), leaf(12, 2)
    for op in (ops.propagate, lambda *operands: ops.personalized_pagerank(*operands, 0.4)):
        assert gradcheck(
            lambda w, x, op=op: op(normalize(adjacency_of(graph, w)), x), inputs, fast_mode=True
        )


@pytest.mark.parametrize("p", [0.1, 0.6, 0.9])
def test_dropout_has_its_rate_and_no_correlations(p):
    first, second = (ops.dropout(torch.ones(1000, 200), p) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert (first == 0).double().mean() == pytest.approx(p, abs=0.005)
    pairs = [
        (first, second),
        (first[1:], first[:-1]),
        (first[:, 1:], first[:, :-1]),
        (first[:, 64:], first[:, :-64]),
    ]
    for left, right in [*pairs, (first[1:, 1:], first[:-1, :-1]), (first[1:], second[:-1])]:
        assert (
            abs(np.corrcoef(left.flatten(), right.flatten())[0, 1]) < 0.012
        )  # over 4 standard errors
    for axis, size in enumerate(first.shape):
        assert (first == 0).double().sum(axis).var() == pytest.approx(size * p * (1 - p), rel=0.35)


def test_dropout_of_everything(backend):
    assert not ops.dropout(torch.ones(5, 70), 1.0).any()


@pytest.mark.parametrize(
    "form", [torch.clone, torch.Tensor.to_sparse, lambda x: x.T.contiguous().T]
)
def test_sparse_features_give_the_dense_result(backend, form):
    x = torch.randn(90, 333, dtype=torch.float64) * (torch.rand(90, 333) < 0.03)
    sparse = form(x)
    with dg.use_backend("fused"):
        sparse = ops.prepare_features(sparse, 90)
    assert isinstance(sparse, ops.SparseFeatures)
    assert_close(sparse[:7].to_dense(), x[:7])
    weight, adjacency = leaf(333, 5), normalize(adjacency_of(random_graph(90, 300)))
    results = [
        on_backend(
            backend,
            lambda f=f: ops.convolve(adjacency, ops.dropout(f, 0.4), weight, relu=True),
            [weight],
        )
        for f in (x, sparse)
    ]
    assert_close(*results)


@pytest.mark.parametrize("width", [4, 400])
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_features_that_are_not_finite_are_named(backend, width, bad):
    x = torch.zeros(5, width)
    x[3, 2] = bad
    with pytest.raises(InputError, match=f"node 3, column 2 is {bad}"):
        ops.prepare_features(x, 5)


def test_large_finite_features_pass():
    assert ops.prepare_features(torch.full((4, 4), 3e38), 4).isfinite().all()


def test_relu_does_not_hide_nan(backend):
    assert ops.convolve(None, torch.tensor([[float("nan")]]), relu=True).isnan()


@pytest.mark.parametrize(
    "parts",
    [
        {"x": torch.ones(11, 3)},
        {"weight": torch.ones(4, 3)},
        {"residual": torch.ones(11, 3)},
        {"add": torch.ones(12, 1)},
        {"bias": torch.ones(2)},
        {"weight": torch.ones(3, 3).double()},
    ],
)
def test_operands_that_do_not_fit_never_reach_a_kernel(parts):
    with pytest.raises(InputError):
        ops.convolve(adjacency_of(random_graph()), **{"x": torch.ones(12, 3), **parts})


def test_a_buffer_is_reused_only_when_nothing_holds_it():
    def new():
        return buffers.new_matrix((300, 64), torch.ones(1))

    view, array = new().fill_(1)[5:], new().fill_(2).numpy()
    address = new().fill_(3).data_ptr()
    assert new().fill_(4).data_ptr() == address
    assert (view == 1).all() and (array == 2).all()


def test_the_pool_stays_bounded_as_sizes_change():
    ops.release_buffers()
    for megabytes in range(8, 60):
        buffers.new_matrix((megabytes, 2**18), torch.ones(1))
    assert sum(size * len(blocks) for size, blocks in buffers._pool.idle.items()) < 160 * 2**20
    ops.release_buffers()


def test_half_precision_propagates(backend):
    graph, x = random_graph(), torch.randn(12, 4)
    for dtype in (torch.float16, torch.bfloat16):
        out = ops.propagate(normalize(adjacency_of(graph, weights(graph))), x.to(dtype))
        assert_close(
            out.double(), oracles.operator(graph, weights(graph)) @ x.double(), atol=0.03, rtol=0
        )


def _large_sum(_=None):
    x = torch.from_numpy(np.ones((3000, 64), np.float32))
    return float(ops.convolve(None, x, relu=True).numpy().sum())


def test_several_threads_at_once(threads):
    threads(2)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(_large_sum, range(40))) == {3000 * 64}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_after_the_parent_used_threads(threads):
    threads(2)
    _large_sum()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_large_sum).get(timeout=60) == 3000 * 64


@pytest.mark.parametrize("pool", [1, 4])
def test_torch_keeps_its_thread_count(pool):
    script = (
        "import torch; torch.set_num_threads(3); from dgl_deepgcn import ops\n"
        "ops.dropout(torch.ones(9000, 64), 0.5); print(torch.get_num_threads())"
    )
    environment = {**os.environ, "NUMBA_NUM_THREADS": str(pool)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()
        == "3"
    )


@pytest.mark.slow
def test_the_kernels_for_a_processor_without_wide_vectors(tmp_path):
    script = (
        "from dgl_deepgcn.ops.cpu.simd import LANES; assert LANES == 16\n"
        "from tests import test_ops as t; t.test_kernels_match_the_definition(1)\n"
        "t.test_the_formula_and_its_first_and_second_gradients('fused')\n"
        "t.test_bfloat16_is_float64_but_for_rounding()"
    )
    environment = {
        **os.environ,
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run(
        [sys.executable, "-c", "import tests.conftest; " + script],
        env=environment,
        cwd=ROOT,
        check=True,
    )
