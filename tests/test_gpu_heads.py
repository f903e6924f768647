"""Whole graphs and links on the GPU's path: the host's results, and few waits in a step."""

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn.models import GCN, DeepGCN, GraphPredictor, LinkPredictor
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training import fitting
from tests.device import DEVICE, Watcher
from tests.test_whole_graphs import awkward_graphs, dataset_of


def on_both(monkeypatch, build, data, **options):
    """The outputs on the host and on the device, and there the waits of the last step."""
    waits, step = [], fitting.Loop._step

    def watched(*arguments):
        with Watcher() as watcher:
            loss = step(*arguments)
        waits.append(watcher.counts["waits"])
        return loss

    def outputs(**place):
        dg.seed_everything(0)
        return dg.fit(build(), data, epochs=1, progress=False, **place, **options).logits

    on_host = outputs()
    monkeypatch.setattr(fitting.Loop, "_step", watched)
    return on_host, outputs(device=DEVICE, backend="triton"), waits[-1]


def test_whole_graphs(monkeypatch):
    def build():
        encoder = DeepGCN(3, 8, 8, num_layers=2, edge_feats=2, feed_forward=False)
        return GraphPredictor(encoder, 1, virtual_node=True)

    on_host, on_device, waits = on_both(monkeypatch, build, dataset_of(awkward_graphs()), lr=1e-4)
    assert_close(on_device, on_host, atol=2e-3, rtol=2e-3)
    assert waits == 0


@pytest.mark.parametrize(("decoder", "most_waits"), [("mlp", 0), ("ncn", 4)])
def test_links(monkeypatch, decoder, most_waits):
    pairs = torch.stack(dgl.rand_graph(12, 40).edges(), 1)
    held_out = pairs[:4], torch.randint(12, (6, 2))
    data = dg.LinkDataset.from_pairs(pairs, held_out, num_nodes=12, allow_repeats=True)
    draw = torch.randint  # the same negatives on any device
    monkeypatch.setattr(
        torch, "randint", lambda *sizes, device, **_: draw(*sizes, device="cpu").to(device)
    )
    on_host, on_device, waits = on_both(
        monkeypatch, lambda: LinkPredictor(GCN(8, 8, 8, 1), decoder, num_nodes=12), data, lr=1e-4
    )
    assert_close(on_device, on_host, atol=2e-3, rtol=2e-3)
    assert waits <= most_waits
