"""One column as numbers. An encoder is plain data, so it saves as JSON."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp
from pydantic import BaseModel, Field
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

from dgl_deepgcn.tables.drift import BLANK, ORDINARY, UNFAMILIAR
from dgl_deepgcn.tables.table import is_text, key
from dgl_deepgcn.tables.text_model import TextModel
from dgl_deepgcn.tables.values import MISSING, Cells, is_missing

MAX_CATEGORIES, MAX_WORDS, MAX_GRAMS = 1000, 5000, 8000  # the commonest of a column
_QUANTILES, _FARTHEST = 200, 3.0  # standard deviations
_MOSTLY_ZERO = 0.3  # the largest share of other values
# Chinese and Japanese are taken by the character.
WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"
_GRAM_SIZES, _SPELLED = (3, 4), 100  # characters; only a text's first ones give n-grams
_CYCLES = 365.2425, 7.0  # days
_GROUPS = 10  # of a column of numbers

Block: TypeAlias = np.ndarray | sp.spmatrix  # (rows, width)


class Encoded(NamedTuple):
    block: Block
    groups: np.ndarray  # (rows,); see `drift`


class Number(BaseModel):
    """The rank as a normal variable, so no tail or unit matters, and a flag for a missing one."""

    kind: Literal["number"] = "number"
    quantiles: list[float]
    gaps: bool

    @staticmethod
    def fit(values: np.ndarray) -> "Number":
        known = values[~np.isnan(values)]
        quantiles = np.quantile(known, np.linspace(0, 1, min(_QUANTILES, len(known))))
        return Number(quantiles=quantiles.tolist(), gaps=len(known) < len(values))

    @property
    def width(self) -> int:
        return 1 + self.gaps

    def scaled(self, values: np.ndarray) -> np.ndarray:
        ranker = QuantileTransformer(n_quantiles=len(self.quantiles), output_distribution="normal")
        ranker.fit(np.array(self.quantiles)[:, None])
        normal = np.nan_to_num(ranker.transform(values[:, None])).clip(-_FARTHEST, _FARTHEST)
        return np.column_stack([normal, np.isnan(values)]) if self.gaps else normal

    def encode(self, cells: Cells) -> Encoded:
        values = cells.numbers(required=True)
        assert values is not None
        return Encoded(self.scaled(values), self.groups(values))

    def groups(self, values: np.ndarray) -> np.ndarray:
        """Deciles. Unfamiliar are values far outside the range, or just outside a few codes."""
        distinct = np.unique(self.quantiles)
        deciles = np.unique(
            np.quantile(self.quantiles, np.arange(1, _GROUPS) / _GROUPS, method="lower")
        )
        deciles = deciles[deciles < distinct[-1]]
        # Halfway between two values, so that no rounding crosses a cut.
        cuts = (deciles + distinct[np.searchsorted(distinct, deciles) + 1]) / 2
        margins = np.full(2, 0.01 * np.ptp(distinct))
        if len(distinct) > 2 * _GROUPS:  # each side has its own, as one tail may be far longer
            margins += abs(distinct[[0, -1]] - np.median(self.quantiles)) / 2
        below, above = margins + 1e-6 * abs(distinct).max()
        far = (values < distinct[0] - below) | (values > distinct[-1] + above)
        return np.select(
            [np.isnan(values), far], [BLANK, UNFAMILIAR], ORDINARY + np.searchsorted(cuts, values)
        )


class Flag(BaseModel):
    """0 and 1, or a count that is mostly 0, as a logarithm. Zeros stay, so tables stay sparse."""

    kind: Literal["flag"] = "flag"
    largest: float = Field(gt=0)
    gaps: bool

    @property
    def width(self) -> int:
        return 1 + self.gaps

    def encode(self, cells: Cells) -> Encoded:
        values = cells.numbers(required=True)
        assert values is not None
        rows = np.flatnonzero(values > 0)
        sizes = np.minimum(np.log1p(values[rows]) / np.log1p(self.largest), _FARTHEST)
        gaps = np.flatnonzero(np.isnan(values)) if self.gaps else rows[:0]
        ends = [0, len(rows), len(rows) + len(gaps)][: 2 + self.gaps]
        parts = np.concatenate([sizes, np.ones(len(gaps))]), np.concatenate([rows, gaps]), ends
        groups = np.where(np.isnan(values), BLANK, ORDINARY)
        groups[rows] += 1 + (3.5 * sizes.clip(max=1)).astype(int)  # four, by size
        groups[(values < 0) | (values > 1.5 * self.largest)] = UNFAMILIAR
        return Encoded(sp.csc_matrix(parts, (len(values), 1 + self.gaps), np.float32), groups)


class Date(BaseModel):
    """The time as a `Number`, and the place in the year and in the week as points on circles."""

    kind: Literal["date"] = "date"
    days: Number
    day_first: bool | None

    @property
    def width(self) -> int:
        return self.days.width + 2 * len(_CYCLES)

    def encode(self, cells: Cells) -> Encoded:
        days = cells.dates(required=True, day_first=self.day_first)
        assert days is not None
        angles = 2 * np.pi * days[:, None] / _CYCLES
        circles = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])) / 2
        # New rows have later dates. Only those from long before, such as 1970, are strange.
        first, last = self.days.quantiles[0], self.days.quantiles[-1]
        too_early = days < first - max(last - first, 10 * _CYCLES[0])
        groups = np.select([np.isnan(days), too_early], [BLANK, UNFAMILIAR], ORDINARY)
        return Encoded(np.column_stack([self.days.scaled(days), circles]), groups)


class Category(BaseModel):
    """One column for each common value, blank included. A rare or unseen value has none."""

    kind: Literal["category"] = "category"
    categories: list[str] = Field(min_length=1)

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, cells: Cells) -> Encoded:
        """An unseen value counts as the category that pandas would read as the same."""
        counts, known = Counter(map(_as_typed, self.categories)), set(self.categories)
        spellings = {
            _as_typed(name): name for name in self.categories if counts[_as_typed(name)] == 1
        }
        names = [
            name if name in known else spellings.get(_as_typed(name), name)
            for name in folded(cells)
        ]
        encoder = OneHotEncoder(
            categories=[self.categories], handle_unknown="ignore", dtype=np.float32
        )
        block = encoder.fit_transform(np.array(names, object)[:, None])
        return _by_row(cells, block, ORDINARY + (block @ np.arange(block.shape[1])).astype(int))


class Text(BaseModel):
    """TF-IDF of the common words and character n-grams, and perhaps a language model's reading."""

    kind: Literal["text"] = "text"
    words: list[str]
    idf: list[float]
    grams: list[str] = []
    gram_idf: list[float] = []
    model: TextModel | None = None

    @property
    def width(self) -> int:
        return len(self.words) + len(self.grams) + (self.model.width if self.model else 0)

    def encode(self, cells: Cells) -> Encoded:
        texts = folded(cells)
        vectorizer = TfidfVectorizer(token_pattern=WORD, vocabulary=self.words, sublinear_tf=True)
        vectorizer.idf_ = np.array(self.idf)
        blocks = [vectorizer.transform(texts)]
        _, groups = _by_row(cells, blocks[0], ORDINARY)
        if self.grams:
            speller = _spelling(vocabulary=self.grams)
            speller.idf_ = np.array(self.gram_idf)
            blocks.append(speller.transform(texts))
        if self.model is not None:
            blocks.append(self.model.encode(texts.tolist(), cells.options.text_model))
        return Encoded(sp.hstack(blocks, "csr", np.float32)[cells.column.codes], groups)


def _spelling(**options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(
        analyzer="char_wb",
        ngram_range=_GRAM_SIZES,
        preprocessor=lambda text: text[:_SPELLED],
        sublinear_tf=True,
        **options,
    )


Encoder = Annotated[Number | Flag | Date | Category | Text, Field(discriminator="kind")]


def fit_encoder(
    cells: Cells, rows: np.ndarray, kind: str | None = None, categories: int | None = None
) -> tuple[Encoder | str, np.ndarray]:
    """The encoder that suits a column, fitted on `rows`, or why it has no use.

    Also returns each row's value, or its code.
    A `kind` of `config.COLUMN_KINDS` takes the place of the one that the values suggest.
    """
    numbers = days = None
    if kind == "number" or (kind is None and not has_codes(cells)):
        numbers = cells.numbers(required=kind is not None)
    if kind == "date" or (kind is None and numbers is None):
        days = cells.dates(required=kind is not None)
    values = days if numbers is None else numbers
    if values is None:
        values = cells.column.codes
    seen = values[rows]
    known = seen[~np.isnan(seen)]
    gaps = len(known) < len(seen)
    if not len(known) or (known.min() == known.max() and not gaps):
        return "the same in every row", values
    if days is not None:
        return Date(days=Number.fit(seen), day_first=cells.day_first), values
    if numbers is None:
        return _fit_words(cells, seen, kind, categories or MAX_CATEGORIES), values
    largest, others = known.max(), np.count_nonzero(known)
    if known.min() >= 0 and (
        others <= _MOSTLY_ZERO * len(known) or np.count_nonzero(known == 1) == others
    ):
        return Flag(largest=largest or 1, gaps=gaps), values
    if kind is None and len(known) >= 20 and (np.diff(np.sort(values)) == 1).all():
        return "it numbers the rows", values
    return Number.fit(seen), values


def _by_row(cells: Cells, block: sp.spmatrix, ordinary: np.ndarray | int) -> Encoded:
    """From a row of `block`, and an `ordinary` group, for each of a column's distinct values."""
    codes, values = cells.column
    groups = np.select([is_missing(values), block.getnnz(1) == 0], [BLANK, UNFAMILIAR], ordinary)
    return Encoded(block[codes], groups[codes])


def _as_typed(name: str) -> str | Decimal:
    """The same for 01, 1 and 1.0, and for NA and a blank."""
    if re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?", name):
        return Decimal(name)
    return "" if name in MISSING else name


def is_an_id(name: str, values: np.ndarray) -> bool:
    return bool(re.search(r"(^|_)id$", key(name))) and len(np.unique(values)) == len(values)


def has_codes(cells: Cells) -> bool:
    """Whether digits keep leading zeros, as postal codes do and quantities do not."""
    if not is_text(cells.table.columns[cells.name].type):
        return False
    values = cells.column.values
    return len(values) > 2 and bool(pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py())


def folded(cells: Cells) -> np.ndarray:
    texts = cells.column.values.to_pylist()
    return np.array(
        [unicodedata.normalize("NFKC", text).strip().casefold() for text in texts], object
    )


def _fit_words(
    cells: Cells, codes: np.ndarray, kind: str | None, most: int
) -> Category | Text | str:
    counts = np.bincount(codes, minlength=len(cells.column.values))
    texts = folded(cells)[counts > 0]
    names, name = np.unique(texts, return_inverse=True)
    counts = np.bincount(name, counts[counts > 0])
    words = CountVectorizer(token_pattern=WORD).build_tokenizer()
    lengths = [len(words(text)) for text in names[:: max(1, len(names) // 500)]]
    is_prose = len(names) > max(10, 0.05 * counts[names != ""].sum()) and np.mean(lengths) >= 2.5
    if kind == "text" or (kind is None and is_prose):
        try:
            fewest = 2 if is_prose else 1  # among a few distinct texts, a word need not recur
            fitted = TfidfVectorizer(token_pattern=WORD, min_df=fewest, max_features=MAX_WORDS).fit(
                names
            )
        except ValueError:
            return "no word recurs"
        text = Text(words=fitted.get_feature_names_out().tolist(), idf=fitted.idf_.tolist())
        with suppress(ValueError):  # no n-gram recurs
            spelled = _spelling(min_df=fewest, max_features=MAX_GRAMS).fit(names)
            text.grams, text.gram_idf = (
                spelled.get_feature_names_out().tolist(),
                spelled.idf_.tolist(),
            )
        if cells.options.text_model is not None:
            text.model = TextModel.fit(cells.options.text_model, names.tolist())
        return text
    commonest = np.argsort(-counts, kind="stable")[:most]
    kept = sorted(names[commonest[counts[commonest] > 1]])
    return Category(categories=kept) if any(kept) else "no value recurs"
