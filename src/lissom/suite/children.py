"""Calls a function in a new process, so that its crash, its hang and its memory stay its own."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

from lissom.errors import Error

_SERVE = (
    f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; "
    "serve(*map(int, sys.argv[1:4]))"
)
_WATCH_SECONDS = 0.1
_SET_PARENT_DEATH_SIGNAL = 1


def call_in_child(
    function: str,
    *arguments: object,
    environment: Mapping[str, str] | None = None,
    timeout: float = math.inf,
    watch: Callable[[int], None] | None = None,
) -> Any:
    """`function` is `module.name`. `watch` is given the process's id again and again."""
    with contextlib.ExitStack() as stack:
        # They have no names, so nothing is left of them however this process ends.
        request, reply, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        pickle.dump((function, arguments), request)
        request.seek(0)
        descriptors = [request.fileno(), reply.fileno()]
        numbers = map(str, [os.getpid(), *descriptors])
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, *numbers, *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            env={**os.environ, **(environment or {})},
            start_new_session=True,  # or Ctrl-C would look like a failure of the work
        )
        try:
            _wait(process, timeout, watch)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        reply.seek(0)
        try:
            is_value, value = pickle.load(reply)
        except (EOFError, pickle.UnpicklingError):  # it ended before it had written all
            log.seek(0)
            words = log.read().decode(errors="replace").splitlines()[-1:]
            status = process.returncode
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise Error(": ".join([f"its process ended with {how}", *words])) from None
    if not is_value:
        raise Error(value)
    return value


def _wait(
    process: subprocess.Popen[bytes], timeout: float, watch: Callable[[int], None] | None
) -> None:
    """It sleeps, where `Popen.wait` would poll and disturb a measurement."""
    deadline, handle = time.monotonic() + timeout, os.pidfd_open(process.pid)
    try:
        while not select.select([handle], [], [], _WATCH_SECONDS if watch else 1)[0]:
            if time.monotonic() > deadline:
                raise Error(f"it did not end within {timeout:g} s")
            if watch:
                watch(process.pid)
    finally:
        os.close(handle)


def serve(parent: int, request: int, reply: int) -> None:
    import ctypes
    import pkgutil

    # After a kill of the parent, it would go on and disturb the run that resumes.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:  # it was killed while this process started
        return
    try:
        with os.fdopen(request, "rb") as file:
            function, arguments = pickle.load(file)
        outcome = True, pkgutil.resolve_name(function)(*arguments)
    except Exception as error:
        outcome = False, describe(error)
    with os.fdopen(reply, "wb") as output:
        pickle.dump(outcome, output)


def describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name!r}, which is not installed"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
