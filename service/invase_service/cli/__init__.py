"""The `invase` command. Each subcommand has a module."""

import argparse
import atexit
import gc
import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import metadata

from invase_service.cli import audit, explain, inspect, promote, replay, reword, serve
from invase_service.cli.options import ALARM, add_file_options
from invase_service.cli.output import discard_output, standard_output
from invase_service.errors import InvaseError

__all__ = ["ALARM", "add_file_options", "main"]


# Importing torch and scikit-learn makes a million objects that are never freed. Scanning them at
# Python's usual rate, and again at exit, adds seconds to a command.
_OBJECTS_PER_COLLECTION = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or else the process's, and returns its exit status."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    parser = argparse.ArgumentParser(
        prog="invase", description="Train INVASE models, and explain instances with them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("invase-service"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for entry in metadata.entry_points(group="invase.commands"):
        entry.load()(commands)
    for command in (serve, explain, audit, inspect, promote, reword, replay):
        command.add_command(commands)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # The server has its own way to stop.
        with nullcontext() if arguments.run is serve.run else _unwinding_on_signals():
            status = int(arguments.run(arguments) or 0)
        with standard_output():
            return status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        discard_output()
    except (InvaseError, OSError) as error:
        print(f"invase: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default a signal ends Python at once, and half-written files are left behind."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    stops = [s for s in signal.Signals if on_main_thread and s.name in ("SIGTERM", "SIGHUP")]
    # One that is ignored, as under nohup, stays so.
    stops = [stop for stop in stops if signal.getsignal(stop) is signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)
