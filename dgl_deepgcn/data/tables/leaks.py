"""Columns that give the label away, judged on the training rows."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from dgl_deepgcn.data.tables.encoders import WORD

_BINS, _FEWEST_ROWS = 100, 10
_OFTEN, _NEARLY_ALWAYS = 0.2, 0.95  # shares of the rows


def copies(values: np.ndarray, target: np.ndarray) -> bool:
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


def spells_out(texts: np.ndarray, labels: np.ndarray, classes: list[str]) -> bool:
    """Whether rows often name their own class and seldom another, or one word tells each class."""
    vectorizer = CountVectorizer(token_pattern=WORD, binary=True)
    try:
        has_word = vectorizer.fit_transform([text.replace("_", " ") for text in texts]).tocsc()
    except ValueError:  # there is no word
        return False
    is_class = labels == 1 if labels.ndim == 2 else labels[:, None] == np.arange(len(classes))
    tokens = vectorizer.build_analyzer()

    names_it = np.zeros_like(is_class)
    for number, name in enumerate(classes):
        places = [vectorizer.vocabulary_.get(word) for word in tokens(name.replace("_", " "))]
        if places and None not in places:
            names_it[:, number] = has_word[:, places].getnnz(1) == len(places)
    right = (names_it & is_class).sum()
    by_chance = names_it.sum(0) @ is_class.mean(0)
    wrong = names_it.sum() - right
    is_telling = (
        right >= _NEARLY_ALWAYS * names_it.sum() and wrong < (names_it.sum() - by_chance) / 4
    )
    if right >= max(_FEWEST_ROWS, _OFTEN * is_class.sum()) and is_telling:
        return True

    together = has_word.T @ is_class.astype(np.float32)  # (words, classes)
    overlap = together / (has_word.getnnz(0)[:, None] + is_class.sum(0) - together)
    has_best = has_word[:, overlap.argmax(0)].toarray()
    if labels.ndim == 2:
        return any(map(copies, has_best.T, labels.T))
    return copies((has_best * overlap.max(0)).argmax(1) + has_best.any(1), labels)
