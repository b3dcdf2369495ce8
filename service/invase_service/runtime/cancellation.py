"""Pausing and stopping long work, between its steps or inside a network."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import onnxruntime


class Stopped(BaseException):
    """Like a cancellation, it must pass every handler of ordinary errors."""


class Job:
    """A piece of work that another thread can stop."""

    def __init__(self) -> None:
        self.run_options = onnxruntime.RunOptions()

    def stop(self) -> None:
        """This also ends a network that is running."""
        self.run_options.terminate = True

    def checkpoint(self) -> None:
        if self.run_options.terminate:
            raise Stopped

    def reserve(self, size: int) -> None:
        """A job that shares its process with others waits here until there is room."""


current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


def checkpoint() -> None:
    """Long work calls this between its steps. It may wait for other work, or raise `Stopped`."""
    if job := current_job.get():
        job.checkpoint()


def reserve_memory(size: int) -> None:
    """Work calls this before it takes so many bytes. It may wait, or raise `Stopped`."""
    if job := current_job.get():
        job.reserve(size)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `TimeoutError` if the block has to be stopped."""
    job = Job()
    timer, token = threading.Timer(seconds, job.stop), current_job.set(job)
    timer.daemon = True
    timer.start()
    try:
        yield
    except Stopped:
        raise TimeoutError(f"it did not finish in {seconds:g} seconds") from None
    finally:
        timer.cancel()
        current_job.reset(token)
