"""`invase inspect`."""

import argparse
import json
from pathlib import Path
from typing import Any

from invase_service.bundle.mirror import location
from invase_service.bundle.report import check_page_path, named_report
from invase_service.cli.output import standard_output
from invase_service.evaluation.model_details import details
from invase_service.evaluation.model_summary import summarise
from invase_service.loading import load_model
from invase_service.runtime.atomic_write import atomic_write


def add_command(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show a model's features and audit")
    parser.add_argument("model", metavar="models/NAME", help="a model, or one version")
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="also write its report, to be signed"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    bundle = load_model(arguments.model)[0]
    if arguments.report:
        check_page_path(arguments.report)
        with atomic_write(arguments.report) as file:
            file.write(
                named_report(
                    bundle.folder, bundle.manifest, bundle.name, bundle.version, bundle.digest
                )
            )
    with standard_output():
        if arguments.json:
            print(json.dumps(details(bundle.manifest, bundle.name, bundle.version, bundle.digest)))
        else:
            summary = summarise(bundle.folder, with_features=True)
            print(summary.replace(str(bundle.folder), location(bundle.folder), 1))
