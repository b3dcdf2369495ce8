"""The `invase` command. Each subcommand has a module."""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import metadata

from invase_service.cli import audit, explain, inspect, promote, serve
from invase_service.cli.options import ALARM, add_file_options
from invase_service.errors import InvaseError

__all__ = ["ALARM", "add_file_options", "main"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="invase", description="Train INVASE models, and explain instances with them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("invase-service"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for entry in metadata.entry_points(group="invase.commands"):
        entry.load()(commands)
    for command in (serve, explain, audit, inspect, promote):
        command.add_command(commands)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # The server has its own way to stop.
        with nullcontext() if arguments.run is serve.run else _unwinding_on_signals():
            return int(arguments.run(arguments) or 0)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
