"""The index operations on the host. `gpu.launch` has most, with the same results."""

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph.cpu import kernels
from dgl_deepgcn.graph.pattern import Pattern, Room


def as_array(tensor: Tensor) -> np.ndarray:
    """The same memory. `Tensor.numpy` would leave a caller's tensor unable to be resized."""
    tensor = tensor.detach().contiguous()
    return np.from_dlpack(tensor) if tensor.untyped_storage().resizable() else tensor.numpy()


def _pattern(arrays: tuple[np.ndarray, ...]) -> Pattern:
    return Pattern(*map(torch.from_numpy, arrays))


def group(src: Tensor, dst: Tensor, num_dst: int, skip_loops: bool) -> Pattern:
    """Sort edges by destination, and otherwise keep their order."""
    return _pattern(kernels.group(as_array(src), as_array(dst), num_dst, skip_loops))


def destinations(indptr: Tensor, count: int) -> Tensor:
    """The row of each of the `count` edges."""
    degrees = np.diff(as_array(indptr))
    return torch.from_numpy(np.repeat(np.arange(len(degrees), dtype=np.int32), degrees))


def select(indptr: Tensor, src: Tensor, keep: Tensor, has_slack: bool = False) -> Pattern:
    """The edges where `keep` is true. Only a GPU leaves slack in place of the others."""
    assert not has_slack
    return _pattern(kernels.select(as_array(indptr), as_array(src), as_array(keep)))


def bands(
    indptr: Tensor, src: Tensor, values: Tensor, num_src: int, count: int
) -> tuple[Tensor, ...]:
    """The same three parts, of the `count` bands of columns put one below the other."""
    parts = kernels.bands(as_array(indptr), as_array(src), as_array(values), num_src, count)
    return tuple(map(torch.from_numpy, parts))


def rows(
    indptr: Tensor, src: Tensor, ids: Tensor, fanout: int, seed: int, room: Room | None
) -> Pattern:
    """The rows `ids`, or `fanout` edges of each at random. Only a GPU takes a `room`."""
    assert room is None
    like = np.empty(0, np.int32 if len(src) < 2**31 else np.int64)
    arrays = as_array(indptr), as_array(src), as_array(ids)
    return _pattern(kernels.rows(*arrays, fanout, seed, like))


def renumber(
    src: Tensor, ids: Tensor, induced: bool, numbers: Tensor, room: Room | None
) -> tuple[Tensor, Tensor]:
    """Number `ids` first, then the other sources as they are met: the new `src`, and their ids.

    If `induced`, the others stay `UNNUMBERED`. So does all of the scratch table `numbers`.
    """
    assert room is None
    renumbered, src_ids = kernels.renumber(as_array(src), as_array(ids), induced, numbers.numpy())
    return torch.from_numpy(renumbered), torch.from_numpy(src_ids)


def all_but(dropped: int, size: int, seed: int, stream: int, device: torch.device) -> Tensor:
    """A mask with exactly `dropped` < `size` false entries. A seed has one for each `stream`."""
    lots = kernels.lots(size, seed, stream)  # all distinct
    return torch.from_numpy(lots >= np.partition(lots, dropped)[dropped])


def distinct_rows(table: Tensor, most: int) -> tuple[Tensor, Tensor] | None:
    """The distinct rows, and which one each row is. None if they are more than `most`."""
    exact = table.to(torch.promote_types(table.dtype, torch.float32))
    firsts, kinds = map(torch.from_numpy, kernels.distinct_rows(as_array(exact), most))
    return None if len(firsts) > most else (table.index_select(0, firsts), kinds)


def fold(
    indptr: Tensor,
    src: Tensor,
    weight: Tensor | None,
    src_scale: Tensor | None,
    dst_scale: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """weight · src_scale[src] · dst_scale[dst] for each edge, where None stands for ones."""
    weights, src_scales, dst_scales = (
        np.empty(0) if part is None else as_array(part.double())
        for part in (weight, src_scale, dst_scale)
    )
    values = torch.empty(len(src), dtype=dtype, device=src.device)
    kernels.fold(as_array(indptr), as_array(src), weights, src_scales, dst_scales, values.numpy())
    return values
