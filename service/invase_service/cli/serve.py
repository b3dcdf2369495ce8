"""`invase serve`."""

import argparse
from typing import Any

from pydantic import ValidationError

from invase_service.errors import InvaseError
from invase_service.server.settings import Settings


def add_command(commands: Any) -> None:
    epilog = "Each option is also a variable: --max-body-bytes is INVASE_MAX_BODY_BYTES."
    parser = commands.add_parser("serve", help="serve models over HTTP", epilog=epilog)
    parser.set_defaults(run=run)
    for name, field in Settings.model_fields.items():
        about = f"{field.description}" + (f" Default: {field.default}." if field.default else "")
        flag = "--" + name.replace("_", "-")
        if name == "path":
            parser.add_argument(name, nargs="?", metavar="PATH", help=about)
        elif field.annotation is bool:
            parser.add_argument(flag, action="store_const", const=True, help=about)
        else:
            parser.add_argument(flag, metavar="VALUE", help=about)


def run(arguments: argparse.Namespace) -> None:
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
