"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgl_deepgcn import InputError
from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.data.tables import reading
from dgl_deepgcn.data.tables.network import read_network
from dgl_deepgcn.data.tables.output import write_frame
from dgl_deepgcn.data.tables.values import Cells
from tests.tables import chain, contents, example, read, saved


def weighted_example():
    nodes, edges = example()
    return nodes, edges.assign(weight=np.arange(len(edges)) % 7 / 4 + 0.25)


def csv(table, **options):
    return table.to_csv(index=False, **options)


def with_lines(table, *lines, at=0):
    rows = csv(table).splitlines()
    commas = "," * (table.shape[1] - 1)
    return "\n".join([*rows[:at], *(line.replace("{}", commas) for line in lines), *rows[at:]])


FORMS = {
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "tabs": lambda t: csv(t, sep="\t"),
    "bars": lambda t: csv(t, sep="|"),
    "all quoted": lambda t: csv(t, quoting=1),
    "byte-order mark": lambda t: csv(t).encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "windows-1252": lambda t: csv(t).encode("cp1252"),
    "crlf": lambda t: csv(t, lineterminator="\r\n"),
    "cr": lambda t: csv(t, lineterminator="\r"),
    "empty rows": lambda t: with_lines(t, "", "{}", "  ", at=5) + "\n\n,,\n",
    "title": lambda t: with_lines(t, "Export of 1 May", ""),
    "padded title": lambda t: with_lines(t, "Members{}", "{}"),
    "comments": lambda t: with_lines(t, "# one", "# two"),
    "header again": lambda t: with_lines(t, ",".join(t.columns), at=9),
    "padded, cased header": lambda t: csv(t.rename(columns=lambda name: f" {name.upper()} ")),
    "padded cells": lambda t: csv(t).replace(",", " , "),
    "trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "pandas' index": lambda t: t.to_csv(),
    "rows and columns reversed": lambda t: csv(t.iloc[::-1, ::-1]),
}


@pytest.fixture(scope="module")
def clean():
    return contents(read(*weighted_example(), id="member", label="sport"))


@pytest.mark.parametrize("form", FORMS)
def test_an_awkward_file_gives_the_clean_result(form, clean, tmp_path):
    paths = saved(tmp_path, *map(FORMS[form], weighted_example()))
    assert contents(read(*paths, id="member", label="sport")) == clean


def test_gzip_parquet_and_an_index_give_the_clean_result(clean, tmp_path):
    nodes, edges = weighted_example()
    nodes.assign(joined=pd.to_datetime(nodes["joined"]), district=nodes["district"].astype("category")).to_parquet(
        tmp_path / "n.parquet"
    )
    (tmp_path / "e.tsv.gz").write_bytes(gzip.compress(csv(edges, sep="\t").encode()))
    assert contents(read(tmp_path / "n.parquet", tmp_path / "e.tsv.gz", label="sport")) == clean
    assert contents(read(nodes.set_index("member"), edges, label="sport")) == clean


def test_files_without_a_header_have_numbered_columns(tmp_path):
    tables = weighted_example()
    problem = read(*saved(tmp_path, *(csv(table, header=False) for table in tables)), weight="3")
    expected = read(*tables, label="sport")
    assert contents(problem)[:3] == contents(expected)[:3] and problem.target.columns == ["8"]


def test_an_unclear_first_row_names_the_flags(tmp_path):
    paths = saved(tmp_path, "who,kind\na,x\nb,y\nc,x\n", "a,b\n")
    with pytest.raises(InputError, match="--header or --no-header"):
        read_network(*paths, ReadOptions(), False, str)
    assert [len(read_network(*paths, ReadOptions(header=header), False, str)) for header in (True, False)] == [3, 4]


@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"]), min_size=1, max_size=8), max_size=12))
def test_ids_are_exact_text(tmp_path_factory, others):
    ids = list(dict.fromkeys(["007", "7", "7.0", "NA", "null", "1" * 20, "1" * 19 + "2", "東京", 'a,"b"', *others]))
    ids = [name for name in ids if name not in ("id", "source")]
    tables = pd.DataFrame({"id": ids, "x": 1}), pd.DataFrame({"source": ids[:-1], "target": ids[1:]})
    network = read_network(*saved(tmp_path_factory.mktemp("ids"), *map(csv, tables)), ReadOptions(), True, str)
    names = np.array(network.ids.to_pylist(), object)
    assert network.nodes.original("id").tolist() == ids
    assert set(zip(names[network.src], names[network.dst], strict=True)) == set(pairwise(ids))


@pytest.mark.parametrize("nodes, edges", [("id\n1\n2\n", "source,target\n1.0,2.0\n"), ("id\n1.0\n2.0\n", "1,2\n")])
def test_whole_numbers_match_with_or_without_a_point(tmp_path, nodes, edges):
    assert len(read_network(*saved(tmp_path, nodes, edges), ReadOptions(), False, str).src) == 2


def test_an_edge_counts_once(tmp_path):
    paths = saved(tmp_path, "id\na\nb\nc\n", "from,to,weight\na,b,1\nb,a,3\na,b,2\nc,c,9\nc,b,5\n")
    for directed, expected in (
        (False, {(0, 1, 3), (1, 0, 3), (1, 2, 5), (2, 1, 5)}),
        (True, {(0, 1, 2), (1, 0, 3), (2, 1, 5)}),
    ):
        network = read_network(*paths, ReadOptions(), directed, str)
        assert sorted(zip(network.src, network.dst, network.weight, strict=True)) == sorted(expected)


NODES, EDGES = "id,x,label\n\na,1,u\nb,2,v\nc,3,u\n", "source,target\na,b\n"


@pytest.mark.parametrize(
    "nodes, edges, message",
    [
        (NODES + "b,4,v\n", EDGES, "nodes.csv, line 6: the id 'b' in column 'id' is a duplicate of line 4"),
        (NODES + '"d\ne",4,v\n,5,u\n', EDGES, "nodes.csv, line 8: the id in column 'id' is blank"),
        (NODES, "Title\n" + EDGES + ",\nc,z\n", "edges.csv, line 5: 'z' in column 'target' is not an id"),
        (NODES, EDGES + "A,b\n", "the nodes have 'a'"),
        (NODES, "source,target\n1,2\n", "The column 'x' fits the edges: pass --id x"),
        (NODES, "source,target,weight\na,b,1\nb,c,-2\n", "edges.csv, line 3: '-2' in column 'weight' is not a weight"),
        (NODES, "source,target,weight\na,b,heavy\n", "edges.csv, line 2: 'heavy' in column 'weight' is not a number"),
        (NODES, "source,target,weight\na,b,1\nb,c,\n", "edges.csv, line 3: '' in column 'weight'"),
        (NODES + "d,4\n", EDGES, "nodes.csv, line 6 has 2 cells, but the first row has 3: 'd', '4'"),
        (NODES, EDGES + "a,b\n" * 200 + "a,b,c\n", "edges.csv, line 203 has 3 cells"),
        (NODES + 'd,4,"v\ne,5,u\n', EDGES, "nodes.csv, line 6: a quotation mark is not closed"),
        ("", EDGES, "nodes.csv is empty"),
        (NODES, "\n\n", "edges.csv is empty"),
        ("id,label\n", EDGES, "no rows"),
        (NODES, "a\nb\n", "needs a source and a target"),
        ("id,x,X\na,1,2\n", EDGES, "columns 2 and 3 are both named"),
        ("id,x\na,1\nb,2\n", EDGES, "Pass --label"),
        ("id,x,label\na,1,\nb,2,\n", EDGES, "has no labels"),
        ("id,x,label\na,1,u\nb,2,u\n", EDGES, "one class, 'u'"),
        ("id,label\na,u\nb,v\n", EDGES, "leaves none for validation"),
        (NODES.encode("utf-16-le"), EDGES, "--encoding"),
        (b"id,label\n\x81\xff,u\n", EDGES, "--encoding"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, nodes, edges, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(*saved(tmp_path, nodes, edges))


def test_missing_damaged_and_oversized_files(tmp_path, monkeypatch):
    nodes, edges = saved(tmp_path, NODES, EDGES)
    for name, content in {"a.csv.gz": gzip.compress(b"x" * 99)[:-9], "a.parquet": b"PAR1", "absent.csv": None}.items():
        if content:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            read(tmp_path / name, edges)
    monkeypatch.setattr(reading, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="the limit"):
        read(nodes, edges)


def cells_of(folder, values, separator=",", **options):
    text = csv(pd.DataFrame({"id": range(len(values)), "x": values}), sep=separator)
    options = ReadOptions(**options)
    return Cells(reading.read_table(saved(folder, text, "")[0], "nodes", options, lambda *_: True, str), "x", options)


@pytest.mark.parametrize(
    "values, separator, options, expected",
    [
        (["1,234.5", "-2", "1e3", "NA", "", "inf"], ",", {}, [1234.5, -2, 1000, np.nan, np.nan, np.nan]),
        (["1.234,5", "0,125", "1 000"], ";", {}, [1234.5, 0.125, 1000]),
        (["$1,200", "(30)", "−4", "+5%"], ",", {}, [1200, -30, -4, 5]),
        (["1,234", "5"], ";", {}, [1.234, 5]),
        (["1.234", "5"], ",", {}, [1.234, 5]),
        (["1.234", "5"], ";", {"decimal": ","}, [1234, 5]),
        (["TRUE", "no", "Yes", ""], ",", {}, [1, 0, 1, np.nan]),
    ],
)
def test_numbers(tmp_path, values, separator, options, expected):
    np.testing.assert_array_equal(cells_of(tmp_path, values, separator, **options).numbers(), expected)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_dates(tmp_path, form):
    dates = pd.to_datetime(["2024-02-01", "2023-12-25", "2024-03-04"]).strftime(form)
    np.testing.assert_array_equal(cells_of(tmp_path, [*dates, ""]).dates(), [19754, 19716, 19786, np.nan])


def test_ambiguous_values_name_the_flag(tmp_path):
    with pytest.raises(InputError, match=r"line 2: '1.234' .* --decimal"):
        cells_of(tmp_path, ["1.234", "5"], ";").numbers()
    with pytest.raises(InputError, match=r"line 3: '01/02/2024' .* --date-order"):
        cells_of(tmp_path, ["02/02/2024", "01/02/2024"]).dates()
    assert cells_of(tmp_path, ["01/02/2024"], date_order="day-first").dates() == [19754]


@pytest.mark.parametrize(
    "labels, options, classes, first",
    [
        (["10", "9", "9.0", "NA", ""], {}, ["9", "10"], [1, 0, 0, -9, -9]),
        ([1.0, 0.0, None], {}, ["0", "1"], [1, 0, -9]),
        (["EU", "NA", "eu", "EU"], {}, ["EU", "NA"], [0, 1, 0, 0]),
        (["a", "NA", "A"], {"unlabelled": "NA"}, ["A", "a"], [1, -9, 0]),
        (["Health, Beauty", "Toys"], {}, ["Health, Beauty", "Toys"], [0, 1]),
        (["x|y", "y", "x", ""], {}, ["x", "y"], [[1, 1], [0, 1], [1, 0], [-9, -9]]),
        ([["x", "y"], ["y"], ["x"]], {}, ["x", "y"], [[1, 1], [0, 1], [1, 0]]),
    ],
)
def test_labels(labels, options, classes, first):
    problem = read(*chain(labels * 6), **options)
    assert (problem.target.classes, contents(problem)[4][: len(first)]) == (classes, first)


def test_a_class_for_each_row_is_refused():
    with pytest.raises(InputError, match="300 classes in 300 labelled rows"):
        read(*chain(np.arange(300) / 7))


def test_formulas_are_escaped_in_text_files_only(tmp_path):
    risky, plain = ["=1+1", " =x", "+cmd|' /C calc'!A0", "-2+SUM(A1)", "@SUM(1)"], ["@alice", "-5", "a=b", "+44 20"]
    frame = pd.DataFrame({"=id": risky + plain, "number": -1.5})
    assert "6" in write_frame(frame, tmp_path / "a.csv").split(":")[-1]
    assert pd.read_csv(tmp_path / "a.csv", dtype=str)["'=id"].tolist() == [f"'{text}" for text in risky] + plain
    assert write_frame(frame, tmp_path / "a.parquet") is None
    assert pd.read_parquet(tmp_path / "a.parquet").equals(frame)
