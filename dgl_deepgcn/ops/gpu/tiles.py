"""The size of each kernel's tile. They were chosen on an H100, and fit any card's shared memory."""

from functools import cache
from typing import Any

import torch
from triton import next_power_of_2

Tile = dict[str, Any]  # a launch's keyword arguments


def _fitted(size: int, most: int, least: int = 32) -> int:
    return max(least, min(next_power_of_2(size), most))


@cache
def gather(width: int, dtype: torch.dtype) -> Tile:
    return {"ROWS": 16, "COLUMNS": _fitted(width, 64), "EDGES": 4, "num_warps": 4, "num_stages": 1}


@cache
def pieces(width: int, dtype: torch.dtype) -> Tile:
    return {"ROWS": 8, "COLUMNS": _fitted(width, 64), "EDGES": 8, "num_warps": 4, "num_stages": 1}


@cache
def row_wise(width: int) -> Tile:
    columns = _fitted(width, 256)
    return {"ROWS": 2048 // columns, "COLUMNS": columns, "EDGES": 1, "num_warps": 4}


@cache
def product(depth: int, width: int, dtype: torch.dtype, precision: str) -> Tile:
    terms = _fitted(depth, 128 // dtype.itemsize, 16)
    return {"ROWS": 128, "COLUMNS": _fitted(width, 128), "TERMS": terms, "num_warps": 8, "num_stages": 3, "PRECISION": "chained" if precision == "tf32x3" and dtype is torch.float32 else "tf32"}


@cache
def weight_gradient(depth: int, width: int, dtype: torch.dtype, precision: str) -> Tile:
    rows, columns, terms = _fitted(depth, 128), _fitted(width, 128), 128 // dtype.itemsize
    warps = 8 if rows * columns > 8192 else 4
    return {"ROWS": rows, "COLUMNS": columns, "TERMS": terms, "num_warps": warps, "num_stages": 3, "PRECISION": precision}


@cache
def small(depth: int, width: int) -> Tile:
    padded = _fitted(depth, depth * 2)
    columns = _fitted(width, 8192 // padded)
    return {"PADDED": padded, "COLUMNS": columns, "EDGES": min(64, 4096 // padded), "num_warps": 4, "SUM": "tf32x3", "num_stages": 1}


@cache
def norm(width: int) -> Tile:
    columns = _fitted(width, width * 2)
    return {"ROWS": max(1, 2048 // columns), "COLUMNS": columns, "num_warps": 4 if columns <= 2048 else 16}
