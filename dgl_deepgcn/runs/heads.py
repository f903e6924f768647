"""One of our models under a head for whole graphs or for links, as an estimator."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field, PrivateAttr
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset, LinkDataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel, GraphPredictor, LinkPredictor, build_model
from dgl_deepgcn.models.registry import MODELS, hidden_width
from dgl_deepgcn.runs.estimator import Log
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.training.regimes.examples import graph_outputs, in_large_batches

_KEYS = "node_keys"  # in the state, beside the module's own tensors


class _WithHead(Network):
    def _encoder(self, edge_feats: int = 0) -> GraphModel:
        """Its outputs have the hidden width, even if it has no hidden layer."""
        options, width = self.model, hidden_width(self.model)
        if "hidden_feats" not in MODELS[options.model].option_names():
            options = options.model_copy(update={"hidden": None})
        return build_model(options, self.in_feats, width, edge_feats)

    def input(self, dataset: Dataset) -> ops.Features:
        raise InputError(f"This model predicts for {self.example}s, and this needs one for nodes.")


class GraphNetwork(_WithHead):
    """A `GraphPredictor`. Only a model that takes `edge_feats` reads the edges' features."""

    example: ClassVar[str] = "graph"

    categories: list[list[int]] = Field(default_factory=list)
    """The counts of the nodes' categories, and of the edges'. Set by fitting."""

    def fit_predict(
        self, dataset: Dataset, progress: str = "", checkpoint: Path | None = None
    ) -> tuple[Tensor, Log]:
        predictions, log = super().fit_predict(dataset, progress, checkpoint)
        if dataset.num_edge_features and not self.edge_feats and log.warning is None:
            log.warning = f"{self.model.model} does not read the edges' features; deepgcn does."
        return predictions, log

    def predict(self, dataset: Dataset) -> Tensor:
        return self._predictions(dataset, graph_outputs(self.module, self._as_read(dataset)))

    @torch.no_grad()
    def embed(self, dataset: Dataset) -> Tensor:
        batches = in_large_batches(self.module, self._as_read(dataset))
        return torch.cat([self.module.embed(batch, batch.feat) for batch in batches])

    def _as_read(self, dataset: Dataset) -> Any:
        graphs = super()._as_read(dataset)
        if self.categories and self.categories != _categories_of(graphs):
            raise InputError(
                "These graphs' categories are not those of the model's training data. "
                "Read them with Dataset.from_dgl(graphs, like=training_data)."
            )
        return graphs

    def _measure(self, dataset: Dataset) -> None:
        self.in_feats, self.edge_feats = dataset.num_features, dataset.num_edge_features
        self.categories = _categories_of(dataset)

    def _build(self) -> Any:
        options = self.model
        encoder = self._encoder(self.edge_feats)
        pooling = options.pooling or "mean"
        return GraphPredictor(encoder, self.out_feats, pooling, bool(options.virtual_node))


def _categories_of(graphs: Any) -> list[list[int]]:
    return [list(graphs.categories), list(graphs.edge_categories)]


class LinkNetwork(_WithHead):
    """A `LinkPredictor`. In another graph, a node that it does not know has a vector of zeros."""

    example: ClassVar[str] = "pair"

    num_nodes: int = 0
    """Those that have a learned vector. Set by fitting."""
    _keys: Tensor | None = PrivateAttr(default=None)

    def predict(self, dataset: Dataset) -> Tensor:
        logits = self.scorer(dataset)(self._as_read(dataset).pairs)
        return self._predictions(dataset, logits[:, None])

    @torch.no_grad()
    def scorer(self, dataset: Dataset) -> Callable[[Tensor], Tensor]:
        """What scores any pairs (count, 2) of the dataset's nodes."""
        links = self._as_read(dataset)
        score = self._for_nodes_of(links).scorer(links.matrix(), self._features(links))
        return torch.no_grad()(score)

    @torch.no_grad()
    def embed(self, dataset: Dataset) -> Tensor:
        links = self._as_read(dataset)
        return self._for_nodes_of(links).embed(links.matrix(), self._features(links))

    def count_known(self, dataset: LinkDataset) -> int:
        """Of the dataset's nodes, those that have a learned vector."""
        if self._keys is None or dataset.keys is None:
            return self.num_nodes
        return int(torch.isin(dataset.keys, self._keys).sum())

    def state(self) -> dict[str, Tensor]:
        return super().state() | ({} if self._keys is None else {_KEYS: self._keys})

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._keys = state.get(_KEYS)
        super().load_state({name: state[name] for name in state if name != _KEYS})

    def _features(self, dataset: Dataset) -> ops.Features | None:
        return dataset.feat.float() if dataset.num_features else None

    def _measure(self, dataset: Dataset) -> None:
        assert isinstance(dataset, LinkDataset)
        width = self.model.embedding
        if width is None:
            width = 0 if dataset.num_features else hidden_width(self.model)
        self.in_feats = dataset.num_features + width
        if not self.in_feats:
            raise InputError(
                "Without features the model needs an embedding. Leave --embedding out."
            )
        self.num_nodes = dataset.num_nodes if width else 0
        self._keys = dataset.keys if width else None

    def _build(self) -> Any:
        options = self.model
        return LinkPredictor(
            self._encoder(),
            options.decoder or "ncn",
            num_nodes=self.num_nodes,
            embedding_feats=options.embedding,
            dropout=options.decoder_dropout,
        )

    def _calibrate(self, dataset: Dataset, outputs: Tensor) -> None:
        """Only the order of the scores counts."""

    def _for_nodes_of(self, dataset: LinkDataset) -> LinkPredictor:
        module = self.module
        if self._keys is None or dataset.keys is None or self._keys.equal(dataset.keys):
            return module
        known, order = self._keys.sort()
        places = torch.searchsorted(known, dataset.keys).clamp_(max=len(known) - 1)
        rows = module.embedding[order[places]] * (known[places] == dataset.keys)[:, None]
        return copy.deepcopy(module, memo={id(module.embedding): nn.Parameter(rows)})


NETWORKS: dict[str, type[Network]] = {
    kind.example: kind for kind in (Network, GraphNetwork, LinkNetwork)
}
