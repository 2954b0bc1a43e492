"""What the training, export and benchmark commands share: a failure is one sentence."""

import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import BackendError, InputError


def run_command(command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except ModuleNotFoundError as error:
        print(f"This needs {error.name}; install vldet's `export` extra.", file=sys.stderr)
    except (BackendError, InputError, OSError) as error:
        print(error, file=sys.stderr)
    return 1


def refuse_overwriting(source: Path | None, out: Path) -> None:
    if source and out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out would replace the source, {source}.")
