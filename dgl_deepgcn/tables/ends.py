"""Which columns of an edge table are the two ends, and whether both hold the ids of nodes."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Table, key, listed, words
from dgl_deepgcn.tables.times import TIME_WORDS
from dgl_deepgcn.tables.values import WHOLE, matches

End = Literal["source", "target"]
ENDS: tuple[End, End] = ("source", "target")

END_NAMES = [
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("source", "destination"),
    ("src", "dest"),
]
END_NAMES += [
    ("node1", "node2"),
    ("node_1", "node_2"),
    ("id1", "id2"),
    ("id_1", "id_2"),
    ("head", "tail"),
]
END_NAMES += [(f"{first}_id", f"{second}_id") for first, second in END_NAMES[:3]]


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_STARTS = _set("source src from start origin sender payer caller")
_FINISHES = _set("target dst dest destination to end receiver recipient payee callee")
_MEASURES = TIME_WORDS | _set("count times weight amount rating score txn transaction edge row")
_KEYS = _set("id no nr number key idx index code name node vertex")
# An end with one of these in its name is of the nodes' own kind.
_RELATIONS = _set(
    "friend follower followee followed following follow know neighbor neighbour parent child "
    "manager boss referrer referred cited citing cite other peer contact partner related similar "
    "linked coauthor beneficiary"
)
_PEOPLE = _set("user customer client member person account buyer author student patient player")
_THINGS = _set(
    "item product sku movie film book song track article paper post page merchant shop store "
    "business device ip card course game tag group venue hotel restaurant video ad"
)
_SAMPLE_ROWS = 10_000


def find_ends(
    table: Table, given: dict[str, str | None], usual: list[tuple[str, str]], ids: pa.Array
) -> dict[str, str]:
    """The columns of the ends that the `given` roles leave open. `usual` names are tried first."""
    found = {end: name for end in ENDS if (name := given[end]) is not None}
    open_ends = [end for end in ENDS if end not in found]
    named = ([table.find(name) for name in pair] for pair in (*usual, *END_NAMES))
    pair = next((pair for pair in named if all(pair)), [])
    free = [
        name
        for name in dict.fromkeys([*pair, *table.columns])
        if name and name not in given.values()
    ]
    if table.has_header and len(free) > 2 and key(free[0]) in ("1", "unnamed:_0"):  # pandas' index
        free = free[1:]
    if len(free) < len(open_ends):
        raise InputError(
            f"{table.name} needs a source and a target column, but has {listed(table.columns)}."
        )
    if open_ends and not pair:
        free = _likeliest(table, free, len(open_ends), ids)
    return found | dict(zip(open_ends, free, strict=False))


def _likeliest(table: Table, names: list[str], count: int, ids: pa.Array) -> list[str]:
    """The first `count` columns, unless names or values speak for others. In doubt, it asks."""
    samples = {name: sample_of(table, name) for name in names}
    fitting = [name for name in names if _known_share(samples[name], ids) >= 0.5]
    measures = {name for name in names if _MEASURES & set(words(name))}
    starts, finishes = (
        [name for name in fitting if marks & set(words(name)) and name not in measures]
        for marks in (_STARTS, _FINISHES)
    )
    if count == 2 and len(starts) == len(finishes) == 1 and starts != finishes:
        return starts + finishes
    if len(fitting) == count and not _are_numbers(ids):  # text matches an id by no accident
        return fitting
    first = names[:count]
    others = [name for name in fitting if name not in first and name not in measures]
    variety = {name: pc.count_distinct(sample).as_py() for name, sample in samples.items()}
    # Without a header it is the custom that the ends come first, so it takes more to doubt it.
    enough = min(variety[name] for name in first) * (0.5 if table.has_header else 1.25)
    suspect = any(name in measures or _counts_rows(table, name) for name in first)
    if any(suspect or variety[name] >= enough for name in others):
        raise InputError(
            f"Which columns of {table.name} are the ends of an edge? Each of "
            f"{listed(fitting)} could hold ids. Pass --source and --target."
        )
    return first


def find_other_end(table: Table, names: list[str], id_name: str, ids: pa.Array) -> End | None:
    """The end that holds other things than nodes, as items beside users. In doubt, it asks."""
    if table.matrix_shape is not None:
        return None if len(set(table.matrix_shape)) == 1 else "target"
    own, kinds = kind_of(id_name), [kind_of(name) for name in names]
    if kinds[0] == kinds[1] or any(_RELATIONS & kind for kind in kinds) or not len(table):
        return None

    # What the names say. A suspect is an end that is named for something else than the nodes.
    is_own = [key(names[end]) == key(id_name) or bool(own & kinds[end]) for end in (0, 1)]
    names_a_thing = [_names_a_thing(name) for name in names]
    if any(is_own):
        suspects = [end for end in (0, 1) if kinds[end] and not is_own[end]]
    elif all(kinds) or _THINGS & (kinds[0] | kinds[1]):
        suspects = [end for end in (0, 1) if names_a_thing[end]]
    else:
        suspects = []
    if not suspects:
        return None

    # What the values say. Numbers match the nodes' ids by accident, and text does not.
    samples = [sample_of(table, name) for name in names]
    known = [_known_share(pc.unique(sample), ids) for sample in samples]
    for end in suspects:
        is_person_beside_thing = all((own | kinds[end]) & kind for kind in (_PEOPLE, _THINGS))
        if is_own[1 - end] and is_person_beside_thing:
            return ENDS[end]
        if names_a_thing[end] and known[end] < 0.5 <= known[1 - end]:
            return ENDS[end]
    both_have_rows = not any(is_own) and min(known) == 1 and not _known_share(*samples)
    if both_have_rows or max(known[end] for end in suspects) < 0.5 or not _are_numbers(ids):
        return None
    raise InputError(
        f"{table.name}: do {listed(names)} both hold ids of column {id_name!r}? If so, pass "
        "--other-ids neither. If one of them numbers other things, such as items beside users, "
        "pass --other-ids source or --other-ids target."
    )


def with_node_ids(table: Table, ids_by_row: pa.Array) -> Table:
    """A matrix's places as ids: from 0 or 1 if the ids count so, else in the order of the rows."""
    assert table.matrix_shape is not None
    size, is_square = table.matrix_shape[0], len(set(table.matrix_shape)) == 1
    counting = matches(ids_by_row, r"^(0|[1-9]\d{0,9})$").all()
    numbers = ids_by_row.cast(pa.int64()).to_numpy() if counting else np.array([np.inf])
    first = int(numbers.min() > 0)
    if numbers.max() >= size + first and len(ids_by_row) != size:
        raise InputError(
            f"{table.name} is a matrix of {size:,} rows, but there are {len(ids_by_row):,} "
            "nodes, and their ids do not count its rows."
        )
    columns, by_count = dict(table.columns), numbers.max() < size + first
    first_id = first if by_count else ids_by_row[0].as_py()
    table.note(f"{table.name}: the first row is the node {listed([first_id])}")
    for end in ENDS if is_square else ENDS[:1]:
        places = columns[end]
        columns[end] = (
            pc.add(places, first) if by_count else pa.chunked_array([ids_by_row]).take(places)
        )
    return replace(table, columns=columns)


def kind_of(name: str) -> set[str]:
    """What a column's name says of the things in it: user for `from_user_id`."""
    telling = (word for word in words(name) if len(word) > 1 and not word.isdecimal())
    return {
        word.removesuffix("s") if word not in _RELATIONS | _THINGS else word for word in telling
    } - (_KEYS | _STARTS | _FINISHES | {"head", "tail", "left", "right", "first", "second"})


def names_people(name: str) -> bool:
    return bool(kind_of(name) & _PEOPLE)


def _names_a_thing(name: str) -> bool:
    kind = kind_of(name)
    return bool(kind & (_PEOPLE | _THINGS) or (kind and "id" in words(name)))


def sample_of(table: Table, name: str) -> pa.Array:
    cells = table.columns[name]
    if not table.is_plain(name):
        return pa.array([], pa.large_string())
    rows = np.linspace(0, len(table) - 1, min(len(table), _SAMPLE_ROWS), dtype=int)
    text = table.as_text(cells.take(rows), name).combine_chunks()
    return pc.replace_substring_regex(text, WHOLE, r"\1")


def _known_share(values: pa.Array, ids: pa.Array) -> float:
    known = ids.filter(pc.is_in(ids, values))  # hashes the few values, and not the many ids
    return pc.mean(pc.is_in(values, known)).as_py() or 0.0


def _are_numbers(ids: pa.Array) -> bool:
    return bool(matches(ids[:_SAMPLE_ROWS], r"^\d+$").any())


def _counts_rows(table: Table, name: str) -> bool:
    if len(table) < 10 or not table.is_plain(name):
        return False
    head = table.as_text(table.columns[name][:_SAMPLE_ROWS], name).combine_chunks()
    return bool(matches(head, r"^\d{1,18}$").all() and (np.diff(head.cast(pa.int64())) == 1).all())
