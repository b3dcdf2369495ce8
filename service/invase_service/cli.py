"""The `invase` command."""

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from invase_service.errors import InvaseError
from invase_service.explainer import Explainer
from invase_service.summary import summarise


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="invase", description="Train INVASE models, and explain instances with them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("invase-service"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for entry in metadata.entry_points(group="invase.commands"):
        entry.load()(commands)
    _add_inspect(commands)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InvaseError, OSError) as error:
        print(f"invase: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a file that is ambiguous").add_argument
    add("--encoding", help="such as utf-8 or cp1250")
    add("--separator", help="one character, or 'tab'")
    add("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
    add("--header-row", type=int, metavar="N", help="the header's line, counting from 1")
    add("--date-order", choices=["day-first", "month-first"], help="of dates like 01/02/2024")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvaseError(
            f"This needs the '{extra}' extra ({error.name} is not installed). "
            f"In the project's folder, run: pip install '.[{extra}]'"
        ) from None


def _add_inspect(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show a model's features and audit")
    parser.add_argument("model", type=Path, metavar="models/NAME", help="a model, or one version")
    parser.set_defaults(run=_inspect)


def _inspect(arguments: argparse.Namespace) -> None:
    version = arguments.model / Explainer.load(arguments.model).version
    print(summarise(version if version.is_dir() else arguments.model, with_features=True))
