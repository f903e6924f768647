"""A layer's passes on tensors. `gpu.launch` has the same functions."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.cpu import dense, exact, kernels, sparse
from dgl_deepgcn.ops.cpu import messages as messages
from dgl_deepgcn.ops.cpu import norm as norm_kernels
from dgl_deepgcn.ops.cpu.addresses import KINDS, MASTER, addresses, gates
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.ops.cpu.simd import LANE_BITS, LANES
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts
from dgl_deepgcn.ops.layer import Form, Gradient, Norm, Operands, Saved, Targets
from dgl_deepgcn.ops.mask import Mask

_NO_OPERATOR = (0, 0, 0, 0, 0, 0)
DTYPES = frozenset(KINDS)

_CACHED_BYTES = 2**22  # features that are read from the cache in any order
_EDGES_A_BAND, _MOST_BANDS = 20, 8  # with fewer edges a row, writing the sums costs what is won


def launching(device: torch.device) -> AbstractContextManager[Any]:
    """The context in which this module's functions are called."""
    return nullcontext()


def new_bits(shape: tuple[int, int], like: Tensor) -> Tensor:
    """Room for one bit an entry."""
    return like.new_empty((shape[0], -(-shape[1] // LANES)), dtype=LANE_BITS)


def _contiguous(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _csr(adjacency: Adjacency | None, dtype: torch.dtype) -> tuple[int, ...]:
    """The adjacency itself holds these tensors."""
    if adjacency is None:
        return _NO_OPERATOR
    edges, (values, diagonal) = adjacency.edges, adjacency.entries(MASTER[dtype])
    loops = min(edges.num_src, edges.num_dst)
    return *addresses(edges.indptr, edges.src, values, diagonal), len(edges), loops


def _panels(weight: Tensor, transpose: bool, form: Form, dtype: torch.dtype) -> Tensor:
    weight, shape = weight.contiguous(), tuple(weight.shape)
    depth, width = shape[::-1] if transpose else shape
    blocks, steps = -(-width // LANES), (depth + 1) // 2 if dtype is torch.bfloat16 else depth
    panels = new_matrix((blocks * steps, LANES), weight)
    in_parts(
        dense.pack,
        dense.pack_threaded,
        count_parts(blocks, depth * width),
        *(KINDS[dtype], weight.data_ptr(), shape, transpose, form.identity, form.gain),
        panels.data_ptr(),
    )
    return panels


def _by_bands(
    adjacency: Adjacency, x: Tensor, scale: float, residual: Tensor | None, residual_scale: float
) -> tuple[Adjacency, Tensor | None, float]:
    """Sum a graph of high degree in bands of sources, each of which stays in the cache.

    Gives the last band, and the sum so far as its residual, with that one's scale.
    """
    count = min(int(len(adjacency.edges) / adjacency.num_dst / _EDGES_A_BAND), _MOST_BANDS)
    is_exact = x.dtype is MASTER[x.dtype]  # a partial sum is never rounded to bfloat16
    if count < 2 or adjacency.edges.is_batch or not is_exact:
        return adjacency, residual, residual_scale
    *bands, last = adjacency.bands(count, x.dtype)
    sums = new_matrix((adjacency.num_dst, x.shape[1]), x)
    for band in bands:
        _forward(
            band, Operands(x, residual=residual), Form(scale, residual_scale), None, None, sums
        )
        residual, residual_scale = sums, 1.0
    return last, sums, 1.0


def forward(
    adjacency: Adjacency | None,
    operands: Operands,
    form: Form,
    support: Tensor | None,
    alive: Tensor | None,
    out: Tensor,
) -> None:
    """Write Y without a norm and, where they are given, S and the bits."""
    if adjacency is not None and operands.x.nbytes > _CACHED_BYTES:
        x = operands.x.contiguous()
        adjacency, residual, residual_scale = _by_bands(
            adjacency, x, form.scale, operands.residual, form.residual_scale
        )
        operands = operands._replace(x=x, residual=residual)
        form = form._replace(residual_scale=residual_scale)
    _forward(adjacency, operands, form, support, alive, out)


def _forward(
    adjacency: Adjacency | None,
    operands: Operands,
    form: Form,
    support: Tensor | None,
    alive: Tensor | None,
    out: Tensor,
) -> None:
    x, residual, add, bias = _contiguous(operands.x, operands.residual, operands.add, operands.bias)
    dtype, (sources, depth), (rows, width) = x.dtype, x.shape, out.shape
    panels = None if operands.weight is None else _panels(operands.weight, False, form, dtype)
    csr = _csr(adjacency, dtype)
    in_parts(
        kernels.forward,
        kernels.forward_threaded,
        count_parts(rows, (rows + csr[4]) * max(depth, width)),
        *(KINDS[dtype], (sources, rows, depth, width), csr, (form.scale, form.residual_scale)),
        addresses(x, residual, panels, add, bias),
        gates(form.relu, form.mask),
        addresses(support, alive, out),
    )


def backward(
    gradient: Gradient, saved: Saved, form: Form, targets: Targets
) -> tuple[Tensor | None, Tensor | None]:
    """Write the `targets`, and return the gradients of the weight and of the bias."""
    sent, direct, support = _contiguous(gradient.sent, gradient.direct, saved.support)
    transposed = gradient.transposed
    if transposed is not None and sent.nbytes > _CACHED_BYTES:
        transposed, direct, _ = _by_bands(transposed, sent, gradient.scale, direct, 1.0)
    like, weight, total = direct if sent is None else sent, saved.weight, targets.total
    dtype, (sources, width) = like.dtype, like.shape
    rows = sources if transposed is None else transposed.num_dst
    depth = width if weight is None else weight.shape[0]
    csr = _csr(transposed, dtype)
    parts = count_parts(rows, (rows + csr[4]) * max(depth, width))
    panels = weight_shares = bias_shares = weight_grad = None
    if weight is not None and (targets.through is not None or total is not None):
        panels = _panels(weight, True, form, dtype)
    if weight is not None and targets.weight:
        weight_shares = new_matrix((parts * depth, width), weight)
    if targets.bias:
        bias_shares = like.new_empty((parts, width), dtype=MASTER[dtype])
    in_parts(
        kernels.backward,
        kernels.backward_threaded,
        parts,
        *(KINDS[dtype], (sources, rows, depth, width), csr),
        (gradient.scale, form.mask.scale, total.factor if total else 0.0),
        addresses(sent, direct, saved.alive, support, panels),
        total is not None and total.is_empty,
        addresses(
            targets.gated, targets.through, total and total.tensor, weight_shares, bias_shares
        ),
    )
    if weight_shares is not None:
        weight_grad = new_matrix((depth, width), weight_shares, leaves=True)
        shares_at, out_at = addresses(weight_shares, weight_grad)
        master = KINDS[dtype][1]
        in_parts(
            dense.add_shares, None, 1, master, shares_at, parts, (depth, width), form.gain, out_at
        )
    return weight_grad, None if bias_shares is None else bias_shares.sum(0)


def weight_gradients(unfinished: list[Tensor]) -> list[Tensor]:
    """`backward` has finished them, while their factors were in the cache."""
    return unfinished


def normalize(
    z: Tensor,
    weight: Tensor,
    bias: Tensor,
    norm: Norm,
    form: Form,
    alive: Tensor | None,
    out: Tensor,
) -> None:
    """Write dropout(relu(norm(Z))) to `out`, which may be `z`."""
    weight, bias = _contiguous(weight, bias)
    moments = (None, None) if norm.moments is None else norm.moments[:2]
    in_parts(
        norm_kernels.forward,
        norm_kernels.forward_threaded,
        count_parts(len(z), z.numel()),
        *(KINDS[z.dtype], tuple(z.shape), addresses(z, weight, bias, *moments), float(norm.eps)),
        gates(form.relu, form.mask),
        addresses(alive, out),
    )


def normalize_backward(
    grad: Tensor, z: Tensor, saved: Saved, norm: Norm, form: Form, out: Tensor
) -> tuple[Tensor, Tensor]:
    """Write dZ to `out`, which may be `z`. Returns the gradients of the norm's weight and bias."""
    grad, weight = _contiguous(grad, saved.norm_weight)
    moments = (None, None) if norm.moments is None else norm.moments[:2]
    parts = count_parts(len(z), z.numel())

    def sweep(sums: Tensor | None, shares: Tensor | None, z_grad: Tensor | None) -> None:
        in_parts(
            norm_kernels.backward,
            norm_kernels.backward_threaded,
            *(parts, KINDS[z.dtype], tuple(z.shape)),
            addresses(grad, saved.alive, z, weight, *moments, sums),
            *(float(norm.eps), form.mask.scale, addresses(shares, z_grad)),
        )

    needs_sums = norm.moments is not None and norm.moments.of_batch
    shares = weight.new_empty((parts, 2, len(weight)))
    sweep(None, shares, None if needs_sums else out)
    sums = shares.sum(0)
    if needs_sums:
        sweep(sums, None, out)
    return sums[0], sums[1]


def drop_entries(rows: Tensor, columns: Tensor, values: Tensor, mask: Mask) -> Tensor:
    """Dropout on the entries of a sparse matrix, with the mask that its dense form would get."""
    out = torch.empty_like(values)
    places = addresses(rows, columns, values, out)
    in_parts(sparse.drop, None, 1, KINDS[values.dtype][0], len(values), places, gates(False, mask))
    return out


def add_rounded(total: Tensor, term: Tensor, sign: int, rounding: float, out: Tensor) -> None:
    """total += sign · ((term + rounding) − rounding) in float64, and then out = total."""
    count, places = total.numel(), addresses(total, term, out)
    in_parts(
        exact.add,
        exact.add_threaded,
        count_parts(count, count),
        count,
        float(sign),
        rounding,
        places,
    )
