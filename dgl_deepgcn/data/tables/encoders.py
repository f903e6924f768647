"""One column as numbers. An encoder is the plain data that rebuilds a scikit-learn transformer, so it saves as JSON."""

import unicodedata
from typing import Annotated, Literal, TypeAlias

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp
from pydantic import BaseModel, Field
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

from dgl_deepgcn.data.tables.values import Cells

MAX_CATEGORIES, MAX_WORDS = 1000, 5000  # the commonest of a column
_QUANTILES, _FARTHEST = 200, 3.0  # standard deviations
_MOSTLY_ZERO = 0.3  # the largest share of other values
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"  # Chinese and Japanese by the character
_CYCLES = 365.2425, 7.0  # days

Block: TypeAlias = np.ndarray | sp.spmatrix  # (rows, width)


class Number(BaseModel):
    """The rank, as a normal variable, so no tail or unit matters; and whether it is missing, if any was."""

    kind: Literal["number"] = "number"
    quantiles: list[float]
    gaps: bool

    @staticmethod
    def fit(values: np.ndarray) -> "Number":
        known = values[~np.isnan(values)]
        quantiles = np.quantile(known, np.linspace(0, 1, min(_QUANTILES, len(known))))
        return Number(quantiles=quantiles.tolist(), gaps=len(known) < len(values))

    def scaled(self, values: np.ndarray) -> np.ndarray:
        ranker = QuantileTransformer(n_quantiles=len(self.quantiles), output_distribution="normal")
        ranker.fit(np.array(self.quantiles)[:, None])
        normal = np.nan_to_num(ranker.transform(values[:, None])).clip(-_FARTHEST, _FARTHEST)
        return np.column_stack([normal, np.isnan(values)]) if self.gaps else normal

    def encode(self, cells: Cells) -> Block:
        values = cells.numbers(required=True)
        assert values is not None
        blank = np.isnan(values)
        familiar = (values >= self.quantiles[0]) & (values <= self.quantiles[-1]) | (blank & self.gaps & ~blank.all())
        _point_out(cells, ~familiar, "blank, or outside the range of the training rows")
        return self.scaled(values)


class Flag(BaseModel):
    """0 and 1, or a count that is mostly 0, on a logarithmic scale. Zeros stay zeros, so wide tables stay sparse."""

    kind: Literal["flag"] = "flag"
    largest: float = Field(gt=0)
    gaps: bool

    def encode(self, cells: Cells) -> Block:
        values = cells.numbers(required=True)
        assert values is not None
        rows = np.flatnonzero(values > 0)
        sizes = np.minimum(np.log1p(values[rows]) / np.log1p(self.largest), _FARTHEST)
        gaps = np.flatnonzero(np.isnan(values)) if self.gaps else rows[:0]
        ends = [0, len(rows), len(rows) + len(gaps)][: 2 + self.gaps]
        parts = np.concatenate([sizes, np.ones(len(gaps))]), np.concatenate([rows, gaps]), ends
        return sp.csc_matrix(parts, (len(values), 1 + self.gaps), np.float32)


class Date(BaseModel):
    """The time as a `Number`, and the place in the year and in the week as points on circles."""

    kind: Literal["date"] = "date"
    days: Number
    day_first: bool | None

    def encode(self, cells: Cells) -> Block:
        days = cells.dates(required=True, day_first=self.day_first)
        assert days is not None
        angles = 2 * np.pi * days[:, None] / _CYCLES
        return np.column_stack([self.days.scaled(days), np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])) / 2])


class Category(BaseModel):
    """One column for each common value, blank included. A rare or unseen value has none."""

    kind: Literal["category"] = "category"
    categories: list[str] = Field(min_length=1)

    def encode(self, cells: Cells) -> Block:
        encoder = OneHotEncoder(categories=[self.categories], handle_unknown="ignore", dtype=np.float32)
        block = encoder.fit_transform(_folded(cells)[:, None])[cells.column.codes]
        _point_out(cells, block.getnnz(1) == 0, "rare or unseen in training")
        return block


class Text(BaseModel):
    """TF-IDF of the common words."""

    kind: Literal["text"] = "text"
    words: list[str]
    idf: list[float]

    def encode(self, cells: Cells) -> Block:
        vectorizer = TfidfVectorizer(token_pattern=_WORD, vocabulary=self.words, sublinear_tf=True)
        vectorizer.idf_ = np.array(self.idf)
        return vectorizer.transform(_folded(cells))[cells.column.codes]


Encoder = Annotated[Number | Flag | Date | Category | Text, Field(discriminator="kind")]


def fit_encoder(cells: Cells, rows: np.ndarray) -> tuple[Encoder | str, np.ndarray]:
    """The encoder that suits a column, fitted on `rows`, or why it has no use. Also each row's value or its code."""
    numbers = None if _has_codes(cells) else cells.numbers()
    days = cells.dates() if numbers is None else None
    values = numbers if numbers is not None else days if days is not None else cells.column.codes
    seen = values[rows]
    known = seen[~np.isnan(seen)]
    gaps = len(known) < len(seen)
    if not len(known) or (known.min() == known.max() and not gaps):
        return "the same in every row", values
    if days is not None:
        return Date(days=Number.fit(seen), day_first=cells.day_first), values
    if numbers is None:
        return _fit_words(cells, seen), values
    largest, others = known.max(), np.count_nonzero(known)
    if known.min() >= 0 and (others <= _MOSTLY_ZERO * len(known) or np.count_nonzero(known == 1) == others):
        return Flag(largest=largest or 1, gaps=gaps), values
    if len(known) >= 20 and (np.diff(np.sort(values)) == 1).all():
        return "it numbers the rows", values
    return Number.fit(seen), values


def _point_out(cells: Cells, strange: np.ndarray, what: str) -> None:
    """A column that is mostly unlike the training rows may have changed its unit or its spelling."""
    if strange.mean() > 0.5:
        cells.table.note(f"Warning: {strange.sum():,} of {len(strange):,} values in column {cells.name!r} are {what}")


def _has_codes(cells: Cells) -> bool:
    """Whether digits keep leading zeros, as postal codes do and quantities do not."""
    if cells.table.separator is None and not str(cells.table.columns[cells.name].type).endswith("string"):
        return False
    values = cells.column.values
    return len(values) > 2 and bool(pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py())


def _folded(cells: Cells) -> np.ndarray:
    texts = cells.column.values.to_pylist()
    return np.array([unicodedata.normalize("NFKC", text).strip().casefold() for text in texts], object)


def _fit_words(cells: Cells, codes: np.ndarray) -> Category | Text | str:
    counts = np.bincount(codes, minlength=len(cells.column.values))
    texts = _folded(cells)[counts > 0]
    names, name = np.unique(texts, return_inverse=True)
    counts = np.bincount(name, counts[counts > 0])
    words = CountVectorizer(token_pattern=_WORD).build_tokenizer()
    lengths = [len(words(text)) for text in names[:: max(1, len(names) // 500)]]
    if len(names) > max(10, 0.05 * counts[names != ""].sum()) and np.mean(lengths) >= 2.5:
        try:
            fitted = TfidfVectorizer(token_pattern=_WORD, min_df=2, max_features=MAX_WORDS).fit(names)
        except ValueError:
            return "no word recurs"
        return Text(words=fitted.get_feature_names_out().tolist(), idf=fitted.idf_.tolist())
    commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    kept = sorted(names[commonest[counts[commonest] > 1]])
    return Category(categories=kept) if any(kept) else "no value recurs"
