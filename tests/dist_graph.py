"""Run as DistDGL's servers and trainers, by the example's own functions."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn.sampling import EDGE_WEIGHT, attach_degrees, count_degrees
from dgl_deepgcn.third_party import dgl


def example():
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / "distdgl.py"))


def awkward_digits():
    """Directed and weighted, with two self-loops on some nodes and none on most."""
    graph, random = example()["digits"](), torch.Generator().manual_seed(0)
    graph = dgl.remove_edges(graph, torch.randperm(graph.num_edges(), generator=random)[:3000])
    loops = torch.arange(300) % 200
    graph = dgl.add_edges(graph, loops, loops)
    graph.edata["weight"] = torch.rand(graph.num_edges(), generator=random) + 0.1
    graph.ndata["id"] = graph.nodes()
    return graph


@torch.no_grad()
def check(graph, whole):
    """Against the whole graph, and against the same blocks with the degrees of a local graph."""
    seeds = torch.arange(graph.rank(), graph.num_nodes(), 7)

    def sample(*fanouts, **options):
        sampler = dgl.dataloading.NeighborSampler(fanouts, **options)
        inputs, _, blocks = sampler.sample_blocks(graph, seeds)
        return graph.ndata["feat"][inputs], blocks

    with pytest.raises(dg.InputError, match=r"count_degrees\(graph\)"):
        attach_degrees(graph, sample(2)[1])
    count_degrees(graph, "weight")
    ids, feat = graph.ndata["id"][seeds], whole.ndata["feat"]
    model, conv = (
        dg.models.GCNII(64, 8, 10, 2).eval(),
        dg.nn.GraphConv(64, 5, allow_zero_in_degree=True),
    )
    for name in (None, "weight"):
        weight = whole.edata.get(name)
        x, blocks = sample(-1, -1)
        assert_close(model(attach_degrees(graph, blocks, name), x), model(whole, feat, weight)[ids])
        x, blocks = sample(-1)
        (block,) = attach_degrees(graph, blocks, name)
        found = conv(block, x, edge_weight=block.edata.get(EDGE_WEIGHT))
        assert_close(found, conv(whole, feat, edge_weight=weight)[ids])
    x, blocks = sample(2, 2)
    found = model(attach_degrees(graph, blocks), x)
    for block in blocks:
        for data in (block.srcdata, block.dstdata):
            data[dgl.NID] = graph.ndata["id"][data[dgl.NID]]
        del block.edata[dgl.EID]
    assert_close(found, model(attach_degrees(whole, blocks), x))


if __name__ == "__main__":
    functions = example()
    graph = functions["connect"](Path(sys.argv[1]))
    check(graph, awkward_digits())
    functions["train"](graph, epochs=10)
