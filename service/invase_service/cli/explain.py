"""`invase explain`."""

import argparse
import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from invase_service.bundle.manifest import Attribution
from invase_service.cli.options import add_file_options, read_options
from invase_service.cli.output import standard_output
from invase_service.counterfactuals.find import find_counterfactuals
from invase_service.counterfactuals.request import Query, read_query
from invase_service.data.batch import Batch
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Direction, Options
from invase_service.engine.streaming import Rows, id_column
from invase_service.errors import InvalidInput, InvaseError, needs_extra, quote
from invase_service.loading import Model, load_model
from invase_service.modalities.modality import FileJob
from invase_service.writers.sheet import Sheet


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "explain", help="explain every row of a file, or every image in a folder"
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", metavar="models/NAME", help="a model, or one version")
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
    add("--ids", metavar="COLUMN", help="copy this column to a first one, named id")
    add("--goal", help="add the smallest changes that reach a class, at_least=X or at_most=X")
    add("--constraints", type=Path, metavar="FILE", help="what --goal may change, as JSON")
    add("--max-changes", type=int, metavar="N", help="for --goal; default: 3")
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
        query = _query(model, arguments)
        if is_flat:
            sheet.check_flat(options)
    except InvalidInput as error:
        path, detail = error.faults[0]
        stop = "" if detail.endswith((".", "?")) else "."
        option = ", at ".join([str(path[0]).replace("_", "-"), *map(quote, path[1:2])])
        raise InvaseError(f"--{option}: {detail}{stop}") from None
    if sheet.top and sheet.scores_predicted_class and arguments.only is None:
        print(
            "Ranking by the probability of each row's own label, so the surest rows come first, "
            "whatever their class. To rank by one class, add --toward CLASS.",
            file=sys.stderr,
        )
    job = FileJob(data, reading, arguments.overlays, arguments.predictions)
    if format_of(out) == ".xlsx" and not sheet.drops_rows:
        job.check_count = check_row_count
    parts = model.modality.explain_files(job, partial(_explain, model, options, query))
    if arguments.ids is not None:
        parts = ((_with_ids(rows, arguments.ids), explanations) for rows, explanations in parts)
    with standard_output():
        write(parts, sheet, out)
    for note in job.notes:
        print(note, file=sys.stderr)


def _with_ids(rows: Rows, name: str) -> Rows:
    ids = id_column(rows, name)
    if rows.columns.get("id", ids) is not ids:
        raise InvaseError("--ids: the file has another column named 'id'. Rename that one.")
    return replace(rows, columns={"id": ids, **rows.columns})


def _query(model: Model, arguments: argparse.Namespace) -> Query | None:
    goal, constraints, most = arguments.goal, None, arguments.max_changes
    if goal is None:
        if arguments.constraints or most is not None:
            raise InvaseError("--constraints and --max-changes are for --goal, so give that too.")
        return None
    if not model.manifest.target.classes:
        bound = re.fullmatch(r"\s*(at[_ -]least|at[_ -]most|>|<)\s*[=: ]\s*(.+)", goal)
        try:
            is_low = bound and bound[1].endswith(("least", ">"))
            goal = (
                {"at_least" if is_low else "at_most": float(bound[2])}
                if bound
                else json.loads(goal)
            )
        except ValueError:
            raise InvaseError(
                "--goal: this model predicts a number, so give at_least=X or at_most=X."
            ) from None
    if arguments.constraints:
        try:
            constraints = json.loads(arguments.constraints.read_bytes())
        except OSError as error:
            raise InvaseError(
                f"--constraints: cannot read {arguments.constraints}: {error.strerror}."
            ) from None
        except (ValueError, RecursionError) as error:
            raise InvaseError(f"--constraints: this is not valid JSON: {error}.") from None
    return read_query(model.manifest, goal, constraints, 3 if most is None else most)


def _explain(model: Model, options: Options, query: Query | None, batch: Batch) -> ExplanationBatch:
    explanations = model.engine.explain(batch, options)
    if query:
        explanations.counterfactuals, warnings = find_counterfactuals(model, batch, query)
        for row, found in warnings.items():
            known = explanations.warnings.setdefault(row, [])
            known += [warning for warning in found if warning not in known]
    return explanations
