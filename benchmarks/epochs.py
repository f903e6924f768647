"""One contender's epochs on a whole graph on the CPU: a training step and a validation pass."""

import time
from functools import partial

import torch
import torch.nn.functional as F
from graphs import dataset
from measuring import in_turns, peak_bytes
from peer_models import LIBRARIES, TAKES_SPARSE, Peer

import dgl_deepgcn as dg

SECONDS_A_TURN, WARM_UPS = 0.15, 5
MOSTLY_ZEROS = 0.15  # the share of entries below which features count as a bag of words
WORTH_TRYING_DENSE = 1e6  # entries


class Epochs:
    """`name` is "fit" or "bf16" for `dg.fit`, "own loop" for ours in the peers' loop, or a peer.

    A bag of words reaches every own loop as a CSR tensor. A peer takes a small one dense, if that
    is faster for it.
    """

    def __init__(self, name, graph):
        self.name, self.data = name, dataset(graph)
        dense = self.data.feat
        is_sparse = dense.count_nonzero() < MOSTLY_ZEROS * dense.numel()
        self.sparse = dense.to_sparse_csr() if is_sparse else None

    def prepare(self, build):
        """Build the model, and give some of its first logits."""
        data = self.data
        dg.seed_everything(0)
        self.model = model = build(data.num_features, out_feats=data.num_classes)
        self.feat = data.feat if self.sparse is None else self.sparse
        if self.name in LIBRARIES:
            self._become_peer(model)
        elif isinstance(model, dg.models.SGC):  # as the peers' layers are told cached=True
            self.forward = model.bind(data.graph, self.feat)
        else:
            self.forward = partial(model, data.graph, self.feat)
        self.optimizer = torch.optim.Adam(self.model.eval().parameters(), lr=1e-3, fused=True)
        with torch.no_grad():
            started, logits = time.perf_counter(), self.forward()[:2000].numpy().copy()
        self.seconds = 4 * (time.perf_counter() - started)
        return logits

    def _become_peer(self, ours):
        def way(feat):
            library = LIBRARIES[self.name](self.data.graph)
            return Peer(library, ours, sparse=feat is self.sparse), feat

        dense = self.data.feat
        if self.sparse is None or type(ours).__name__.lower() not in TAKES_SPARSE:
            ways = [way(dense)]
        elif dense.numel() > WORTH_TRYING_DENSE:
            ways = [way(self.sparse)]
        else:
            ways = [way(self.sparse), way(dense)]
            steps = [lambda model=model, x=x: model(x).sum().backward() for model, x in ways]
            sparse_seconds, dense_seconds = in_turns(*steps)
            ways = ways if sparse_seconds < dense_seconds else ways[::-1]
        self.model, self.feat = ways[0]
        self.forward = partial(self.model, self.feat)

    def held(self):
        """The bytes that a step keeps for backward, beside the features. It also warms up."""
        held = {}

        def note(tensor):
            if tensor.layout == torch.strided and tensor.data_ptr() != self.data.feat.data_ptr():
                held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self._step()
        for _ in range(WARM_UPS if self.seconds < 1 else 0):
            self._step()
            self._validate()
        return sum(held.values())

    def turn(self):
        if self.name in ("fit", "bf16"):
            precision = "bf16" if self.name == "bf16" else "fp32"
            epochs = 2 + int(SECONDS_A_TURN / self.seconds)
            options = {"epochs": epochs, "patience": epochs, "lr": 1e-3, "precision": precision}
            history = dg.fit(self.model, self.data, progress=False, **options).history
            self.seconds = history[-1].seconds
            return [epoch.seconds for epoch in history[1:]]  # the first also binds the inputs
        times = []
        while sum(times) < SECONDS_A_TURN:
            started = time.perf_counter()
            self._step()
            self._validate()
            times.append(time.perf_counter() - started)
        return times

    def peak(self):
        return peak_bytes()

    def _loss(self, logits, labels):
        if labels.dim() == 2:
            return F.binary_cross_entropy_with_logits(logits, labels.float())
        return F.cross_entropy(logits, labels)

    def _step(self):
        self.model.train()
        self.optimizer.zero_grad()
        train = self.data.train
        loss = self._loss(self.forward()[train], self.data.labels[train])
        loss.backward()
        self.optimizer.step()
        loss.item()

    @torch.no_grad()
    def _validate(self):
        if len(valid := self.data.valid):
            self.model.eval()
            logits, labels = self.forward()[valid], self.data.labels[valid]
            self._loss(logits, labels).item()
            (logits.argmax(1) == labels).sum().item()
