"""`invase explain`."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any, get_args

from invase_service.bundle.manifest import Attribution
from invase_service.cli.options import add_file_options, read_options
from invase_service.cli.output import standard_output
from invase_service.engine.options import Direction
from invase_service.errors import InvalidInput, InvaseError, needs_extra
from invase_service.loading import load_model
from invase_service.modalities.modality import FileJob
from invase_service.writers.sheet import Sheet


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "explain", help="explain every row of a file, or every image in a folder"
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", type=Path, metavar="models/NAME", help="a model, or one version")
    add("data", type=Path, metavar="DATA", help="a table file, or a folder of images or Parquet")
    add("--out", type=Path, metavar="FILE", help=".jsonl, .csv, .parquet, .xlsx; default: stdout")
    add("--reasons", type=int, metavar="N", help="list each row's N largest reasons, in words")
    add("--toward", metavar="CLASS", help="the class that reasons push toward, and --top ranks by")
    add(
        "--attribution",
        choices=get_args(Attribution),
        help="what reasons describe; default: the model's",
    )
    add("--direction", choices=get_args(Direction), help="list only the reasons that do this")
    add("--only", metavar="CLASS", help="only the rows that are predicted as this class")
    add("--top", type=int, metavar="K", help="only the K rows of highest probability or value")
    add(
        "--until-agreed",
        action=argparse.BooleanOptionalAction,
        help="add features until the two predictions agree; on with --reasons of a selection",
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


def run(arguments: argparse.Namespace) -> None:
    with needs_extra("files"):
        from invase_service.writers.formats import format_of, write
        from invase_service.writers.xlsx import check_row_count
    data, out = arguments.data, arguments.out
    if out and out.resolve() == data.resolve():
        raise InvaseError("--out would replace the input. Name another file.")
    is_flat = format_of(out) != ".jsonl"
    reading = read_options(arguments)
    _, model = load_model(arguments.model)
    try:
        sheet = Sheet(
            model.engine.manifest,
            arguments.reasons,
            arguments.toward,
            arguments.top,
            model.digest,
            arguments.direction,
            arguments.only,
        )
        options = sheet.options(
            arguments.threshold,
            arguments.max_features,
            arguments.contributions,
            arguments.until_agreed,
            arguments.attribution,
            is_flat,
        )
        model.engine.check(options, bool(arguments.predictions))
        if is_flat:
            sheet.check_flat(options)
    except InvalidInput as error:
        path, detail = error.faults[0]
        stop = "" if detail.endswith((".", "?")) else "."
        raise InvaseError(f"--{str(path[0]).replace('_', '-')}: {detail}{stop}") from None
    if sheet.top and sheet.scores_predicted_class:
        print(
            "Ranking by the probability of each row's own label, so the surest rows come first, "
            "whatever their class. To rank by one class, add --toward CLASS.",
            file=sys.stderr,
        )
    job = FileJob(data, reading, arguments.overlays, arguments.predictions)
    if format_of(out) == ".xlsx" and not sheet.drops_rows:
        job.check_count = check_row_count
    parts = model.modality.explain_files(job, partial(model.engine.explain, options=options))
    with standard_output():
        write(parts, sheet, out)
    for note in job.notes:
        print(note, file=sys.stderr)
