"""Runs parts of a test in forked children."""

import os
import pickle
import select
import signal
import traceback
import warnings

import pytest

NOBODY = 65534
_PATIENCE_SECONDS = 120

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it has to become another user")


class Child:
    """Starts `function` in a forked child."""

    def __init__(self, function):
        self._pipe, answer = os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid == 0:
            try:
                with os.fdopen(answer, "wb") as file:
                    pickle.dump(function(), file)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(answer)

    def wait(self):
        """Its exit code, and the bytes that it answered. A child that hangs is killed."""
        with os.fdopen(self._pipe, "rb") as file:
            if not select.select([file], [], [], _PATIENCE_SECONDS)[0]:
                os.kill(self.pid, signal.SIGKILL)
            answer = file.read()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]), answer

    def result(self):
        code, answer = self.wait()
        assert code == 0
        return pickle.loads(answer)


def become_nobody():
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
