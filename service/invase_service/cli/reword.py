"""`invase reword`."""

import argparse
from pathlib import Path
from typing import Any

from invase_service.bundle.mirror import location
from invase_service.bundle.promotion import read_promotion
from invase_service.errors import quote
from invase_service.loading import load_model
from invase_service.wording.reword import reword


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "reword", help="publish a version with new wording, without training"
    )
    parser.set_defaults(run=run)
    parser.add_argument("model", metavar="models/NAME", help="a model, or one version")
    parser.add_argument(
        "--wording", type=Path, required=True, metavar="FILE", help="the whole new wording"
    )


def run(arguments: argparse.Namespace) -> None:
    bundle = load_model(arguments.model)[0]
    folder = reword(bundle, arguments.wording)
    print(
        f"Version {folder.name} of {quote(bundle.name)} has the networks of version "
        f"{bundle.version} and the new wording."
    )
    if read_promotion(folder.parent):
        print(f"It waits until you run:  invase promote {location(folder.parent)} {folder.name}")
