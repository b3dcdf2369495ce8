"""The `invase` command."""

import argparse
import io
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from invase_service.bundle.report import check_page_path, named_report
from invase_service.errors import InvalidInput, InvaseError, needs_extra, quote
from invase_service.evaluation.model_details import details
from invase_service.evaluation.model_summary import summarise
from invase_service.evaluation.verdict import serious
from invase_service.loading import load_model, promote
from invase_service.modalities.modality import FileJob
from invase_service.readers.source import ReadOptions
from invase_service.runtime.atomic_write import atomic_write
from invase_service.server.settings import Settings
from invase_service.writers.sheet import Sheet

# The exit status when a model falls short: in strict training, or in a later audit.
ALARM = 3


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="invase", description="Train INVASE models, and explain instances with them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("invase-service"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for entry in metadata.entry_points(group="invase.commands"):
        entry.load()(commands)
    for add_command in (_add_serve, _add_explain, _add_audit, _add_inspect, _add_promote):
        add_command(commands)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # The server has its own way to stop.
        with nullcontext() if arguments.run is _serve else _unwinding_on_signals():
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


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a file that is ambiguous").add_argument
    add("--encoding", help="such as utf-8 or cp1250")
    add("--separator", help="one character, or 'tab'")
    add("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
    add("--header-row", type=int, metavar="N", help="the header's line, counting from 1")
    add("--date-order", choices=["day-first", "month-first"], help="of dates like 01/02/2024")


def _add_serve(commands: Any) -> None:
    epilog = "Each option is also a variable: --max-body-bytes is INVASE_MAX_BODY_BYTES."
    parser = commands.add_parser("serve", help="serve models over HTTP", epilog=epilog)
    parser.set_defaults(run=_serve)
    for name, field in Settings.model_fields.items():
        about = f"{field.description}" + (f" Default: {field.default}." if field.default else "")
        if name == "path":
            parser.add_argument(name, nargs="?", metavar="PATH", help=about)
        else:
            parser.add_argument("--" + name.replace("_", "-"), metavar="VALUE", help=about)


def _serve(arguments: argparse.Namespace) -> None:
    from invase_service.server.launch import serve

    given = {k: v for k, v in vars(arguments).items() if k != "run" and v is not None}
    try:
        settings = Settings(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        option = f"--{name.replace('_', '-')} (or INVASE_{name.upper()})"
        raise InvaseError(f"{option}: {first['msg']}.") from None
    serve(settings)


def _add_explain(commands: Any) -> None:
    parser = commands.add_parser(
        "explain", help="explain every row of a file, or image in a folder"
    )
    parser.set_defaults(run=_explain)
    add = parser.add_argument
    add("model", type=Path, metavar="models/NAME", help="a model, or one version")
    add("data", type=Path, metavar="DATA", help="a table file, or a folder of images or Parquet")
    add("--out", type=Path, metavar="FILE", help=".jsonl, .csv, .parquet, .xlsx; default: stdout")
    add("--reasons", type=int, metavar="N", help="list each row's N largest reasons, in words")
    add("--toward", metavar="CLASS", help="the class that reasons push toward, and --top ranks by")
    add("--top", type=int, metavar="K", help="only the K rows of highest probability or value")
    add(
        "--until-agreed",
        action=argparse.BooleanOptionalAction,
        help="add features until the masked and full predictions agree; default: with --reasons",
    )
    add(
        "--predictions",
        action="append",
        default=[],
        metavar="COLUMN",
        help="your own model's scores, to explain; or repeat it for a column for each class",
    )
    add("--threshold", type=float, default=0.5, help="select above this probability; default: 0.5")
    add("--max-features", type=int, metavar="K", help="the most features in an explanation")
    add("--contributions", action="store_true", help="add the fall when each feature is hidden")
    add("--overlays", type=Path, metavar="FOLDER", help="for images: draw the selected patches")
    add_file_options(parser)


def _explain(arguments: argparse.Namespace) -> None:
    with needs_extra("files"):
        from invase_service.writers.formats import format_of, write
        from invase_service.writers.xlsx import check_row_count
    data, out = arguments.data, arguments.out
    if out and out.resolve() == data.resolve():
        raise InvaseError("--out would replace the input. Name another file.")
    is_flat = format_of(out) != ".jsonl"
    reading = ReadOptions(**{name: getattr(arguments, name) for name in vars(ReadOptions())})
    _, model = load_model(arguments.model)
    try:
        sheet = Sheet(
            model.engine.manifest, arguments.reasons, arguments.toward, arguments.top, model.digest
        )
        options = sheet.options(
            arguments.threshold,
            arguments.max_features,
            arguments.contributions,
            arguments.until_agreed,
        )
        model.engine.check(options, bool(arguments.predictions))
        if is_flat:
            sheet.check_flat(options)
    except InvalidInput as error:
        path, detail = error.faults[0]
        stop = "" if detail.endswith((".", "?")) else "."
        raise InvaseError(f"--{str(path[0]).replace('_', '-')}: {detail}{stop}") from None
    if sheet.top and sheet.scores_own_labels:
        print(
            "Ranking by the probability of each row's own label, so the surest rows come first, "
            "whatever their class. To rank by one class, add --toward CLASS.",
            file=sys.stderr,
        )
    job = FileJob(data, reading, arguments.overlays, arguments.predictions)
    if format_of(out) == ".xlsx" and not sheet.top:
        job.check_count = check_row_count
    write(
        model.modality.explain_files(job, partial(model.engine.explain, options=options)),
        sheet,
        out,
    )
    for note in job.notes:
        print(note, file=sys.stderr)


def _add_audit(commands: Any) -> None:
    parser = commands.add_parser(
        "audit",
        help="check a model on later rows: scores, drift, versions and groups",
        epilog=f"It exits with {ALARM} if something drifted or the scores fell.",
    )
    parser.set_defaults(run=_audit)
    add = parser.add_argument
    add("model", type=Path, metavar="models/NAME", help="a model, or one version")
    add(
        "data",
        type=Path,
        metavar="DATA",
        help="a table file, with or without the target",
    )
    add("--version", metavar="V", help="the version to audit; default: the one that is served")
    add("--against", metavar="V", help="another version, to compare on the same rows")
    add("--by", metavar="COLUMN", help="scores, decisions and reasons for each of its values")
    add("--report", type=Path, metavar="FILE.html", help="also write the audit as a page")
    add("--json", action="store_true", help="print one JSON object instead of the summary")
    add_file_options(parser)


def _audit(arguments: argparse.Namespace) -> int:
    with needs_extra("audit"):
        from invase_service.evaluation.file_summary import summarise_audit
        from invase_service.evaluation.run import open_version, run_audit
    model = load_model(arguments.model)[1]
    if arguments.version is not None:
        model = open_version(model, arguments.version)
    reading = ReadOptions(**{name: getattr(arguments, name) for name in vars(ReadOptions())})
    audit = run_audit(
        model, arguments.data, arguments.against, arguments.by, arguments.report, reading
    )
    print(
        json.dumps(audit.model_dump(mode="json"))
        if arguments.json
        else summarise_audit(model.manifest, audit)
    )
    return ALARM if audit.alarm else 0


def _add_inspect(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show a model's features and audit")
    parser.add_argument("model", type=Path, metavar="models/NAME", help="a model, or one version")
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="also write its report, to be signed"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    parser.set_defaults(run=_inspect)


def _inspect(arguments: argparse.Namespace) -> None:
    bundle = load_model(arguments.model)[0]
    if arguments.report:
        check_page_path(arguments.report)
        with atomic_write(arguments.report) as file:
            file.write(
                named_report(
                    bundle.folder, bundle.manifest, bundle.name, bundle.version, bundle.digest
                )
            )
    if arguments.json:
        print(json.dumps(details(bundle.manifest, bundle.name, bundle.version, bundle.digest)))
    else:
        print(summarise(bundle.folder, with_features=True))


def _add_promote(commands: Any) -> None:
    parser = commands.add_parser("promote", help="choose a model's default version, or roll back")
    parser.set_defaults(run=_promote)
    parser.add_argument("model", type=Path, metavar="models/NAME", help="the model's folder")
    parser.add_argument("version", metavar="VERSION|latest", help="latest follows the highest")


def _promote(arguments: argparse.Namespace) -> None:
    _, model = promote(arguments.model, arguments.version)
    later = "takes over" if arguments.version == "latest" else "waits until it is promoted"
    print(f"Version {model.version} of {quote(model.name)} is the default. A new version {later}.")
    for finding in serious(model.manifest.metrics.findings if model.manifest.metrics else []):
        print(f"Serious warning: {finding.message}", file=sys.stderr)
