"""`invase promote`."""

import argparse
import sys
from typing import Any

from invase_service.cli.output import standard_output
from invase_service.errors import quote
from invase_service.evaluation.verdict import serious
from invase_service.loading import promote


def add_command(commands: Any) -> None:
    parser = commands.add_parser("promote", help="choose a model's default version, or roll back")
    parser.set_defaults(run=run)
    parser.add_argument("model", metavar="models/NAME", help="the model's folder or URL")
    parser.add_argument("version", metavar="VERSION|latest", help="latest follows the highest")


def run(arguments: argparse.Namespace) -> None:
    _, model = promote(arguments.model, arguments.version)
    later = "takes over" if arguments.version == "latest" else "waits until it is promoted"
    with standard_output():
        print(
            f"Version {model.version} of {quote(model.name)} is the default. A new version {later}."
        )
    for finding in serious(model.manifest.metrics.findings if model.manifest.metrics else []):
        print(f"Serious warning: {finding.message}", file=sys.stderr)
