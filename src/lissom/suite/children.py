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
from pathlib import Path
from typing import Any

from lissom.errors import Error

_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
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
    with tempfile.TemporaryDirectory(prefix="lissom-") as folder:
        request, reply, log = (Path(folder, name) for name in ("request", "reply", "log"))
        request.write_bytes(pickle.dumps((function, arguments)))
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, folder, *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(environment or {})},
                start_new_session=True,  # or Ctrl-C would look like a failure of the work
            )
        try:
            _wait(process, timeout, watch)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not reply.exists():
            status, words = process.returncode, log.read_text(errors="replace").splitlines()[-1:]
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise Error(": ".join([f"its process ended with {how}", *words]))
        is_value, value = pickle.loads(reply.read_bytes())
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


def serve(folder: str) -> None:
    import ctypes
    import pkgutil

    # After a kill of the parent, it would go on and disturb the run that resumes.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    try:
        function, arguments = pickle.loads(Path(folder, "request").read_bytes())
        outcome = True, pkgutil.resolve_name(function)(*arguments)
    except Exception as error:
        outcome = False, describe(error)
    Path(folder, "partial").write_bytes(pickle.dumps(outcome))
    Path(folder, "partial").rename(Path(folder, "reply"))


def describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name!r}, which is not installed"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
