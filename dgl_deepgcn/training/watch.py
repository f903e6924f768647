"""Ends every process with a message when one of them fails or falls silent."""

import os
import sys
import threading
from datetime import timedelta
from typing import Any

from torch import distributed as dist

RESUME_ADVICE = "With --out, the same commands go on from the last checkpoint."
_RUNNING, _FINISHED = None, ""  # any other state says why a process has failed
_INTERVAL, _GRACE = 0.5, 5.0  # seconds


class Watch:
    """A thread in each process, which tells all others of its state twice a second.

    A process that waits for another learns of its end from the closed connection. This is for the
    rest: one that is busy, one whose peer's machine has vanished, and the cause.
    """

    def __init__(self) -> None:
        self.cause: str | None = None  # why another process has ended
        self._silence = float(os.environ.get("DGL_DEEPGCN_SILENCE", 600))  # seconds
        self._group = dist.new_group(backend="gloo", timeout=timedelta(seconds=self._silence))
        self._state: str | None = _RUNNING
        self._is_leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watch", daemon=True)
        self._thread.start()

    def leave(self, failure: str | None = None) -> None:
        """Tell the others. Afterwards `cause` is known, if one of them has ended first."""
        self._state = failure or _FINISHED
        self._is_leaving.set()
        self._thread.join(_GRACE if failure else None)  # to leave unheard would look like a kill

    def _run(self) -> None:
        states: list[Any] = [_RUNNING] * dist.get_world_size()
        try:
            while all(state is _RUNNING for state in states):
                self._is_leaving.wait(_INTERVAL)
                dist.all_gather_object(states, self._state, self._group)
        except RuntimeError:
            self.cause = (
                "Another process was killed, or its machine has not answered for "
                f"{self._silence:g} seconds. {RESUME_ADVICE}"
            )
        if failed := [rank for rank, state in enumerate(states) if state]:
            is_own = dist.get_rank() in failed
            self.cause = None if is_own else f"Process {failed[0]} has failed: {states[failed[0]]}"
        if self.cause is not None and not self._is_leaving.wait(_GRACE):
            # No exception reaches a thread that waits in a collective. Files are written whole.
            print(f"\ndgl-deepgcn: {self.cause}", file=sys.stderr, flush=True)
            os._exit(2)
