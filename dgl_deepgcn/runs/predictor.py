"""A saved model, applied to tables or to a dataset."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dgl_deepgcn.config import PredictOptions, takes
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.catalog import preparation_of
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note, note_to_stderr
from dgl_deepgcn.runs.card import Card, read_model, write_model
from dgl_deepgcn.runs.ensemble import Ensemble
from dgl_deepgcn.runs.folder import MODEL
from dgl_deepgcn.runs.named_data import by_example
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.tables.lazy import LazyTable
from dgl_deepgcn.tasks import Task

if TYPE_CHECKING:
    import pandas as pd

    from dgl_deepgcn.runs.explanation import Explanation
    from dgl_deepgcn.tables.reading import TableLike
    from dgl_deepgcn.tables.schema import NewTables

_BEARABLE_LOSS = 0.1  # of validation score, if there are no labels to read


class Answer(NamedTuple):
    predictions: "pd.DataFrame | LazyTable"
    embeddings: "pd.DataFrame | None"


@dataclass(frozen=True, eq=False)
class Predictor:
    """Any run's model. It applies to the same graph, a grown one, or another with the same columns.

    Example:
        >>> import dgl_deepgcn as dg
        >>> files = "examples/tables/nodes.csv", "examples/tables/edges.csv"
        >>> run = dg.fit_tables(*files, label="sport", model="gcn", epochs=30, progress=False)
        >>> run.predictor.save("club.safetensors")
        >>> predictor = Predictor.load("club.safetensors")
        >>> predictor.classes
        ['climbing', 'cycling', 'running']
        >>> len(predictor.predict(*files, progress=False))
        400
        >>> predictor.embed(*files, progress=False).shape
        (400, 65)
    """

    card: Card

    @property
    def task(self) -> Task:
        """What it predicts."""
        return self.card.ensemble.task

    @property
    def classes(self) -> list[str]:
        """The names of the classes, the labels or the quantities."""
        return self.task.names

    @takes(PredictOptions)
    def predict(
        self,
        nodes: "TableLike | Dataset",
        edges: "TableLike | None" = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> "pd.DataFrame":
        """A row for each row of `nodes`, as in the run's predictions.csv, up to `warning`.

        Args:
            nodes: As for `fit_tables`. A model that was trained on a named dataset takes a
                `Dataset`, whose training labels it may read.
            edges: As for `fit_tables`.
            progress: Whether to say on stderr what was read.
        """
        checked, note = PredictOptions.checked(options), note_to_stderr(progress)
        return self.answer(nodes, edges, checked, note).predictions[:]

    @takes(PredictOptions)
    def embed(
        self,
        nodes: "TableLike | Dataset",
        edges: "TableLike | None" = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> "pd.DataFrame":
        """A row for each row of `nodes`: its id, and what the best network's last layer reads.

        Args:
            nodes: As for `predict`.
            edges: As for `predict`.
            progress: Whether to say on stderr what was read.
        """
        checked, note = PredictOptions.checked(options), note_to_stderr(progress)
        return self.answer(nodes, edges, checked, note, with_embeddings=True).embeddings

    @takes(PredictOptions, without={"only"})
    def explain(
        self,
        node: Any,
        nodes: "TableLike",
        edges: "TableLike | None" = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> "Explanation":
        """The columns and neighbours that moved one node's prediction, the strongest first.

        Args:
            node: Its id.
            nodes: As for `predict`.
            edges: As for `predict`.
            progress: Whether to say on stderr what was read, and show a bar.
        """
        from dgl_deepgcn.runs.explanation import explain

        if self.card.tables is None or self.task.kind == "links":
            raise InputError("Only a model of a node table's labels can be explained.")
        checked, ids = PredictOptions.checked(options), (str(node),)
        tables, ensemble, dataset = self._read(nodes, edges, checked, note_to_stderr(progress), ids)
        return explain(ensemble, dataset, tables, ids[0], progress)

    @takes(PredictOptions, without={"only"})
    def suggest(
        self,
        edges: "TableLike | Dataset",
        nodes: "TableLike | None" = None,
        *,
        top: int = 10,
        progress: bool = True,
        **options: Any,
    ) -> "pd.DataFrame":
        """For a model of links: each node's likeliest new ones, as `source`, `target` and `score`.

        Args:
            edges: All known edges. A model that was trained on a named dataset takes a `Dataset`.
            nodes: The node table, if the model reads its columns.
            top: How many for each node.
            progress: Whether to say on stderr what was read.
        """
        from dgl_deepgcn.runs.link_tables import LinkAnswers

        checked = PredictOptions.checked(options)
        return LinkAnswers(self.card, edges, nodes, checked, progress).suggestions(top)

    @takes(PredictOptions, without={"only"})
    def score_pairs(
        self,
        pairs: "TableLike",
        edges: "TableLike | Dataset",
        nodes: "TableLike | None" = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> "pd.DataFrame":
        """For a model of links: `source`, `target` and `score` for each row of `pairs`.

        Args:
            pairs: A table with the two ends, as the edge table has them.
            edges, nodes, progress: As for `suggest`.
        """
        from dgl_deepgcn.runs.link_tables import LinkAnswers

        checked = PredictOptions.checked(options)
        return LinkAnswers(self.card, edges, nodes, checked, progress).scores(pairs)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Write the model.

        Args:
            path: A .safetensors file, or a folder to hold model.safetensors.
            force: Whether to replace a file that exists.
        """
        file = _file(path)
        if file.exists() and not force:
            raise InputError(f"{file} exists. Choose another name, or pass force=True.")
        write_model(self.card, file)

    @staticmethod
    def load(path: str | Path) -> "Predictor":
        """Read a model. No code in it can run.

        Args:
            path: What `save` wrote, or the folder of `dgl-deepgcn train --out`.
        """
        file = _file(path)
        if not file.is_file():
            raise InputError(
                f"There is no saved model {file}. Give the folder that `train --out` wrote."
            )
        return Predictor(read_model(file))

    def answer(
        self,
        nodes: "TableLike | Dataset",
        edges: "TableLike | None",
        options: PredictOptions,
        note: Note,
        with_embeddings: bool = False,
    ) -> Answer:
        """`predict`, and perhaps `embed`, from one reading of the data. `note` is told of it."""
        card = self.card
        if card.data is None and self.task.kind == "links":
            raise InputError(
                "This model is for links. Pass --top or --pairs; "
                "in Python, call suggest or score_pairs."
            )
        if card.data is not None and not isinstance(nodes, Dataset):
            raise InputError(
                f"This model was trained on {card.data.dataset}, and reads no tables. "
                "Give it a dataset (--dataset), or train with --nodes and --edges."
            )
        if card.data is None and isinstance(nodes, Dataset):
            raise InputError("This model was trained on tables. Give it --nodes and --edges.")
        if isinstance(nodes, Dataset):
            if options.only:
                raise InputError("--only is for a model that was trained on tables.")
            return self._on_dataset(nodes, with_embeddings)
        return self._on_tables(nodes, edges, options, note, with_embeddings)

    def _on_dataset(self, dataset: Dataset, with_embeddings: bool) -> Answer:
        import pandas as pd

        ensemble, dataset = self.card.ensemble, with_task(dataset, self.task)
        if dataset.preparation is not None and self.card.data is not None:
            needed, found = preparation_of(self.card.data), dataset.preparation.items()
            if other := [
                f"{name}={needed[name]!r}" for name, value in found if value != needed[name]
            ]:
                raise InputError(
                    f"This model was trained on data that was prepared in another way. "
                    f"Prepare {dataset.name} with {', '.join(other)}."
                )
        embeddings = None
        if with_embeddings:
            embeddings = pd.DataFrame(_hidden(best_network(self.card), dataset))
            embeddings.insert(
                0, "graph" if dataset.example == "graph" else "node", embeddings.index
            )
        predictions = ensemble.predict(dataset)
        return Answer(by_example(dataset, self.task, predictions.__getitem__), embeddings)

    def _on_tables(
        self,
        nodes: "TableLike",
        edges: "TableLike | None",
        options: PredictOptions,
        note: Note,
        with_embeddings: bool,
    ) -> Answer:
        from dgl_deepgcn.tables.schema import by_row, prediction_table

        tables, ensemble, dataset = self._read(nodes, edges, options, note, options.only)
        folds = tables.folds() if ensemble.sees_own_labels else None
        columns = ensemble.task.columns(ensemble.predict(dataset, folds))
        graph, rows = tables.graph, tables.rows_of(options.only)
        predictions = prediction_table(graph, tables.schema.target, columns, tables.drift, rows)
        if not with_embeddings:
            return Answer(predictions, None)
        network = best_network(self.card, ensemble)
        if network.reads_columns and not ensemble.reads_columns:
            dataset = tables.dataset(ensemble.task, dataset.labels, with_columns=True)
        return Answer(predictions, by_row(graph, _hidden(network, dataset), rows))

    def _read(
        self,
        nodes: "TableLike",
        edges: "TableLike | None",
        options: PredictOptions,
        note: Note,
        ids: tuple[str, ...],
    ) -> tuple["NewTables", Ensemble, Dataset]:
        """All that the predictions for `ids` depend on, or with none for every node."""
        from dgl_deepgcn.tables.neighborhood import Neighborhood
        from dgl_deepgcn.tables.schema import NewTables, Schema

        ensemble, schema = self.card.ensemble, Schema.model_validate(self.card.tables)
        reaches: list[Any] = [estimator.reach for estimator in self.card.estimators]
        around = None
        if ids and None not in reaches:
            around = Neighborhood(ids, max(reaches) + schema.encoder.reach)
        tables = NewTables(schema, nodes, edges, options, note, around)
        labels = tables.labels(self.task) if ensemble.reads_labels else None
        if tables.label_changes.changes and self.card.fallback is not None:
            self._agree_to_fall_back(tables)
            ensemble, labels = self.card.fallback, None
        return tables, ensemble, tables.dataset(ensemble.task, labels, ensemble.reads_columns)

    def _agree_to_fall_back(self, tables: "NewTables") -> None:
        loss = self.card.fallback_loss
        cost = (
            f"{tables.label_changes.summary()}. "
            f"Without labels it scored {100 * loss:.1f} points less on validation."
        )
        if loss > _BEARABLE_LOSS and not tables.options.accept_changed:
            raise InputError(
                f"The column {cost} Give the labels that you know, or pass --accept-changed."
            )
        tables.note(f"Warning: the column {cost}")
        tables.label_changes.changes.clear()


def with_task(dataset: Dataset, task: Task) -> Dataset:
    """The dataset with a saved model's `task`, which must be of the same kind and size."""
    own = dataset.fitted_task
    if (own.kind, len(own.names)) != (task.kind, len(task.names)):
        raise InputError(
            f"This model is for another task: {task.kind} with {task}, "
            f"but {dataset.name} is for {own.kind} with {own}."
        )
    return replace(dataset, task=task, metric=None, evaluator=None)


def best_network(card: Card, ensemble: Ensemble | None = None) -> Network:
    """The first of the `ensemble`, by default the chosen one, or else any that the card holds."""
    ensemble = ensemble or card.ensemble
    for member in [*ensemble.members, card.spare, *card.estimators]:
        if isinstance(member, Network) and member.num_parameters:
            return member
    raise InputError(f"The model is {ensemble.name}, which has no weights or layers to look into.")


def _hidden(network: Network, dataset: Dataset) -> dict[str, Any]:
    columns = network.embed(dataset).numpy().T
    return {f"embedding_{number}": column for number, column in enumerate(columns)}


def _file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL
