"""`dgl-deepgcn predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from dgl_deepgcn.cli.parsing import DataArguments, parse
from dgl_deepgcn.cli.text import markdown, note
from dgl_deepgcn.config import DataOptions, PredictOptions
from dgl_deepgcn.errors import InputError

if TYPE_CHECKING:
    from dgl_deepgcn.data import Dataset

_OUT = Path("predictions.csv")


class Arguments(DataArguments):
    """Apply any run's model to the same graph, a grown one or another, without training."""

    run: tyro.conf.Positional[Path]
    """The folder that `train --out` wrote, or its model.safetensors."""
    nodes: Path | None = None
    """The node table, with the columns that the model was trained on, in any order."""
    edges: Path | None = None
    """The edge table: all edges, old and new."""
    dataset: str | None = None
    """For a model of a dataset: a name or an .npz file. None takes the one it was trained on."""
    top: int | None = None
    """For a model of links: suggest this many new ones for each node."""
    pairs: Path | None = None
    """For a model of links: a table of pairs, each of which gets a score."""
    out: Path = _OUT
    """A .csv, .tsv or .parquet file to write."""
    embeddings: Path | None = None
    """Another such file, for each node's hidden vector."""
    explain: str | None = None
    """A node's id. In place of writing predictions, print what moved that node's."""
    force: bool = False
    """Replace these files if they exist."""


def main(arguments: Sequence[str]) -> None:
    given, reading = parse("predict", arguments, Arguments, tables=PredictOptions)
    options = PredictOptions.checked(reading)
    asks_links = given.top is not None or given.pairs is not None
    if asks_links and (given.embeddings or (given.top is not None and given.pairs)):
        raise InputError("Choose one of --top, --pairs and --embeddings.")
    lacks_nodes = given.edges and not given.nodes and not asks_links
    if lacks_nodes or (given.nodes and not given.edges) or (given.edges and given.dataset):
        raise InputError(
            "Give either both --nodes and --edges, or --dataset. "
            "A model of links takes --edges with --top or --pairs."
        )
    if given.explain is not None:
        return _explain(given, options)
    paths = [given.out] if given.embeddings is None else [given.out, given.embeddings]
    inputs = {path.resolve() for path in (given.nodes, given.edges, given.pairs) if path}
    if len({path.resolve() for path in paths} - inputs) < len(paths):
        raise InputError(
            "--out and --embeddings must each name a file of its own, and not an input."
        )

    from dgl_deepgcn.runs import Predictor
    from dgl_deepgcn.tables.output import check_output, write_frame

    for path in paths:
        check_output(path, given.force)
    predictor = Predictor.load(given.run)
    if asks_links:
        graph = given.edges or _dataset(predictor.card.data, given)
        if given.pairs is not None:
            frames = [predictor.score_pairs(given.pairs, graph, given.nodes, **reading)]
        else:
            frames = [predictor.suggest(graph, given.nodes, top=given.top or 0, **reading)]
    else:
        data = given.nodes or _dataset(predictor.card.data, given)
        answer = predictor.answer(data, given.edges, options, note, with_embeddings=len(paths) > 1)
        frames = [frame for frame in answer if frame is not None]
    for path, frame in zip(paths, frames, strict=True):
        if escapes := write_frame(frame, path):
            note(f"{path}: {escapes}")
        print(f"{path}: {len(frame):,} rows")


def _explain(given: Arguments, options: PredictOptions) -> None:
    if given.nodes is None or options.only or given.embeddings or given.out != _OUT:
        raise InputError(
            "--explain takes --nodes and --edges, and only prints. "
            "Leave out --only, --out and --embeddings."
        )

    from dgl_deepgcn.runs import Predictor

    reading = options.model_dump(exclude={"only"})
    found = Predictor.load(given.run).explain(given.explain, given.nodes, given.edges, **reading)
    rows = [
        (kind, name if name.isprintable() else repr(name), f"{effect:+.3g}")
        for kind, name, effect in found.causes.itertuples(index=False)
    ]
    print(f"{given.explain!r}: {found.subject!r} is {found.value:.4g}\n")
    print(markdown(("Kind", "Cause", "Effect"), rows) if rows else "Nothing single moved it.")


def _dataset(trained_on: DataOptions | None, given: Arguments) -> "Dataset":
    """Prepared as the one that the model was trained on."""
    from dgl_deepgcn.data.catalog import load_like

    if trained_on is None:
        raise InputError("This model was trained on tables. Give it --nodes and --edges.")
    return load_like(trained_on, given.dataset or trained_on.dataset, given.data_dir)
