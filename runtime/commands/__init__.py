"""The `vldet` command. Each subcommand is a module with a `main(argv)`, loaded when it runs."""

import sys
from importlib import import_module

from .common import SUBCOMMANDS


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    name = "measure"
    if arguments and arguments[0] in SUBCOMMANDS:
        name, *arguments = arguments
    return import_module(f".{name}", __package__).main(arguments)
