"""Prints the peak memory of some runs over the planner's estimate. It needs its own process."""

import ctypes
import json
import re
import warnings
from pathlib import Path
from unittest.mock import patch

import scipy.sparse as sp
import torch

import dgl_deepgcn as dg
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training.plan import _Planner

CASES = {
    "classes": (20_000, 16, 1000, {}),
    "labels beside sparse features": (50_000, 4000, 10, {"label_input": 0.5}),
    # Above 32 MB an array has pages of its own, so the peak does not vary with the heap.
    "smoothing": (18_000, 16, 500, {"correct_and_smooth": True}),
}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak_over_estimate(nodes, width, classes, options):
    ids = torch.arange(nodes)
    entries = [1.0] * 4 * nodes, (ids.repeat(4), torch.randint(width, (4 * nodes,)))
    feat = sp.csr_matrix(entries, (nodes, width), dtype="float32")
    graph = dgl.rand_graph(nodes, 5 * nodes)
    data = dg.Dataset(graph, feat, ids % classes, train=ids[100:], valid=ids[:100])
    model = GCNII(width + (classes if "label_input" in options else 0), 64, classes, 8)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    with patch.object(_Planner, "fits", autospec=True, return_value=True) as fits:
        dg.fit(model, data, epochs=2, progress=False, **options)
    return (resident("VmHWM") - before) / fits.call_args.args[1].peak_bytes


if __name__ == "__main__":
    warnings.simplefilter("ignore", dg.errors.CollapseWarning)
    for _, *case in CASES.values():  # loads the kernels
        peak_over_estimate(5000, *case)
    print(json.dumps({name: peak_over_estimate(*case) for name, case in CASES.items()}))
