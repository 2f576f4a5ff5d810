"""The entry point, which turns failures into one message."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from lissom.errors import Error


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if words[:2] == ["exec", "--"] and words[2:]:
            # Importing the parser and the other commands would double a small program's start.
            from lissom.substitution import environment, launch

            launch.become(words[2:], environment.Settings())
        _run(words)
    except Error as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.strerror}: '{error.filename}'" if error.filename else str(error))


def _run(words: list[str]) -> None:
    from lissom.cli import terminal
    from lissom.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.note(f"note: {message}")
        app(words, prog_name="lissom")


def _fail(message: str) -> NoReturn:
    from lissom.cli import terminal

    terminal.note(f"error: {message}")
    sys.exit(1)
