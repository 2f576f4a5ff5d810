"""Starts a program with the substitution on, and otherwise just as a shell would."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from lissom.errors import Error
from lissom.substitution.environment import Settings, for_program

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def become(command: Sequence[str], settings: Settings) -> NoReturn:
    """Replaces this process with the program."""
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    with _starting(command):
        os.execvpe(command[0], list(command), for_program(settings))


def run(command: Sequence[str], settings: Settings) -> int:
    """Runs the program as a child, passes signals on to it, and returns a shell's exit status."""
    with _starting(command):
        child = os.posix_spawnp(
            command[0], list(command), for_program(settings), setsigdef=_IGNORED_BY_PYTHON
        )

    def forward(number: int, _frame: object) -> None:
        if not (number in _FROM_KEYBOARD and _is_in_foreground()):  # or the child has it already
            os.kill(child, number)

    handlers = {number: signal.signal(number, forward) for number in _FORWARDED}
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # keeps the number from being reused
    for number, handler in handlers.items():
        signal.signal(number, handler)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


@contextmanager
def _starting(command: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "the name is empty"
        advice = f". Try: lissom exec -- python {command[0]}" if command[0].endswith(".py") else ""
        raise Error(f"cannot start '{command[0]}': {reason}{advice}") from None


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
