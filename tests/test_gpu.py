"""The GPU's kernels against the definition and the host's: on a GPU, or in Triton's interpreter."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, ops
from dgl_deepgcn.graph import adjacency_of, normalize
from dgl_deepgcn.graph.convert import to_scipy
from dgl_deepgcn.graph.pattern import Room
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.runtime import backend as backends
from dgl_deepgcn.sampling import DropEdge
from tests.device import DEVICE, needs_gpu, triton
from tests.graphs import GRAPHS, communities, make, random_graph, weights
from tests.model_cases import BY_HOPS, build, each
from tests.test_messages import CASES, aggregation, attention
from tests.test_ops import CONSTANTS, PARTS, new_norm, operands


@pytest.fixture(params=["one launch", "any size"])
def path(request, monkeypatch):
    """Both ways to run a layer."""
    if request.param == "any size":
        monkeypatch.setattr("dgl_deepgcn.ops.gpu.launch._SMALL_ENTRIES", 0)


def on_both(compute, tensors, module=None):
    """The output and the gradients, from Triton on the device and from `update_all` on the host."""
    for name, device in (("triton", DEVICE), ("update_all", "cpu")):
        leaves = {
            key: tensor.detach().to(device).requires_grad_() for key, tensor in tensors.items()
        }
        parameters = [] if module is None else list(module.to(device).parameters())
        with dg.use_backend(name):
            assert ops.backend_for(leaves["x"]) == name
            torch.manual_seed(1)
            out = compute(**leaves)
            grads = torch.autograd.grad(
                out, [*leaves.values(), *parameters], torch.randn(out.shape).to(out)
            )
        yield [tensor.detach().cpu().float() for tensor in (out, *grads)]


@pytest.mark.parametrize("small_entries", [0, 2**19])
@settings(max_examples=16)
@given(
    nodes=st.sampled_from([1, 7, 20]),
    depth=st.sampled_from([1, 33, 130]),
    width=st.sampled_from([3, 64, 130]),
    parts=PARTS,
)
def test_kernels_match_the_definition(small_entries, nodes, depth, width, parts):
    adjacency, tensors = operands(nodes, depth, width, parts, torch.float32)
    gates = {"relu": "relu" in parts, "dropout": 0.3 * ("dropout" in parts)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dgl_deepgcn.ops.gpu.launch._SMALL_ENTRIES", small_entries)
        results = on_both(
            lambda **leaves: ops.convolve(adjacency, **leaves, **CONSTANTS, **gates), tensors
        )
        assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["layer", "batch", "running"])
@pytest.mark.parametrize("parts", [{"graph", "weight", "bias"}, {"add"}], ids=len)
def test_norms_match_the_definition(kind, parts):
    (adjacency, tensors), norm = (
        operands(40, 37, 37, parts, torch.float32),
        new_norm(kind, 37).float(),
    )
    gates = {"norm": norm, "relu": True, "dropout": 0.3}
    results = on_both(lambda **leaves: ops.convolve(adjacency, **leaves, **gates), tensors, norm)
    assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["hub", "no-edges", "directed", "loops"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_awkward_graphs_in_each_precision(path, name, dtype):
    graph, weight = GRAPHS[name]()
    adjacency, x = (
        normalize(adjacency_of(graph, weight)),
        torch.randn(graph.num_nodes(), 5).to(dtype),
    )
    tolerance = 20 * torch.finfo(dtype).eps
    results = on_both(lambda x: ops.propagate(adjacency, x, dropout=0.2), {"x": x})
    assert_close(*results, atol=tolerance, rtol=tolerance)


HUB = (9, 3, 300)  # its rows are cut into pieces
MESSAGES = CASES | {
    "wide sum": lambda: aggregation((40, 50, 90), 70, {"weight", "edge_feat"}),
    "hub's max": lambda: aggregation(HUB, 33, {"max", "ties"}),
    "hub's GAT": lambda: attention(HUB, 3, 5, {"bias", "dropout"}),
    "hub's GATv2": lambda: attention(HUB, 2, 64, {"vector"}),
    "one head": lambda: attention((40, 50, 90), 1, 70, {"weight"}),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_messages_match_the_definition(name):
    assert_close(*on_both(*MESSAGES[name]()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["max", "edge features", "GATv2"])
def test_messages_in_half_precision(name):
    compute, tensors = CASES[name]()
    halves = {key: tensor.bfloat16() for key, tensor in tensors.items()}
    assert_close(*on_both(compute, halves), atol=0.1, rtol=0.1)


def test_long_rows_are_cut_into_pieces_of_like_length():
    degrees = torch.tensor([0, 64, 65, 10_000, 300, *[1] * 3000])
    graph = make(
        [3005] * int(degrees.sum()), torch.arange(3005).repeat_interleave(degrees).tolist(), 3006
    )
    with dg.use_backend("triton"):
        pieces, rows = (tasks.cpu() for tasks in adjacency_of(graph, device=DEVICE).edges.schedule)
    pieces, rows = pieces[pieces[:, 0] >= 0], rows[rows[:, 0].argsort()]
    assert rows[:5, 2:].tolist() == [[0, 0], [64, 0], [0, 1], [0, 100], [0, 4]]
    assert pieces[:, 2].tolist() == [65, *[100] * 100, *[75] * 4]
    assert pieces[:, 1].tolist() == (64 + pieces[:, 2].cumsum(0) - pieces[:, 2]).tolist()


@each(BY_HOPS[::2])
def test_models_match(options):
    # A GPU keeps dropped edges, with the weight 0, so attention's dropout would number others.
    drop_edge = 0.0 if options["model"] == "gat" else 0.3
    graph, model = random_graph(20, 50), build(options, drop_edge=drop_edge).float().train()
    results = on_both(lambda x: model(graph, x), {"x": torch.randn(20, 5)}, model)
    assert_close(*results, atol=2e-4, rtol=2e-4)


def test_sparse_input_stays_sparse(path):
    graph, model = random_graph(20, 50), GCNII(320, 8, 3, 2)
    x, found = torch.randn(20, 320) * (torch.rand(20, 320) < 0.02), []
    for name, feat in (("triton", x.to_sparse().to(DEVICE)), ("update_all", x)):
        with dg.use_backend(name):
            assert isinstance(model.prepare(feat, 20), ops.SparseFeatures) == (name == "triton")
            torch.manual_seed(0)
            logits = model.to(feat.device)(graph, feat)
            found.append([logits, *torch.autograd.grad(logits.sin().sum(), model.parameters())])
    assert_close(*found, check_device=False)


def test_the_structure_is_the_hosts(awkward):
    """Grouping, dropping, sampling, inducing and transposing give the same on both devices."""
    graph, weight = awkward
    ids, found = torch.arange(graph.num_nodes()).flip(0)[::2], []
    for name, device in (("triton", DEVICE), ("fused", torch.device("cpu"))):
        with dg.use_backend(name):
            torch.manual_seed(0)
            matrix = adjacency_of(graph, weight, device=device)
            operator = normalize(matrix)
            blocks = [operator.restrict(ids.to(device), fanout) for fanout in (-1, 0, 2, 2000)]
            operators = [operator, normalize(matrix.induced(ids)), *(block for block, _ in blocks)]
            operators += [normalize(DropEdge(0.4, both).draw(matrix, 7)) for both in (False, True)]
            operators += [operators[-1].pruned(), *(each.transposed() for each in operators)]
            found.append([torch.tensor(to_scipy(each).toarray()) for each in operators])
            found[-1] += [sources.cpu() for _, sources in blocks]
    assert_close(*found)


@pytest.mark.parametrize("room", [Room(40, 40), Room(14, 40), Room(40, 9)])
def test_a_cut_with_room_is_the_exact_one_unless_it_says_so(path, room):
    graph, x = random_graph(30, 200), torch.randn(30, 4, device=DEVICE)
    with dg.use_backend("triton"):
        operator, found = normalize(adjacency_of(graph, weights(graph), device=DEVICE)), []
        for ids, asked in (([4, 9, 1, 7, 22], None), ([4, 9, 1, 7, 22, -1], room)):
            torch.manual_seed(0)
            cut = operator.edges.cut(torch.tensor(ids, device=DEVICE), 3, asked)
            leaf = x.clone().requires_grad_()
            out = ops.propagate(operator.block(cut, 3), leaf[cut.src_ids])[:5]
            found.append([out, *torch.autograd.grad(out.sin().sum(), leaf)])
    assert bool(cut.overflows()) == (room != Room(40, 40))
    assert cut.overflows() or all(map(torch.allclose, *found))


@pytest.mark.slow
def test_the_kernels_compile_for_an_h100_and_do_not_spill(tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-m", "tests.compile_kernels"], Path(__file__).parent.parent
    lines = subprocess.check_output(command, env=environment, cwd=root, text=True).splitlines()
    names, registers, stack, _ = zip(*map(str.split, lines), strict=True)
    assert {"gather", "product", "layer", "sample", "backward", "reduce", "dots"} <= set(names)
    assert min(map(int, registers)) > 0 and set(stack) == {"0"}


def test_without_a_gpu_the_back_end_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="needs a CUDA GPU"):
        dg.fit(GCNII(12, 8, 3, 2), communities(), backend="triton")
    with pytest.raises(InputError, match="The device 'cpu' always can"):
        dg.fit(GCNII(12, 8, 3, 2), communities(), device="cuda:99")


@pytest.fixture(params=["pip install triton", "older than 3", "Ampere", "C compiler"])
def obstacle(request, monkeypatch):
    """A GPU on which Triton cannot run."""

    def fail(_):
        raise RuntimeError("Failed to find C compiler.\nPlease specify one.")

    monkeypatch.setattr("dgl_deepgcn.runtime.triton_tools.try_a_kernel", fail)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    capability = (7, 5) if request.param == "Ampere" else (9, 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: capability)
    if request.param == "older than 3":
        monkeypatch.setattr(triton, "__version__", "2.3.1")
    if request.param == "pip install triton":
        monkeypatch.setitem(sys.modules, "triton", None)
    backends._obstacle.cache_clear(), backends.warn_once.cache_clear()
    yield request.param
    backends._obstacle.cache_clear()


def test_an_obstacle_is_named_once(obstacle):
    gpu = torch.device("cuda", 0)
    with pytest.warns(backends.SlowPathWarning, match=obstacle) as said:
        assert [backends.structure_device(gpu).type for _ in range(2)] == ["cpu", "cpu"]
    assert len(said) == 1
    with dg.use_backend("triton"), pytest.raises(InputError, match=obstacle):
        backends.runs_triton(gpu)


@needs_gpu
@pytest.mark.parametrize("regime", ["full", "neighbors", "history"])
def test_plain_torch_takes_over(obstacle, regime):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", backends.SlowPathWarning)
        result = dg.fit(
            GCNII(12, 16, 3, 2, dropout=0.1), communities(), epochs=30, regime=regime, device=DEVICE
        )
    assert result.backend == "update_all" and result.test > 0.8


@needs_gpu
@pytest.mark.parametrize(("setting", "least", "most"), [("highest", 0, 2e-6), ("high", 1e-5, 2e-3)])
@pytest.mark.parametrize(("rows", "width"), [(2000, 64), (50_000, 256)])
def test_products_follow_torchs_tf32_setting(setting, least, most, rows, width):
    x, weight, grad = torch.randn(rows, width), torch.randn(width, width), torch.randn(rows, width)
    leaves = [tensor.to(DEVICE).requires_grad_() for tensor in (x, weight)]
    torch.set_float32_matmul_precision(setting)
    try:
        out = ops.linear(*leaves)
        found = out, *torch.autograd.grad(out, leaves, grad.to(DEVICE))
    finally:
        torch.set_float32_matmul_precision("highest")
    x, weight, grad = x.double(), weight.double(), grad.double()
    for result, exact in zip(found, (x @ weight, grad @ weight.T, x.T @ grad), strict=True):
        assert least <= (result.cpu() - exact).norm() / exact.norm() <= most
