"""Whether a column still means what it meant in training, and which rows are unlike any there.

An encoder sorts a column's values into a few groups. The groups' shares in the table that was
trained on are the column's profile.
"""

from collections import defaultdict

import numpy as np

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Note, listed

BLANK, UNFAMILIAR, ORDINARY = 0, 1, 2  # groups; there may be any number of ordinary ones
_FEWEST_ROWS = 20  # fewer tell nothing about a column, and are only marked
_RARE, _COMMON = 0.01, 0.05  # shares of the rows
_MOST_MOVED, _MOST_MOVED_OF_THE_REST = 0.25, 0.5  # shares of the rows that change their group
_MOST_NAMED = 3


def label_groups(codes: np.ndarray) -> np.ndarray:
    """The known labels of a task's `Grouping` as groups. A class of −1 is unfamiliar."""
    return ORDINARY + codes[~np.isnan(codes)].astype(np.int64)


def profile_of(groups: np.ndarray) -> list[float]:
    return (np.bincount(groups, minlength=ORDINARY) / len(groups)).round(6).tolist()


class Drift:
    """Collects what is strange in a table, column by column.

    Attributes:
        profiles: By column. With `learn`, they are taken from the table itself.
        changes: For each column that has changed, how.
    """

    def __init__(self, profiles: dict[str, list[float]], learn: bool = False) -> None:
        self.profiles, self._learn = dict(profiles), learn
        self.changes: dict[str, str] = {}
        self._strange: defaultdict[int, list[str]] = defaultdict(list)

    def compare(self, name: str, groups: np.ndarray) -> None:
        """Take in the groups of a column's rows, or of a fair sample of them."""
        if self._learn:
            self.profiles[name] = profile_of(groups)
        elif change := describe_change(self.profiles.get(name), groups):
            self.changes[name] = change

    def mark(self, name: str, groups: np.ndarray) -> None:
        """Note the node table's rows whose group was rare in training."""
        profile = self.profiles.get(name)
        for group, remark in ((BLANK, "blank"), (UNFAMILIAR, "unusual")):
            is_rare = profile[group] < _RARE if profile else group == UNFAMILIAR
            if is_rare:
                for row in np.flatnonzero(groups == group).tolist():
                    if len(self._strange[row]) < _MOST_NAMED:
                        self._strange[row].append(f"{remark} {name}")

    def remarks(self, has_edges: np.ndarray) -> np.ndarray:
        """For each row, why its prediction deserves less trust, or ""."""
        remarks = np.where(has_edges, "", "no edges").astype(object)
        for row, found in self._strange.items():
            remarks[row] = "; ".join(filter(None, [remarks[row], *found]))
        return remarks

    def check(self, accept_changed: bool, note: Note) -> None:
        """Refuse the changed columns, or else warn of them."""
        if self.changes and not accept_changed:
            raise InputError(
                f"A column no longer means what the model learned: {self.summary()}. "
                "Write it as it was in training, train again, or pass --accept-changed to go on "
                "with less reliable predictions."
            )
        if self.changes:
            note(f"Warning: {self.summary()}")

    def summary(self) -> str:
        names = list(self.changes)
        told = "; ".join(f"{listed([name])} {self.changes[name]}" for name in names[:_MOST_NAMED])
        others = names[_MOST_NAMED:]
        return f"{told}; and so on in {listed(others)}" if others else told


def describe_change(profile: list[float] | None, groups: np.ndarray) -> str | None:
    """How the `groups` of a column's rows differ from its profile, if by more than growth would."""
    if len(groups) < _FEWEST_ROWS:
        return None
    counts = np.bincount(groups, minlength=len(profile or [0] * ORDINARY))
    now = counts / len(groups)
    if profile is None:  # a model of format 2 has none
        return "is blank or unfamiliar in nearly every row" if now[:ORDINARY].sum() > 0.99 else None
    before = np.pad(profile, (0, len(counts) - len(profile)))
    if not _has_changed(before, counts):
        return None
    gains = (now - before)[:ORDINARY]
    if gains.max() > _COMMON:
        group = gains.argmax()
        what = "is blank" if group == BLANK else "has unseen or far-out values"
        return f"{what} in {now[group]:.0%} of the rows, against {before[group]:.0%} in training"
    return "is spread unlike in training, as after a recoding or a change of unit"


def _has_changed(before: np.ndarray, counts: np.ndarray) -> bool:
    if _moved(before, counts, _MOST_MOVED):
        return True
    # One value, such as 0 or a blank, may fill most rows and so hide a change in the rest.
    rest = np.ones(len(before), bool)
    rest[BLANK] = rest[before.argmax()] = False
    were_enough = before[rest].sum() >= _RARE and counts[rest].sum() >= _FEWEST_ROWS
    if (
        before.max() > 0.5
        and were_enough
        and _moved(before[rest], counts[rest], _MOST_MOVED_OF_THE_REST)
    ):
        return True
    # A common value is gone, and an unfamiliar one has come in its place, or only one is left.
    rows = counts.sum()
    gone = before[ORDINARY:][counts[ORDINARY:] == 0].max(initial=0)
    is_replaced = counts[UNFAMILIAR] / rows - before[UNFAMILIAR] > gone / 2 or counts.max() == rows
    return bool(gone >= _COMMON and gone * rows >= _FEWEST_ROWS and is_replaced)


def _moved(before: np.ndarray, counts: np.ndarray, most: float) -> bool:
    """Whether the total variation distance exceeds `most` by more than a sample's noise."""
    distance = np.abs(before / before.sum() - counts / counts.sum()).sum() / 2
    return bool(distance > most + np.sqrt(np.count_nonzero(before) / counts.sum()) / 2)
