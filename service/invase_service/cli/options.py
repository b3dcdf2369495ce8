"""What several commands share."""

import argparse

from invase_service.readers.source import ReadOptions

# The exit status when a model falls short: in strict training, or in a later audit.
ALARM = 3


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a file that is ambiguous").add_argument
    add("--encoding", help="such as utf-8 or cp1250")
    add("--separator", help="one character, or 'tab'")
    add("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
    add("--header-row", type=int, metavar="N", help="the header's line, counting from 1")
    add("--date-order", choices=["day-first", "month-first"], help="of dates like 01/02/2024")


def read_options(arguments: argparse.Namespace) -> ReadOptions:
    return ReadOptions(**{name: getattr(arguments, name) for name in vars(ReadOptions())})
