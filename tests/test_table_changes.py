"""At prediction, a column must mean what it meant in training, however it is spelled."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from tests.tables import QUICK, answers, chain, saved


def customers(seed, size=600):
    random = np.random.default_rng(seed)
    nodes, edges = chain(
        random.choice(["a", "b"], size),
        member=(random.random(size) < 0.3) * 1,
        rare=(random.random(size) < 0.1) * 1,
        kilos=random.normal(75, 12, size),
        balance=random.normal(0, 1, size),
        stars=random.integers(1, 6, size),
        refund=np.where(random.random(size) < 0.15, random.lognormal(3, 1, size), 0),
        score=np.where(random.random(size) < 0.2, random.random(size), np.nan),
        town=random.choice(["Ulm", "Bonn", "Kiel", "Jena", "Gera", "Hof"], size),
        street=[f"s{number}" for number in random.integers(300, size=size)],
        joined=pd.Timestamp("2020")
        + pd.to_timedelta(random.integers(900, size=size) + 900 * seed, "D"),
        about=[" ".join(f"w{word}" for word in random.integers(200, size=6)) for _ in range(size)],
        place=list(random.normal(5, 1, (size, 3))),
    )
    return nodes, edges.assign(weight=random.random(size - 1))


@pytest.fixture(scope="module")
def predictor():
    return dg.fit_tables(*customers(0), **QUICK).predictor


CHANGES = {
    "member blank": lambda column: np.nan,
    "member from 1": lambda column: column + 1,
    "member flipped": lambda column: 1 - column,
    "rare zeroed": lambda column: 0,
    "rare doubled": lambda column: 2 * column,
    "kilos in pounds": lambda column: 2.2 * column,
    "kilos half blank": lambda column: column.mask(column.index % 2 == 0),
    "balance in cents": lambda column: 100 * column,
    "balance in thousands": lambda column: column / 1000,
    "stars from 0": lambda column: column - 1,
    "refund in cents": lambda column: 100 * column,
    "score in percent": lambda column: 100 * column,
    "town abbreviated": lambda column: column.str[:2],
    "town renamed once": lambda column: column.replace("Ulm", "Neu-Ulm"),
    "joined blank": lambda column: None,
    "about translated": lambda column: column.str.replace("w", "v"),
    "place rescaled": lambda column: column * 10,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_column_is_refused_by_name(predictor, change):
    (nodes, edges), name = customers(0), change.split()[0]
    with pytest.raises(InputError, match=rf"learned: '{name}.*--accept-changed"):
        predictor.predict(nodes.assign(**{name: CHANGES[change](nodes[name])}), edges)


def test_the_flag_goes_on_and_weights_count_too(predictor, run, tmp_path):
    nodes, edges = customers(0)
    predictor.save(tmp_path)
    files = saved(
        tmp_path,
        nodes.to_csv(index=False),
        edges.assign(weight=100 * edges["weight"]).to_csv(index=False),
    )
    command = (
        "predict",
        tmp_path,
        "--nodes",
        files[0],
        "--edges",
        files[1],
        "--out",
        tmp_path / "out.csv",
    )
    assert "'weight' has a median of" in run(*command, code=2)
    assert "600 rows" in run(*command, "--accept-changed")


@pytest.mark.parametrize("seed, size", [(1, 600), (2, 25), (3, 60), (4, 999)])
def test_later_customers_are_no_change(predictor, seed, size):
    nodes, edges = customers(seed, size)
    found = predictor.predict(nodes.assign(kilos=nodes["kilos"] + 2), edges)
    assert (found["warning"] != "").mean() < 0.1


def test_single_rows_are_marked(predictor):
    nodes, edges = customers(0)
    nodes.loc[5, "kilos"], nodes.loc[7, "member"], nodes.loc[599, "town"] = (
        75_000,
        np.nan,
        "Atlantis",
    )
    warnings = predictor.predict(nodes[::-1], edges[:-1]).set_index("id")["warning"]
    assert warnings[warnings != ""].to_dict() == {
        "n005": "unusual kilos",
        "n007": "blank member",
        "n599": "no edges; unusual town",
    }


def test_the_decimal_mark_and_the_order_of_dates_are_saved(tmp_path):
    nodes, edges = chain(
        ["a", "b"] * 20,
        size=["1.250", "980", "2.500", "70"] * 10,
        day=["01/02/2024", "03/01/2024"] * 20,
    )
    files = saved(tmp_path, nodes.to_csv(index=False), edges.to_csv(index=False))
    run = dg.fit_tables(*files, decimal=",", date_order="day-first", out=tmp_path / "run", **QUICK)
    typed = nodes.assign(
        size=[1250, 980, 2500, 70] * 10, day=pd.to_datetime(["2024-02-01", "2024-01-03"] * 20)
    )
    for source in (files[0], nodes, typed):
        assert_frame_equal(
            dg.Predictor.load(tmp_path / "run").predict(source, edges),
            answers(run.predictions),
            atol=1e-6,
        )


def test_codes_from_a_file_are_the_numbers_that_pandas_reads(tmp_path):
    nodes, edges = chain(["01", "02", "02", ""] * 15, region=["01", "02", "10", "NA", "07"] * 12)
    files = saved(tmp_path, nodes.to_csv(index=False), edges.to_csv(index=False))
    predictor = dg.fit_tables(*files, label_input=0.5, **QUICK).predictor
    assert_frame_equal(predictor.predict(pd.read_csv(files[0]), edges), predictor.predict(*files))
