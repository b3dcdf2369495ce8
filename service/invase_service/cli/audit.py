"""`invase audit`."""

import argparse
import json
from pathlib import Path
from typing import Any

from invase_service.cli.options import ALARM, add_file_options, read_options
from invase_service.cli.output import standard_output
from invase_service.errors import needs_extra
from invase_service.loading import load_model


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "audit",
        help="check a model on later rows: scores, drift, versions and groups",
        epilog=f"It exits with {ALARM} on drift, degraded scores or a changed model.",
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", metavar="models/NAME", help="a model, or one version")
    add(
        "data",
        type=Path,
        metavar="DATA",
        help="a table file, with or without the target",
    )
    add("--version", metavar="V", help="the version to audit; default: the one that is served")
    add("--against", metavar="V", help="another version, to compare on the same rows")
    add("--by", metavar="COLUMN", help="scores, decisions and reasons for each of its values")
    add(
        "--predictions",
        action="append",
        metavar="COLUMN",
        help="the deployed model's scores, to compare with the bundle; or repeat it for a column "
        "for each class",
    )
    add("--report", type=Path, metavar="FILE.html", help="also write the audit as a page")
    add("--json", action="store_true", help="print one JSON object instead of the summary")
    add_file_options(parser)


def run(arguments: argparse.Namespace) -> int:
    with needs_extra("audit"):
        from invase_service.evaluation.file_summary import summarise_audit
        from invase_service.evaluation.run import open_version, run_audit
    model = load_model(arguments.model)[1]
    if arguments.version is not None:
        model = open_version(model, arguments.version)
    reading = read_options(arguments)
    audit = run_audit(
        model,
        arguments.data,
        arguments.against,
        arguments.by,
        arguments.report,
        reading,
        arguments.predictions,
    )
    with standard_output():
        print(
            json.dumps(audit.model_dump(mode="json"))
            if arguments.json
            else summarise_audit(model.manifest, audit)
        )
    return ALARM if audit.alarm else 0
