"""The classes in a label column, however they are spelled."""

import re
import unicodedata
from collections import Counter

import numpy as np

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Table, key, listed
from dgl_deepgcn.tables.values import MISSING, TRUTH, WHOLE

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_UNKNOWN = {"unknown", "unk", "not_known", "unlabelled", "unlabeled", "no_label"}
_UNKNOWN |= {"missing", "undefined", "tbd", "??", "not_available", "not_applicable", "no_data"}


def means_no_label(value: str) -> bool:
    return value.strip().casefold() in MISSING or key(value) in _UNKNOWN or set(value) == {"-"}


class Spellings:
    """How often each text stands in a label column."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name
        self.counts: Counter[str] = Counter()
        codes, values = table.column(name)
        for value, count in zip(values.to_pylist(), np.bincount(codes).tolist(), strict=True):
            if value.strip():
                self.counts[value] += count

    def unlabelled(self, asked: tuple[str, ...], kept: tuple[str, ...]) -> list[str]:
        """The texts for no label: those `asked` for, and marks such as unknown, unless `kept`."""
        said, wanted = set(map(class_key, asked)), set(map(class_key, kept))
        values = [value for value in self.counts if class_key(value) not in said]
        marks = list(filter(means_no_label, values))
        names = [value for value in values if value not in marks]
        others = set(map(class_key, names))
        if all(map(_NUMBER.fullmatch, others)):
            marks += self._placeholders(names, wanted)
        elif not others <= set(TRUTH):
            if set(filter(_NUMBER.fullmatch, others)) == {"-1"} and len(others) > 2:
                marks += [name for name in names if class_key(name) == "-1"]
            if any(map(str.isupper, names)) and max(map(len, names)) <= 5:
                wanted.add("na")  # among codes it may be a place
            if "None" not in marks or not all(map(str.islower, names)):
                wanted.add("none")  # an amount, unless Python wrote it
        found = [value for value in marks if class_key(value) not in wanted and len(others) > 1]
        if found:
            self.table.note(
                f"label: {listed(found)} is read as no label; --keep-class makes it a class"
            )
        if classes := [value for value in marks if value not in found]:
            self.table.note(
                f"label: {listed(classes)} is read as a class; "
                "if it means no label, pass --unlabelled"
            )
        as_spelled = [value for value in self.counts if class_key(value) in said]
        return list(dict.fromkeys([*asked, *as_spelled, *found]))

    def _placeholders(self, numbers: list[str], wanted: set[str]) -> list[str]:
        """The spellings of a lone −1, −99 or the like beside two or more classes from 0 up."""
        distinct = set(map(class_key, numbers))
        negative = {name for name in distinct if name.startswith("-")}
        if len(negative) != 1 or len(distinct) < 3 or negative & wanted:
            return []
        if not all(re.fullmatch(r"-(10*|9+)|\d+", name) for name in distinct):
            return []
        if distinct == {"-1", "0", "1"}:
            raise InputError(
                f"In column {self.name!r} of {self.table.name}, does -1 beside 0 and 1 mean "
                "no label, or is it a class? Pass --unlabelled=-1 or --keep-class=-1."
            )
        return [value for value in numbers if class_key(value) in negative]

    def separator(self) -> str | None:
        """A bar, or a mark whose parts recur in other cells, as the words of one name do not."""
        if any("|" in value for value in self.counts):
            return "|"
        for mark in ";,":
            parts = Counter(part for value in self.counts for part in labels_in(value, mark))
            recurring = sum(count > 1 for count in parts.values())
            has_parts = parts.total() > len(self.counts) and not all(
                map(_NUMBER.fullmatch, self.counts)
            )
            if has_parts and 2 * recurring > len(parts) and not self._has_fields(mark):
                return mark
        return None

    def _has_fields(self, mark: str) -> bool:
        """Whether each part has its own place in every cell, as in "Salem, OR"."""
        cells = [labels_in(value, mark) for value in self.counts if not means_no_label(value)]
        if len(set(map(len, cells))) > 1:
            return False
        fields = [set(parts) for parts in zip(*cells, strict=True)]
        return sum(map(len, fields)) == len(set().union(*fields))

    def classes(self, separator: str | None, unlabelled: list[str]) -> list[str]:
        """Each class in its commonest spelling, in order."""
        groups: dict[str, Counter[str]] = {}
        for value, count in sorted(self.counts.items()):
            for part in labels_in(value, separator) if value not in unlabelled else ():
                groups.setdefault(class_key(part), Counter())[_plain(part)] += count
        for group in groups.values():
            if len(group) > 1:
                self.table.note(f"label: {listed(group)} count as one class")
        names = [group.most_common(1)[0][0] for group in groups.values()]
        spelled = {name.casefold() for name in names}
        if len(names) > 2 and spelled <= {*TRUTH, "0", "1"} and max(map(len, names)) > 1:
            raise InputError(
                f"Column {self.name!r} of {self.table.name} spells yes and no in several ways: "
                f"{listed(sorted(names))}. Write each in one way."
            )
        numeric = all(map(_NUMBER.fullmatch, names))
        return sorted(
            names, key=lambda name: float(name.replace(",", ".")) if numeric else name.casefold()
        )


def labels_in(value: str, separator: str | None) -> list[str]:
    if separator is None:
        return [value]
    return [part.strip() for part in value.split(separator) if part.strip()]


def _plain(name: str) -> str:
    return re.sub(WHOLE, r"\1", name.strip())


def unpadded(name: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", name)


def class_key(name: str) -> str:
    """What the spellings of one class share: 1 and 1.0, or Spam and spam, but not A and a."""
    name = unicodedata.normalize("NFKC", _plain(name))
    return name.casefold().removesuffix(".") if len(name) > 1 else name
