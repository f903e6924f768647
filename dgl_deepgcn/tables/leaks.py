"""Columns that give the label away, judged on the training rows."""

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor

from dgl_deepgcn.tables.encoders import WORD
from dgl_deepgcn.tasks import Task

LEAK_SAMPLE = 2000  # rows
_BINS, _FEWEST_ROWS, _MOST_LABELS = 100, 10, 10
_OFTEN, _NEARLY_ALWAYS = 0.2, 0.95  # shares of the rows


class LeakFinder:
    """Holds the labels of some training rows. Its methods take a column's values in those rows."""

    def __init__(self, task: Task, labels: Tensor) -> None:
        self.names, self.has_class = task.names, (task.as_predictions(labels) == 1).numpy()
        self.groupings = task.groupings(labels)[:_MOST_LABELS]

    def copies(self, values: np.ndarray) -> bool:
        """Whether the values tell the label."""
        return any(_tells(values, grouping.codes) for grouping in self.groupings)

    def spells_out(self, texts: np.ndarray) -> bool:
        """Whether the texts name the label, or one word tells each class."""
        vectorizer = CountVectorizer(token_pattern=WORD, binary=True)
        try:
            has_word = vectorizer.fit_transform([text.replace("_", " ") for text in texts]).tocsc()
        except ValueError:  # there is no word
            return False
        if self._names_classes(has_word, vectorizer):
            return True
        for codes, names in self.groupings:
            in_group = codes[:, None] == np.arange(len(names))
            together = has_word.T @ in_group.astype(np.float32)  # (words, groups)
            overlap = together / (has_word.getnnz(0)[:, None] + in_group.sum(0) - together)
            has_best = has_word[:, overlap.argmax(0)].toarray()
            if _tells((has_best * overlap.max(0)).argmax(1) + has_best.any(1), codes):
                return True
        return False

    def _names_classes(self, has_word: sp.csc_matrix, vectorizer: CountVectorizer) -> bool:
        """Whether rows often name their own class, and seldom another."""
        tokens, names_it = vectorizer.build_analyzer(), np.zeros_like(self.has_class)
        for number, name in enumerate(self.names):
            places = [vectorizer.vocabulary_.get(word) for word in tokens(name.replace("_", " "))]
            if places and None not in places:
                names_it[:, number] = has_word[:, places].getnnz(1) == len(places)
        named, right = names_it.sum(), (names_it & self.has_class).sum()
        by_chance = names_it.sum(0) @ self.has_class.mean(0)
        is_telling = right >= _NEARLY_ALWAYS * named and named - right < (named - by_chance) / 4
        return is_telling and right >= max(_FEWEST_ROWS, _OFTEN * self.has_class.sum())


def _tells(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether a value, or its bin, tells nearly every label, and far better than a guess."""
    known = ~np.isnan(target)
    if known.sum() < _FEWEST_ROWS:
        return False
    distinct, groups = np.unique(values[known], return_inverse=True)
    if values.dtype.kind == "f" and len(distinct) > (bins := min(_BINS, len(groups) // 4)):
        groups = groups * bins // len(distinct)
    classes = target[known].astype(np.int64)
    width = classes.max() + 1
    counts = np.bincount(groups * width + classes, minlength=(groups.max() + 1) * width).reshape(
        -1, width
    )
    told = counts.max(1)[counts.sum(1) > 1].sum()  # a value seen once tells nothing
    return len(classes) - told < min(0.05 * len(classes), (len(classes) - counts.sum(0).max()) / 4)
