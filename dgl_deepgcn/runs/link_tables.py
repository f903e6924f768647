"""Links in a user's tables: the candidates that are tried, and what a saved model answers."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd
import torch

from dgl_deepgcn.config import ModelOptions, PredictOptions, RunConfig, TrainOptions
from dgl_deepgcn.data import Dataset, LinkDataset
from dgl_deepgcn.data.checksum import bytes_of
from dgl_deepgcn.data.splits import RANDOM_SPLITS, parse_split
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note, note_to_stderr
from dgl_deepgcn.runs.card import Card
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.evaluation import Evaluation
from dgl_deepgcn.runs.heads import LinkNetwork
from dgl_deepgcn.runs.links import LinkSelection, heuristics
from dgl_deepgcn.runs.records import Job
from dgl_deepgcn.runs.selection import Selection
from dgl_deepgcn.runs.suggestions import check_top, shortlist_size, suggest
from dgl_deepgcn.runs.table_source import TableSource
from dgl_deepgcn.tables.drift import Drift
from dgl_deepgcn.tables.links import LinkSchema, LinkTables, read_links
from dgl_deepgcn.tables.reading import TableLike
from dgl_deepgcn.tasks import Links, Task
from dgl_deepgcn.third_party import dgl

_FOR_LABELS = (
    *("label", "label_separator", "unlabelled", "keep_class"),
    *("directed", "split_column", "edge_time", "inductive"),
    *("read_direction", "top_k", "start_from", "add_nodes"),
)
_TRAINING = {"epochs": 100, "patience": 15, "monitor": "score", "lr": 0.01, "weight_decay": 0.0}
_STEPS, _LARGEST_BATCH = 16, 2**19  # so that an epoch's time grows as the graph does
_MOST_REPLACED = 0.1  # the share of the ids that may give way to new ones
# Reads the columns, or else only the shape of the graph. It carries over to new nodes.
_INDUCTIVE: dict[str, Any] = {
    "model": "gcn",
    "layers": 2,
    "bias": True,
    "self_weight": True,
    "dropout": 0.1,
    "input_dropout": False,
    "embedding": 0,
}
# Learns a vector for each node, and smooths it over the graph.
_EMBEDDINGS: dict[str, Any] = {"model": "sgc", "layers": 2, "dropout": 0.0, "embedding": 64}
_SUIT_ANY_MODEL = {"layers", "hidden", "dropout", "drop_edge", "decoder", "decoder_dropout"}


class LinkTableData(TableSource):
    """The links of the edge table."""

    def __init__(
        self,
        config: RunConfig,
        nodes: TableLike | None,
        edges: TableLike | None,
        task: Task | None = None,
        estimators: Iterable[Estimator] = (),
        progress: bool = True,
    ) -> None:
        super().__init__(config, nodes, edges, task, estimators, progress)
        if given := [name for name in _FOR_LABELS if config.given().get(name)]:
            raise InputError(f"The option {given[0]} is for labels of nodes, not for links.")
        if config.data.split is not None and config.tables.split_time is not None:
            raise InputError("Choose either --split or --split-time.")
        if edges is None and nodes is None:
            raise InputError("Links are learned from an edge table. Give --edges.")

    @cached_property
    def tables(self) -> LinkTables:
        edges = self.nodes if self.edges is None else self.edges  # a NetworkX graph holds both
        assert edges is not None
        return read_links(self.nodes, edges, self.config.tables, self._note)

    def splits(self) -> list[str]:
        return [self._dataset.split]

    def dataset(self, split: str) -> Dataset:
        return self._dataset

    def fingerprint(self) -> dict[str, Any]:
        return self._fingerprint

    def candidates(self) -> list[Estimator]:
        dataset, model = self._dataset, self.config.model
        is_bipartite, has_columns = dataset.num_sources is not None, dataset.num_features > 0
        size = min(max(TrainOptions().batch_size, len(dataset.links) // _STEPS), _LARGEST_BATCH)
        given = model.model_dump(exclude_unset=True)
        training = TrainOptions.among(
            {**_TRAINING, "batch_size": size, **self.config.training.model_dump(exclude_unset=True)}
        )

        def network(name: str, options: dict[str, Any], reads_columns: bool) -> Estimator:
            chosen = ModelOptions.among({"decoder": "mlp" if is_bipartite else "ncn", **options})
            name = f"{chosen.model}-{chosen.decoder}{name}"
            return LinkNetwork(
                name=name, model=chosen, training=training, reads_columns=reads_columns
            )

        if self.has_model:
            learned = {} if has_columns else {"embedding": model.hidden or _EMBEDDINGS["embedding"]}
            networks = [network("", learned | given, has_columns)]
        else:
            suiting = {name: given[name] for name in _SUIT_ANY_MODEL & set(given)}
            networks = [network("-embeddings", _EMBEDDINGS | suiting, reads_columns=False)]
            if has_columns or not is_bipartite:  # else it could learn only the popularity
                networks.insert(0, network("", _INDUCTIVE | given, has_columns))
        return self._with_own([*heuristics(is_bipartite), *networks])

    def selection(self, split: str) -> Selection:
        """A model that the user has named is kept."""
        plain = heuristics(self._dataset.num_sources is not None)
        baselines = tuple(each.name for each in plain) if self.has_model else ()
        return LinkSelection(self._dataset, baselines)

    def card(self, evaluation: Evaluation, job: Job) -> Card:
        schema = self.tables.schema.model_dump()
        return Card(ensemble=evaluation.ensemble, seed=job.seed, tables=schema)

    def predictions(self, evaluation: Evaluation) -> pd.DataFrame:
        """The held-out links and their negatives, as they were scored."""
        dataset, (chosen,) = self._dataset, evaluation.team
        columns = dataset.example_columns() | self.tables.named(dataset.pairs)
        return pd.DataFrame(columns | dataset.fitted_task.columns(chosen.predictions))

    @cached_property
    def _dataset(self) -> LinkDataset:
        config, tables, by_time = self.config, self.tables, self.config.tables.split_time
        offered = {"random": RANDOM_SPLITS}
        (_, seed), *more = parse_split(config.data.split or "random:0", offered, "your tables")
        if more:
            raise InputError("Tables take one split, such as random:0.")
        assert tables.edges is not None
        dataset = LinkDataset.from_graph(
            dgl.graph(tuple(torch.from_numpy(tables.pairs).T), num_nodes=tables.num_nodes),
            tables.fit_features(config.tables),
            edge_time=None if by_time is None else tables.times(by_time, config.tables),
            negatives=config.data.negatives,
            seed=seed or 0,
            num_sources=tables.num_sources,
            keys=tables.keys,
            structure=tables.structure,
            task=self.task,
            metric=config.selection.metric,
            name=tables.edges.name,
            split=f"random:{seed}" if by_time is None else "time",
        )
        self._note(repr(dataset))
        return dataset

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return self._fingerprint_of(self._dataset, zlib.crc32(bytes_of(self.tables.keys).data))


class LinkAnswers:
    """A saved model on a graph: all the edges of a table, or a `LinkDataset`'s training links."""

    def __init__(
        self,
        card: Card,
        edges: TableLike | Dataset,
        nodes: TableLike | None,
        options: PredictOptions,
        progress: bool,
    ) -> None:
        if not isinstance(card.ensemble.task, Links):
            raise InputError(
                f"This model is for {card.ensemble.task.kind}. Only one that was trained with "
                "--task links suggests links or scores pairs."
            )
        if options.only or options.add_nodes:
            raise InputError("--only and --add-nodes are for labels of nodes, not for links.")
        (self.estimator,), self.options, self.progress = card.ensemble.members, options, progress
        self.note: Note = note_to_stderr(progress)
        if card.tables is None:
            if not isinstance(edges, LinkDataset):
                raise InputError("This model was trained on a dataset of links. Give it one.")
            self.tables, self.dataset = LinkTables.numbered(edges.num_nodes), edges
        elif isinstance(edges, Dataset):
            raise InputError("This model was trained on tables. Give it --edges.")
        else:
            self._read(LinkSchema.model_validate(card.tables), edges, nodes)

    def suggestions(self, top: int) -> pd.DataFrame:
        check_top(top)
        if size := shortlist_size(self.dataset, top):
            self.note(f"scoring for each node the {size:,} others that are nearest, or most linked")
        return self._table(*suggest(self.dataset, self._scorer(), top, self.progress))

    def scores(self, pairs: TableLike) -> pd.DataFrame:
        numbers = self.tables.read_pairs(pairs, self.options, self.note)
        return self._table(numbers, self._scorer()(numbers))

    def _read(self, schema: LinkSchema, edges: TableLike, nodes: TableLike | None) -> None:
        self.options = self.options.with_defaults(schema.spelling)
        self.tables = tables = read_links(nodes, edges, self.options, self.note, schema)
        has_columns = self.estimator.reads_columns and schema.encoder is not None
        self.dataset = LinkDataset.from_pairs(
            tables.pairs,
            num_nodes=tables.num_nodes,
            feat=tables.features(schema, self.options, self.note) if has_columns else None,
            num_sources=tables.num_sources,
            keys=tables.keys,
            structure=tables.structure,
        )
        if isinstance(self.estimator, LinkNetwork) and self.estimator.num_nodes:
            self._check_ids(self.estimator, str(schema.roles["source"]))

    def _check_ids(self, network: LinkNetwork, column: str) -> None:
        """If many ids are gone and as many are new, they may only be spelled in another way."""
        known, drift = network.count_known(self.dataset), Drift({})
        new, gone = self.dataset.num_nodes - known, network.num_nodes - known
        if min(new, gone) > _MOST_REPLACED * min(self.dataset.num_nodes, network.num_nodes):
            drift.changes[column] = (
                f"and the other end have {new:,} new ids and lack {gone:,} that the model has "
                "vectors for, as when 007 is read as 7"
            )
        drift.check(self.options.accept_changed, self.note)
        if new:
            self.note(f"new nodes, which have no learned vector of their own: {new:,}")

    def _scorer(self) -> Any:
        if hasattr(self.estimator, "scorer"):
            return self.estimator.scorer(self.dataset)

        def score(pairs: torch.Tensor) -> torch.Tensor:
            labels, none = torch.zeros(len(pairs), 2), self.dataset.train
            asked = replace(self.dataset, pairs=pairs, labels=labels, valid=none, test=none)
            return self.estimator.predict(asked)[:, 0]

        return score

    def _table(self, pairs: torch.Tensor, scores: torch.Tensor) -> pd.DataFrame:
        return pd.DataFrame({**self.tables.named(pairs), "score": scores.numpy()})
