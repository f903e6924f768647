"""Small node and edge tables, and ways to save them."""

from pathlib import Path

import numpy as np
import pandas as pd

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.tables.problem import read_problem
from dgl_deepgcn.tasks import as_task

EXAMPLE = Path(__file__).parent.parent / "examples" / "tables"
QUICK = {"model": "gcnii", "layers": 2, "hidden": 16, "epochs": 15, "progress": False}


def example():
    nodes = pd.read_csv(EXAMPLE / "nodes.csv", dtype={"member": str})
    return nodes, pd.read_csv(EXAMPLE / "edges.csv", dtype=str)


def chain(labels, **columns):
    """A path through the nodes n000, n001, ..."""
    ids = [f"n{number:03}" for number in range(len(labels))]
    return pd.DataFrame({"id": ids, **columns, "label": labels}), pd.DataFrame(
        {"source": ids[:-1], "target": ids[1:]}
    )


def club(size=300):
    """Three classes. Edges stay inside a class, and the columns x0 to x3 tell it."""
    ids = np.arange(size)
    x = np.random.default_rng(0).normal(size=(size, 4)) + 3 * np.eye(4)[ids % 3]
    nodes = pd.DataFrame(x.round(4)).add_prefix("x").assign(id=ids, label=ids % 3)
    sources = np.repeat(ids, 3)
    edges = pd.DataFrame(
        {"source": sources, "target": (sources + np.tile([3, 12, 45], size)) % size}
    )
    return nodes[["id", "x0", "x1", "x2", "x3", "label"]], edges


def read(nodes, edges, task=None, **options):
    return read_problem(nodes, edges, RunConfig.of(**options), task and as_task(task), str)


def saved(folder, nodes, edges):
    """Two texts, or two byte strings, as files."""
    paths = folder / "nodes.csv", folder / "edges.csv"
    for path, content in zip(paths, (nodes, edges), strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return paths


def contents(problem):
    """All that training reads."""
    data, graph = problem.dataset, problem.graph
    arrays = (
        data.feat.to_dense(),
        np.nan_to_num(problem.labels.numpy(), nan=-9),
        data.train,
        graph.src,
        graph.dst,
    )
    weight = None if graph.weight is None else graph.weight.tolist()
    return (
        graph.ids.to_pylist(),
        problem.target.names,
        weight,
        *(array.tolist() for array in arrays),
    )


def answers(predictions):
    """A run's predictions as `predict` gives them: without the split and the known labels."""
    return predictions.loc[:, :"warning"]
