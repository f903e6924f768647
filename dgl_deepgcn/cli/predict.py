"""`dgl-deepgcn predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from dgl_deepgcn.cli.text import note, parse
from dgl_deepgcn.config import Options, PredictOptions
from dgl_deepgcn.errors import InputError


class Arguments(Options):
    """Apply a model that was trained on tables to the same graph, a grown one or another, without training."""

    run: tyro.conf.Positional[Path]
    """The folder that `train --out` wrote, or its model.safetensors."""
    nodes: Path
    """The node table, with the columns that the model was trained on, in any order."""
    edges: Path
    """The edge table: all edges, old and new."""
    out: Path = Path("predictions.csv")
    """A .csv, .tsv or .parquet file to write."""
    embeddings: Path | None = None
    """Another such file, for each node's hidden vector."""
    force: bool = False
    """Replace these files if they exist."""
    reading: Annotated[PredictOptions, tyro.conf.arg(name="")] = PredictOptions()


def main(arguments: Sequence[str]) -> None:
    given = parse(Arguments, "predict", arguments)

    from dgl_deepgcn.auto import Predictor
    from dgl_deepgcn.data.tables.output import check_output, write_frame

    paths = [given.out, *filter(None, [given.embeddings])]
    if len(
        {path.resolve() for path in paths} - {given.nodes.resolve(), given.edges.resolve()}
    ) < len(paths):
        raise InputError(
            "--out and --embeddings must each name a file of its own, and not an input."
        )
    for path in paths:
        check_output(path, given.force)
    answer = Predictor.load(given.run).answer(
        given.nodes, given.edges, given.reading, len(paths) > 1, note
    )
    for path, frame in zip(paths, (frame for frame in answer if frame is not None), strict=True):
        if escapes := write_frame(frame, path):
            note(f"{path}: {escapes}")
        print(f"{path}: {len(frame):,} rows")
