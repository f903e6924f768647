"""The errors that a user can mend, and the checks that many modules share."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real


class InputError(ValueError):
    """An argument, an option or a file is wrong. The message names the cause."""


class DivergedError(InputError):
    """Training produced a NaN or an infinite loss."""


class WriteError(InputError, OSError):
    """A file could not be written, as on a full disk."""


class BrokenDGLError(ImportError):
    """DGL is missing or does not import. The message holds the command that mends it."""


class CollapseWarning(UserWarning):
    """A trained model predicts one class for nearly every node."""


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a `value` that is not among `choices`, suggesting the nearest."""
    names = list(choices)
    if value not in names:
        nearest = get_close_matches(str(value).lower(), names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(names)}.")


def check_share(what: str, value: float) -> float:
    """Return `value` if it lies from 0 to 1."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{what} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def check_count(what: str, value: int, least: int = 1, most: int | None = None) -> int:
    """Return `value` if it is a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{what} must be a whole number of {least} or more, not {value!r}.")
    if most is not None and value > most:
        raise InputError(f"{what} may be {most:,} at most, not {value:,}.")
    return int(value)
