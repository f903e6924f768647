"""The size of each kernel's tile. They were chosen on an H100, and fit any card's shared memory."""

from functools import cache
from typing import Any

import torch
from triton import next_power_of_2

Tile = dict[str, Any]  # a launch's keyword arguments


def _fitted(size: int, most: int, least: int = 32) -> int:
    return max(least, min(next_power_of_2(size), most))


@cache
def gather(width: int) -> Tile:
    return {"ROWS": 16, "COLUMNS": _fitted(width, 64), "EDGES": 4, "num_warps": 4, "num_stages": 1}


@cache
def pieces(width: int) -> Tile:
    return {"ROWS": 4, "COLUMNS": _fitted(width, 128), "EDGES": 8, "num_warps": 2, "num_stages": 1}


@cache
def reduction(width: int, of_rows: bool) -> Tile:
    """For messages, which may be as narrow as one head's score."""
    if width >= 32:
        return gather(width) if of_rows else pieces(width)
    columns = next_power_of_2(width)
    rows = max(16, 128 // columns)
    return {"ROWS": rows, "COLUMNS": columns, "EDGES": 8, "num_warps": 4, "num_stages": 1}


@cache
def edge_wise(width: int) -> Tile:
    columns = _fitted(width, 64, least=1)
    return {"ROWS": min(512, 2048 // columns), "COLUMNS": columns, "num_warps": 4, "num_stages": 1}


@cache
def row_wise(width: int) -> Tile:
    columns = _fitted(width, 256)
    return {"ROWS": 2048 // columns, "COLUMNS": columns, "EDGES": 1, "num_warps": 4}


@cache
def product(depth: int, width: int, dtype: torch.dtype) -> Tile:
    if dtype is torch.float32:
        rows, columns, terms, warps = 128, 64, 32, 8
    else:
        rows, columns, terms, warps = 128 if depth > 512 else 64, 128, 64, 4
    tile = {"ROWS": rows, "COLUMNS": _fitted(width, columns), "TERMS": _fitted(depth, terms, 16)}
    return {**tile, "num_warps": warps, "num_stages": 3}


@cache
def small(depth: int, width: int) -> Tile:
    padded = _fitted(depth, 2 * depth)
    tile = {"PADDED": padded, "COLUMNS": _fitted(width, 64), "EDGES": min(64, 4096 // padded)}
    return {**tile, "num_warps": 4 if padded <= 64 else 8, "num_stages": 1}


@cache
def norm(width: int) -> Tile:
    columns = _fitted(width, width * 2)
    return {
        "ROWS": max(1, 2048 // columns),
        "COLUMNS": columns,
        "num_warps": 4 if columns <= 2048 else 16,
    }
