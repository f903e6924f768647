"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import re
import tracemalloc
from contextlib import suppress
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_deepgcn import InputError
from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.tables import reading
from dgl_deepgcn.tables.graph import read_graph
from dgl_deepgcn.tables.output import write_frame
from dgl_deepgcn.tables.values import Cells
from tests.tables import chain, club, contents, example, read, saved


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
    "a commented header": lambda t: "% Export\n% " + csv(t),
    "comments among the rows": lambda t: "# one\n" + with_lines(t, "# two three", at=7) + "\n#\n",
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
    nodes.assign(
        joined=pd.to_datetime(nodes["joined"]), district=nodes["district"].astype("category")
    ).to_parquet(tmp_path / "n.parquet")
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
        read_graph(*paths, ReadOptions(), False, str)
    assert [
        len(read_graph(*paths, ReadOptions(header=header), False, str)) for header in (True, False)
    ] == [3, 4]


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"]), min_size=1, max_size=8),
        max_size=12,
    )
)
def test_ids_are_exact_text(tmp_path_factory, others):
    ids = list(
        dict.fromkeys(
            ["007", "7", "7.0", "NA", "null", "1" * 20, "1" * 19 + "2", "東京", 'a,"b"', *others]
        )
    )
    ids = [name for name in ids if name not in ("id", "source")]
    tables = (
        pd.DataFrame({"id": ids, "x": 1}),
        pd.DataFrame({"source": ids[:-1], "target": ids[1:]}),
    )
    graph = read_graph(
        *saved(tmp_path_factory.mktemp("ids"), *map(csv, tables)), ReadOptions(), True, str
    )
    names = np.array(graph.ids.to_pylist(), object)
    assert graph.nodes.original("id").tolist() == ids
    assert set(zip(names[graph.src], names[graph.dst], strict=True)) == set(pairwise(ids))


@pytest.mark.parametrize(
    "nodes, edges", [("id\n1\n2\n", "source,target\n1.0,2.0\n"), ("id\n1.0\n2.0\n", "1,2\n")]
)
def test_whole_numbers_match_with_or_without_a_point(tmp_path, nodes, edges):
    assert len(read_graph(*saved(tmp_path, nodes, edges), ReadOptions(), False, str).src) == 2


def test_an_edge_listed_both_ways_counts_as_its_heavier_way(tmp_path):
    paths = saved(tmp_path, "id\na\nb\nc\n", "from,to,weight\na,b,1\nb,a,3\na,b,2\nc,c,9\nc,b,5\n")
    for directed, expected in (
        (False, {(0, 1, 3), (1, 0, 3), (1, 2, 5), (2, 1, 5)}),
        (True, {(0, 1, 3), (1, 0, 3), (2, 1, 5)}),
    ):
        graph = read_graph(*paths, ReadOptions(), directed, str)
        assert sorted(zip(graph.src, graph.dst, graph.weight, strict=True)) == sorted(expected)


NODES, EDGES = "id,x,label\n\na,1,u\nb,2,v\nc,3,u\n", "source,target\na,b\n"


@pytest.mark.parametrize(
    "nodes, edges, message",
    [
        (
            NODES + "b,4,v\n",
            EDGES,
            "nodes.csv, line 6: the id 'b' in column 'id' is a duplicate of line 4",
        ),
        (NODES + '"d\ne",4,v\n,5,u\n', EDGES, "nodes.csv, line 8: the id in column 'id' is blank"),
        (
            NODES,
            "Title\n" + EDGES + ",\nc,z\n",
            "edges.csv, line 5: 'z' in column 'target' is not an id",
        ),
        (NODES, EDGES + "A,b\n", "the nodes have 'a'"),
        (NODES, "source,target\n1,2\n", "The column 'x' fits the edges: pass --id x"),
        (
            NODES,
            "source,target,weight\na,b,1\nb,c,-2\n",
            "edges.csv, line 3: '-2' in column 'weight' is not a weight",
        ),
        (
            NODES,
            "source,target,weight\na,b,heavy\n",
            "edges.csv, line 2: 'heavy' in column 'weight' is not a number",
        ),
        (NODES, "source,target,weight\na,b,1\nb,c,\n", "edges.csv, line 3: '' in column 'weight'"),
        (
            NODES + "d,4\n",
            EDGES,
            "nodes.csv, line 6 has 2 cells, but the first row has 3: 'd', '4'",
        ),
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
    for name, content in {
        "a.csv.gz": gzip.compress(b"x" * 99)[:-9],
        "a.parquet": b"PAR1",
        "absent.csv": None,
    }.items():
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
    return Cells(
        reading.read_table(saved(folder, text, "")[0], "nodes", options, lambda *_: True, str),
        "x",
        options,
    )


@pytest.mark.parametrize(
    "values, separator, options, expected",
    [
        (
            ["1,234.5", "-2", "1e3", "NA", "", "inf"],
            ",",
            {},
            [1234.5, -2, 1000, np.nan, np.nan, np.nan],
        ),
        (["1.234,5", "0,125", "1 000"], ";", {}, [1234.5, 0.125, 1000]),
        (["$1,200", "(30)", "−4", "+5%"], ",", {}, [1200, -30, -4, 5]),
        (["1,234", "5"], ";", {}, [1.234, 5]),
        (["1.234", "5"], ",", {}, [1.234, 5]),
        (["1.234", "5"], ";", {"decimal": ","}, [1234, 5]),
        (["1.5", "2.25"], ",", {"decimal": ","}, [1.5, 2.25]),
        (["TRUE", "no", "Yes", ""], ",", {}, [1, 0, 1, np.nan]),
    ],
)
def test_numbers(tmp_path, values, separator, options, expected):
    np.testing.assert_array_equal(
        cells_of(tmp_path, values, separator, **options).numbers(), expected
    )


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_dates(tmp_path, form):
    dates = pd.to_datetime(["2024-02-01", "2023-12-25", "2024-03-04"]).strftime(form)
    np.testing.assert_array_equal(
        cells_of(tmp_path, [*dates, ""]).dates(), [19754, 19716, 19786, np.nan]
    )


def test_spaced_digits_are_a_number_only_where_a_model_expects_one(tmp_path):
    cells = cells_of(tmp_path, ["44 20 7946", "1 22"])
    assert cells.numbers() is None and cells.numbers(required=True).tolist() == [44207946, 122]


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
        (["spam", "Unknown", "ham", "?", "NA", "n/a"], {}, ["ham", "spam"], [1, -9, 0, -9, -9, -9]),
        (["cat", "None", "dog"], {}, ["cat", "dog"], [0, -9, 1]),
        (["cat", "-1", "dog"], {}, ["cat", "dog"], [0, -9, 1]),
        (["mild", "none", "severe"], {}, ["mild", "none", "severe"], [0, 1, 2]),
        (["a", "unknown", "b"], {"keep_class": "Unknown"}, ["a", "b", "unknown"], [0, 2, 1]),
        ([0, -1, 1, 2], {}, ["0", "1", "2"], [0, -9, 1, 2]),
        ([1.0, -999.0, 2.0], {}, ["1", "2"], [0, -9, 1]),
        ([1, -1], {}, ["-1", "1"], [1, 0]),
        ([-2, -1, 0, 1], {}, ["-2", "-1", "0", "1"], [0, 1, 2, 3]),
        (["0", "-1.0", "1"], {"unlabelled": -1}, ["0", "1"], [0, -9, 1]),
        ([0, -1, 1], {"keep_class": [-1]}, ["-1", "0", "1"], [1, 0, 2]),
        (["Health, Beauty", "Toys"], {}, ["Health, Beauty", "Toys"], [0, 1]),
        (["x|y", "y", "x", ""], {}, ["x", "y"], [[1, 1], [0, 1], [1, 0], [-9, -9]]),
        ([["x", "y"], ["y"], ["x"]], {}, ["x", "y"], [[1, 1], [0, 1], [1, 0]]),
    ],
)
def test_labels(labels, options, classes, first):
    problem = read(*chain(labels * 6), **options)
    assert (problem.target.names, contents(problem)[4][: len(first)]) == (classes, first)


def test_minus_one_beside_zero_and_one_is_asked_about():
    with pytest.raises(InputError, match="--unlabelled=-1 or --keep-class=-1"):
        read(*chain([0, -1, 1] * 9))


def test_a_class_for_each_row_is_refused():
    with pytest.raises(InputError, match="300 classes in 300 labelled rows"):
        read(*chain([f"c{number}" for number in range(300)]))


def test_formulas_are_escaped_in_text_files_only(tmp_path):
    risky, plain = (
        ["=1+1", " =x", "+cmd|' /C calc'!A0", "-2+SUM(A1)", "@SUM(1)"],
        ["@alice", "-5", "a=b", "+44 20"],
    )
    frame = pd.DataFrame({"=id": risky + plain, "number": -1.5})
    assert "6" in write_frame(frame, tmp_path / "a.csv").split(":")[-1]
    assert (
        pd.read_csv(tmp_path / "a.csv", dtype=str)["'=id"].tolist()
        == [f"'{text}" for text in risky] + plain
    )
    assert write_frame(frame, tmp_path / "a.parquet") is None
    assert pd.read_parquet(tmp_path / "a.parquet").equals(frame)


@pytest.fixture(scope="module")
def clean_club():
    return contents(read(*club()))


def lines(pairs, form):
    return "".join(form.format(*pair) + "\n" for pair in pairs.to_numpy())


EDGE_LISTS = {
    "snap": lambda e: (
        "# Directed graph\n# Nodes: 300 Edges: 900\n# FromNodeId\tToNodeId\n" + lines(e, "{}\t{}")
    ),
    "konect": lambda e: "% sym unweighted\n% 900 300 300\n" + lines(e, "{} {} "),
    "two words": lambda e: "# Shop\n" + lines(e, "{} {}") + "# end\n",
    "no space": lambda e: "#nodes 300\n#edges 900\n" + lines(e, "{} {}"),
    "numpy's header": lambda e: "# target source\n" + lines(e, "{1} {0}"),
    "right-aligned": lambda e: lines(e, "{:6} {:6}"),
    "left-aligned, with a header": lambda e: "source  target\r\n" + lines(e, "{:<8}{:<8}\r"),
    "tabs and spaces": lambda e: lines(e[:50], "{}\t\t{}") + lines(e[50:], "{} \t {}"),
    "networkx": lambda e: lines(e, "{} {} {{}}"),
    "from 1": lambda e: (
        "%MatrixMarket matrix coordinate pattern general\n% x\n300 300 900\n"
        + lines(e + 1, "{} {}")
    ),
}


@pytest.mark.parametrize("form", EDGE_LISTS)
def test_edge_lists_as_they_are_published(form, clean_club, tmp_path):
    nodes, edges = club()
    (tmp_path / "edges.txt").write_bytes(EDGE_LISTS[form](edges).encode())
    assert contents(read(nodes, tmp_path / "edges.txt")) == clean_club


def test_hashtags_are_ids_and_spaces_may_leave_a_cell_blank(tmp_path):
    paths = saved(tmp_path, "id x y\n#a  1\n#b 2 \n%c 3 4\n", "#a #b\n%c #a\n")
    graph = read_graph(*paths, ReadOptions(), True, str)
    assert len(graph.src) == 2 and graph.nodes.original("x").tolist() == ["", "2", "3"]


@pytest.mark.parametrize("ids", [[0, 1, 2], [1, 2, 3], ["c", "a", "b"]], ids=str)
def test_a_matrix_is_numbered_as_the_nodes_are(ids, tmp_path):
    matrix = sp.coo_matrix([[0, 2.5, 0], [0, 0, 0], [0, 4, 0]])
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    (tmp_path / "a.mtx.gz").write_bytes(gzip.compress((tmp_path / "a.mtx").read_bytes()))
    for edges in (tmp_path / "a.mtx", tmp_path / "a.mtx.gz", matrix):
        graph = read_graph(pd.DataFrame({"id": ids}), edges, ReadOptions(), True, str)
        names, (first, second, third) = np.array(graph.ids.to_pylist()), map(str, ids)
        found = set(zip(names[graph.src], names[graph.dst], graph.weight, strict=True))
        assert found == {(first, second, 2.5), (third, second, 4)}
    with pytest.raises(InputError, match="a matrix of 3 rows, but there are 2 nodes"):
        read_graph(pd.DataFrame({"id": ["a", "b"]}), matrix, ReadOptions(), True, str)


def test_a_workbook_gives_the_clean_result(clean, tmp_path):
    nodes, edges = weighted_example()
    with pd.ExcelWriter(path := tmp_path / "club.xlsx") as book:
        edges.to_excel(book, sheet_name="Edges", index=False)
        dated = nodes.assign(joined=pd.to_datetime(nodes["joined"]))
        dated.to_excel(book, sheet_name="nodes", index=False, startrow=2, startcol=1)
        book.sheets["nodes"]["B1"] = "Members"
    assert contents(read(path, path, label="sport")) == clean
    with pd.ExcelWriter(path) as book:
        for name in ("2023", "2024"):
            nodes[:3].to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match=r"Which sheet .* '2023', '2024'"):
        read(path, edges)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="Cannot read"):
        read(path, edges)


def test_a_networkx_graph_and_its_files_give_the_clean_result(tmp_path):
    nodes, edges = club()
    edges["weight"] = np.arange(900) % 4 + 0.5
    graph = nx.from_pandas_edgelist(edges, edge_attr=True)
    nx.set_node_attributes(graph, nodes.set_index("id").to_dict("index"))
    nx.write_graphml(graph, tmp_path / "club.graphml")
    nx.write_edgelist(graph, tmp_path / "club.edges")
    expected = contents(read(nodes, edges, read_direction=False))
    for sources in (
        (graph, None),
        (nodes, graph),
        (tmp_path / "club.graphml", None),
        (nodes, tmp_path / "club.edges"),
    ):
        assert contents(read(*sources)) == expected
    with pytest.raises(InputError, match="Give the edges too"):
        read(nodes, None)


VECTORS = {
    "arrays": np.array,
    "lists": list,
    "tensors": torch.tensor,
    "commas": lambda row: ", ".join(map(str, row)),
    "bare commas": lambda row: ",".join(map(str, row)),
    "spaces": lambda row: " ".join(map(str, row)),
    "json": lambda row: str(row.tolist()),
    "numpy's text": str,
    "numpy's scalars": lambda row: str(tuple(row)),
    "decimal commas": lambda row: ";".join(map(str, row)).replace(".", ","),
}


@pytest.mark.parametrize("form", VECTORS)
def test_a_column_of_vectors_is_as_many_columns(form, tmp_path):
    nodes, edges = club()
    cells = [VECTORS[form](row) for row in nodes.filter(like="x").to_numpy()]
    packed = nodes[["id", "label"]].assign(x=pd.Series([None, *cells[1:]], dtype=object))
    nodes.loc[0, ["x0", "x1", "x2", "x3"]] = np.nan
    sources = [packed]
    if form != "tensors":
        packed.to_parquet(tmp_path / "nodes.parquet")
        sources += [
            tmp_path / "nodes.parquet",
            *saved(tmp_path, csv(packed), "")[: form != "lists"],
        ]
    expected = contents(read(nodes, edges))
    assert all(contents(read(source, edges)) == expected for source in sources)


def test_what_is_no_vector():
    sizes = np.arange(60) % 7
    columns = {
        "grouped": [f"1 {size}00 000" for size in sizes],
        "price": [f"{size},5" for size in sizes],
        "tags": [
            " ".join(map(str, range(10 + row % 11, 13 + row % 11 + size)))
            for row, size in enumerate(sizes)
        ],
    }
    kinds = {
        name: each.kind
        for name, each in read(*chain(["a", "b"] * 30, **columns)).encoder.columns.items()
    }
    assert kinds == {"grouped": "number", "price": "number", "tags": "text"}
    with pytest.raises(InputError, match=r"row 60: .* is not a vector of 2 numbers"):
        read(*chain(["a", "b"] * 30, x=[[0.5, size] for size in sizes[1:]] + [[0.5]]))
    with pytest.raises(InputError, match="cut short"):
        read(*chain(["a", "b"] * 30, x=str(np.arange(2000) / 7)))


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("closing", ['"Fast" rider', '6 feet"', "never"])
@pytest.mark.parametrize(
    "order", [["source", "note", "target"], ["source", "target", "note"]], ids=str
)
def test_stray_quotes_swallow_no_rows(separator, closing, order, clean_club, tmp_path):
    nodes, edges = club()
    edges["note"] = "ok"
    edges.loc[[200, 800], "note"] = ['"Great coach', closing]
    path = tmp_path / "edges.txt"
    path.write_text(separator.join(order) + "\n" + lines(edges[order], separator.join(["{}"] * 3)))
    with pytest.raises(InputError, match=r"line 202\b.*--quotes"):
        read(nodes, path)
    assert contents(read(nodes, path, quotes=False, ignore="note")) == clean_club


def test_a_small_file_takes_little_memory_and_a_huge_gzip_is_refused_early(tmp_path):
    nodes, edges = saved(tmp_path, NODES, EDGES)
    (huge := tmp_path / "huge.csv.gz").write_bytes(gzip.compress(b"a,b\n" * 2**20) * 1100)
    tracemalloc.start()
    try:
        read_graph(nodes, edges, ReadOptions(), False, str)
        assert tracemalloc.get_traced_memory()[1] < 2**24
        with pytest.raises(InputError, match="over 4 GiB"):
            read_graph(nodes, huge, ReadOptions(), False, str)
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


CELLS = st.text(st.sampled_from('ab é東,;|\t"#%\n1.'), max_size=6).map(str.strip)


@given(
    notes=st.lists(CELLS, min_size=3, max_size=12),
    separator=st.sampled_from(",;|\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.sampled_from(["", "Members\n", "\n\n", "# made on Monday\n"]),
    quoting=st.sampled_from([0, 1]),
    packed=st.booleans(),
)
@settings(max_examples=300)
def test_any_table_comes_back_cell_for_cell_or_is_refused(
    tmp_path_factory, notes, separator, ending, encoding, above, quoting, packed
):
    table = pd.DataFrame(
        {"note": notes, "id": [f"n{row}" for row in range(len(notes))], "last": notes[::-1]}
    )
    content = (above + csv(table, sep=separator, lineterminator=ending, quoting=quoting)).encode(
        encoding
    )
    path = tmp_path_factory.getbasetemp() / ("any.csv.gz" if packed else "any.csv")
    path.write_bytes(gzip.compress(content) if packed else content)
    try:
        found = reading.read_table(path, "nodes", ReadOptions(), lambda *_: True, str)
    except InputError as error:
        assert "--quotes True" in str(error)
        found = reading.read_table(path, "nodes", ReadOptions(quotes=True), lambda *_: True, str)
    assert {name: cells.to_pylist() for name, cells in found.columns.items()} == table.to_dict(
        "list"
    )


@given(st.data())
@settings(max_examples=150)
def test_a_mangled_file_is_read_or_refused_but_never_crashes(tmp_path_factory, data):
    texts = [
        bytearray(csv(table).encode()) for table in chain(["a", "b"] * 10, x=np.arange(20) / 4)
    ]
    for _ in range(data.draw(st.integers(1, 4))):
        text = data.draw(st.sampled_from(texts))
        at = data.draw(st.integers(0, len(text)))
        text[at : at + data.draw(st.sampled_from([0, 1, 9, 999]))] = data.draw(
            st.sampled_from([b"", b'"', b",", b"\n", b"\r", b"\n# ", b"\xff", b"  ", b"[1 2]"])
        )
    with suppress(InputError):
        problem = read(*saved(tmp_path_factory.getbasetemp(), *map(bytes, texts)))
        assert problem.dataset.feat.to_dense().isfinite().all()
