"""Encoders and splits."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.feature_extraction.text import TfidfVectorizer

from dgl_deepgcn import InputError
from dgl_deepgcn.tables import encoders
from tests.tables import chain, example, read

LABELS = ["a", "b"] * 50


def column_of(values, **options):
    return read(*chain(LABELS, x=values), **options).dataset.feat.to_dense().numpy()


def test_each_column_gets_its_kind_and_ids_and_labels_none():
    nodes, edges = example()
    nodes = nodes.assign(
        zip=["01234", "98765", "01299", "55555"] * 100,
        account_id=np.arange(400) ** 2,
        row=range(400),
        same=1,
    )
    kinds = {
        name: encoder.kind
        for name, encoder in read(nodes, edges, label="sport", ignore="AGE").encoder.columns.items()
    }
    assert kinds == {
        "about": "text",
        "district": "category",
        "joined": "date",
        "newsletter": "flag",
        "spend": "number",
        "zip": "category",
    }


def test_a_heavy_tail_becomes_normal_and_a_gap_is_marked():
    values = np.r_[np.nan, 10.0 ** np.arange(99)]
    found = column_of(values)
    np.testing.assert_allclose(found[1:, 0], norm.ppf(np.linspace(0, 1, 99)).clip(-3, 3), atol=1e-4)
    assert found[0].tolist() == [0, 1] and not found[1:, 1].any()


def test_text_is_tf_idf():
    texts = [f"w{i % 7} w{i % 11 + 7} w{i % 13 + 18} W{i % 7}" for i in range(100)]
    kinds = {}, {"analyzer": "char_wb", "ngram_range": (3, 4)}
    vectorizers = [TfidfVectorizer(sublinear_tf=True, **kind) for kind in kinds]
    expected = np.hstack([each.fit_transform(texts).toarray() for each in vectorizers])
    np.testing.assert_allclose(column_of(texts), expected, atol=1e-6)


def test_categories_are_bounded(monkeypatch):
    monkeypatch.setattr(encoders, "MAX_CATEGORIES", 3)
    found = column_of(
        ["p"] * 9 + ["q"] * 8 + [" Q"] * 3 + ["r"] * 4 + [f"s{i // 2}" for i in range(76)]
    )
    assert found.sum(0).tolist() == [9, 11, 4]


def test_wide_flags_stay_sparse():
    bits = np.random.default_rng(0).random((400, 100)) < 0.05
    feat = read(
        *chain(LABELS, **{f"w{i:03}": column for i, column in enumerate(bits)})
    ).dataset.feat
    assert feat.is_sparse and (feat.to_dense().numpy() > 0).tolist() == bits[bits.any(1)].T.tolist()


@pytest.mark.parametrize(
    "copy",
    [["yes", "no"] * 50, ["p", "q"] * 49 + ["q", "q"], np.arange(100) % 2 * 500.5 + np.arange(100)],
)
def test_a_copy_of_the_label_is_found(copy):
    noise = np.random.default_rng(0).normal(size=100)
    assert read(*chain(LABELS, copy=copy, noise=noise, hint=noise + np.arange(100) % 2)).copies == [
        "copy"
    ]


def test_a_stratified_split_keeps_shares_and_trains_on_a_lone_example():
    problem = read(*chain(["a"] * 50 + ["b"] * 10 + ["c"] + [""] * 9))
    data = problem.dataset
    counts = [
        np.bincount(problem.labels[ids].long(), minlength=3).tolist()
        for ids in (data.train, data.valid, data.test)
    ]
    assert counts == [[30, 6, 1], [10, 2, 0], [10, 2, 0]]
    assert data.labels[data.test].isnan().all()
    assert (
        read(*chain(LABELS), split="stratified:1").dataset.train.tolist()
        != read(*chain(LABELS)).dataset.train.tolist()
    )


def test_a_split_column_is_followed_and_is_no_feature():
    problem = read(
        *chain(LABELS, part=["Train"] * 50 + ["val"] * 20 + ["test"] * 25 + [""] * 5),
        split_column="part",
    )
    assert (problem.dataset.valid.tolist(), len(problem.dataset.test)) == (list(range(50, 70)), 25)
    assert not problem.encoder.columns
    carved = read(*chain(LABELS, split=["train"] * 80 + ["test"] * 20)).dataset
    assert (len(carved.train), len(carved.valid), carved.test.min()) == (60, 20, 80)
    with pytest.raises(InputError, match="row 100: 'spare' in column 'part'"):
        read(*chain(LABELS, part=["train"] * 99 + ["spare"]), split_column="part")


def test_a_split_by_time_tests_on_the_latest():
    days = pd.Timestamp("2024") + pd.to_timedelta(np.arange(100)[::-1] // 4, "D")
    data = read(*chain(LABELS, day=days), split_time="day").dataset
    assert (data.train.tolist(), data.test.tolist()) == (list(range(40, 100)), list(range(20)))


@pytest.mark.parametrize("featureless", [False, True])
def test_inductive_features_owe_nothing_to_hidden_nodes(featureless):
    nodes, edges = example()
    nodes = nodes[["member", "sport"]] if featureless else nodes
    first = read(nodes, edges, inductive=True, label="sport").dataset
    hidden = nodes.index.isin([*first.valid.tolist(), *first.test.tolist()])
    if not featureless:
        nodes.loc[hidden, ["spend", "district", "about"]] = [1e9, "Elsewhere", "new words here"]
    second = read(
        nodes, edges[~edges["source"].isin(nodes["member"][hidden])], inductive=True, label="sport"
    ).dataset
    assert first.feat.to_dense()[~hidden].equal(second.feat.to_dense()[~hidden])
    assert first.feat.to_dense()[hidden].equal(second.feat.to_dense()[hidden]) == featureless


def test_failed_formulas_are_missing_numbers_at_any_share():
    sizes = [f"{number * 7 % 40}.5" for number in range(40)]
    failed, blank = (
        [mark if row % 4 == 0 else size for row, size in enumerate(sizes)]
        for mark in ("#DIV/0!", "")
    )
    first, second = (read(*chain(["a", "b"] * 20, size=column)) for column in (failed, blank))
    assert first.encoder.columns["size"].kind == "number" and first.dataset.feat.equal(
        second.dataset.feat
    )


@pytest.mark.parametrize(
    "cells", [["a|b", "b", "c"], [["a", "b"], ["c"], ["c"]]], ids=["bars", "lists"]
)
def test_a_bar_always_separates_labels(cells):
    target = read(*chain(cells * 10)).target
    assert target.task == "multi-label" and target.names == ["a", "b", "c"]


PART = np.resize(["train", "train", "valid", "test", ""], 100)


@pytest.mark.parametrize(
    "columns",
    [
        {"train_mask": PART == "train", "val_mask": PART == "valid", "test_mask": PART == "test"},
        {
            "isTrain": (PART == "train") * 1,
            "isValid": (PART == "valid") * 1,
            "isTest": (PART == "test") * 1,
        },
        {name: np.where(name == PART, "yes", "") for name in ("train", "valid", "test")},
        {"subset": PART},
        {"split": np.where(PART == "", "NA", PART)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_split_is_found_and_is_never_a_feature(columns):
    problem = read(*chain(LABELS, **columns))
    for part in ("train", "valid", "test"):
        assert getattr(problem.dataset, part).tolist() == np.flatnonzero(part == PART).tolist()
    assert (
        not problem.encoder.columns
        and not read(*chain(LABELS, **columns), split="stratified").encoder.columns
    )


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"split": ["trian", *PART[1:]]}, "row 1: 'trian' .* should be 'train'"),
        ({"fold": [*PART[1:], "tset"]}, "row 100: 'tset'"),
        ({"split": np.arange(100) % 3}, "see --ignore and --kind"),
        ({"train_mask": PART != "test", "val_mask": PART == "valid"}, "row 3 is in two"),
        ({"train_mask_0": PART == "train", "train_mask_1": PART == "test"}, "several splits"),
        ({"train_mask": np.arange(100)}, "is not 0 or 1"),
        ({"a": PART, "b": PART[::-1]}, "Pass --split-column"),
    ],
)
def test_a_doubtful_split_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        read(*chain(LABELS, **columns))


def test_what_only_resembles_a_split_is_a_feature():
    columns = {
        "is_valid": PART == "test",
        "mode": ["train", "bus", "car", "train"] * 25,
        "split": np.arange(100) % 3,
    }
    assert set(read(*chain(LABELS, **columns), kind="split=category").encoder.columns) == set(
        columns
    )


def test_a_flag_sets_a_columns_kind():
    columns = {
        "zip": [10115, 80331, 20095, 50667] * 25,
        "size": ["01", "02", "10", "07"] * 25,
        "tag": PART,
    }
    kinds = {"zip": "category", "size": "number", "tag": "text"}
    found = read(*chain(LABELS, **columns), kind=kinds).encoder.columns
    assert {name: encoder.kind for name, encoder in found.items()} == kinds
    for kind, message in {
        "tag=date": "is not a date",
        "tag=vector": "no lists",
        "zip=categry": "'category'",
    }.items():
        with pytest.raises(InputError, match=message):
            read(*chain(LABELS, **columns), kind=kind)


@pytest.mark.parametrize(
    "remark, leaks",
    [
        (lambda row, label: f"was {label}", True),
        (lambda row, label: f"was {label}" if row % 5 < 2 else "pending", True),
        (lambda row, label: "chargeback" if label == "Fraud case" else "", True),
        (lambda row, label: ["was genuine", "was fraud case", ""][row % 3], False),
    ],
    ids=["always", "often", "another word", "by chance"],
)
def test_text_that_spells_out_the_label_is_found(remark, leaks):
    labels = ["Fraud case", "genuine"] * 100
    texts = [
        f"w{row % 17} w{row % 23} w{row % 29} {remark(row, label)}"
        for row, label in enumerate(labels)
    ]
    assert read(*chain(labels, remark=texts)).copies == (["remark"] if leaks else [])
