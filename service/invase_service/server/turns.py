"""How threads share a worker's core and its memory.

Only the job whose turn it is runs. If all ran at once, the event loop would seldom get the GIL.
"""

import ctypes
import platform
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from invase_service.runtime.cancellation import Job, current_job

Result = TypeVar("Result")

SLICE_SECONDS = 0.01
# After a slice, a job lets newer ones go first for as long as it has run, but no longer than this.
MAX_DEFERRAL_SECONDS = 0.1
# How often a job that waits looks whether it has been stopped.
POLL_SECONDS = 0.25
# The working memory that jobs share. One job at a time may exceed it, and a tiny one never waits.
SHARED_BYTES, FREE_BYTES = 64 << 20, 256 << 10
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class TakingTurns(Job):
    def __init__(self, turns: "Turns", memory: "Memory") -> None:
        super().__init__()
        self.turns, self.memory = turns, memory
        self._seconds_run = self._since = 0.0
        self._is_large = False

    def run(self, work: Callable[[], Result], size: int) -> Result:
        """Call it in the job's thread. `size` is the memory that the work needs to begin."""
        current_job.set(self)
        try:
            self._wait_for_turn()
            self.reserve(size)
            return work()
        finally:
            self.turns.leave(self)

    def checkpoint(self) -> None:
        super().checkpoint()
        if (seconds := time.monotonic() - self._since) > SLICE_SECONDS:
            self._seconds_run += seconds
            self._wait_for_turn()

    def reserve(self, size: int) -> None:
        if not self.memory.take(self, size, 0):
            self.turns.leave(self)
            while not self.memory.take(self, size, POLL_SECONDS):
                super().checkpoint()
            self._wait_for_turn()
        if _GLIBC and size > SHARED_BYTES // 2 and not self._is_large:
            # Earlier jobs leave holes in the heap, which Python's small objects cannot use.
            self._is_large = True
            _GLIBC.malloc_trim(0)

    def _wait_for_turn(self) -> None:
        due = time.monotonic() + min(self._seconds_run, MAX_DEFERRAL_SECONDS)
        turn = self.turns.queue(self, due)
        while not turn.wait(POLL_SECONDS):
            super().checkpoint()
        super().checkpoint()
        self._since = time.monotonic()


class Turns:
    """The waiting job that is due first goes next."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Job, tuple[float, threading.Event]] = {}
        self._holder: Job | None = None
        self.began = 0
        """How many turns have begun."""

    def queue(self, job: Job, due: float) -> threading.Event:
        """Ends the job's turn, if it has one. The event is set when its next begins."""
        turn = threading.Event()
        with self._lock:
            self._waiting[job] = due, turn
            if self._holder in (None, job):
                self._next()
        return turn

    def leave(self, job: Job) -> None:
        with self._lock:
            self._waiting.pop(job, None)
            if self._holder is job:
                self._next()

    def pass_on(self, turn: int) -> None:
        """Ends that turn if it still lasts. Its job runs beside the next until its checkpoint."""
        with self._lock:
            if self.began == turn and self._waiting:
                self._next()

    def _next(self) -> None:
        self._holder = min(self._waiting, key=lambda job: self._waiting[job][0], default=None)
        if self._holder:
            self.began += 1
            self._waiting.pop(self._holder)[1].set()


class Memory:
    """The job that may exceed the shared bytes never waits, so jobs that grow cannot deadlock."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._shares: dict[Job, int] = {}
        self._exceeding: Job | None = None

    def take(self, job: Job, size: int, seconds: float) -> bool:
        """Raises the job's share to `size`, if there is room within so many seconds."""

        def fits() -> bool:
            if self._exceeding is job or size <= (held := self._shares.get(job, 0)):
                return True
            if sum(self._shares.values()) - held + size <= SHARED_BYTES:
                self._shares[job] = size
                return True
            self._exceeding = self._exceeding or job
            return self._exceeding is job

        if size <= FREE_BYTES:
            return True
        with self._changed:
            return self._changed.wait_for(fits, seconds)

    def release(self, job: Job) -> None:
        with self._changed:
            if self._shares.pop(job, 0) or self._exceeding is job:
                self._exceeding = None if self._exceeding is job else self._exceeding
                self._changed.notify_all()
