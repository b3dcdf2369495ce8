"""`invase replay`."""

import argparse
import gzip
import re
from collections import Counter
from pathlib import Path
from typing import Any

from invase_service.bundle.mirror import Mirror
from invase_service.cli.options import ALARM
from invase_service.cli.output import standard_output
from invase_service.errors import InvaseError

# Each cause of an unchecked line is shown this many times. Every difference is shown.
MAX_REPEATS = 5
_DIGEST = re.compile(rb'"digest": *"([0-9a-f]{64})"')


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "replay",
        help="compute a decision log's results again, and compare them",
        epilog=f"It exits with 0 if all match, with {ALARM} if any differs, and otherwise with 1.",
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("log", type=Path, metavar="LOG", help="written with --decision-log-inputs; may end in .gz")
    add("models", metavar="MODELS", help="a folder of models, or one model")


def run(arguments: argparse.Namespace) -> int:
    from invase_service.server.replay import Replayer

    opener: Any = gzip.open if arguments.log.suffix.lower() == ".gz" else open
    models = Path(arguments.models).absolute()
    if mirror := Mirror.of(arguments.models):
        models = mirror.folder
        # A pipe can be read only once, so the versions that it names are not known in advance.
        mirror.sync(everything=arguments.log.is_fifo())
        if not arguments.log.is_fifo():
            with opener(arguments.log, "rb") as lines:
                mirror.fetch_digests({d.decode() for line in lines for d in _DIGEST.findall(line)})
    if not models.is_dir():
        raise InvaseError(f"{arguments.models} is not a folder of models.")
    verdicts, causes = Counter[str](), Counter[str]()
    with opener(arguments.log, "rb") as lines, standard_output():
        for verdict, place, cause in Replayer(models).outcomes(lines):
            verdicts[verdict] += 1
            if verdict == "differs":
                print(f"{place} differs: {cause}.")
            elif verdict == "unchecked":
                causes[cause] += 1
                if causes[cause] <= MAX_REPEATS:
                    print(f"{place} could not be checked: {cause}.")
        for cause, count in causes.items():
            if count > MAX_REPEATS:
                print(f"{count - MAX_REPEATS:,} more could not be checked: {cause}.")
        print(
            f"Matching: {verdicts['matches']:,}. Different: {verdicts['differs']:,}. "
            f"Not checked: {verdicts['unchecked']:,}."
        )
    if not verdicts:
        raise InvaseError(f"{arguments.log} holds no record.")
    return ALARM if verdicts["differs"] else int(bool(verdicts["unchecked"]))
