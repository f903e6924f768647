"""The bar of a stage that may take long."""

import os
import sys

from tqdm.auto import tqdm

_DELAY = 5  # seconds; a shorter stage shows nothing


def progress(stage: str, total: int, done: int = 0) -> tqdm:
    """Shown by the first process of each machine, and seldom redrawn in a log."""
    return tqdm(
        desc=stage,
        total=total,
        initial=done,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        delay=_DELAY,
        leave=False,
        mininterval=0.1 if sys.stderr.isatty() else 10,
        disable=os.environ.get("LOCAL_RANK", "0") != "0",
    )
