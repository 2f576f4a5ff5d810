"""A long compilation shows its progress on a terminal, and nothing anywhere else."""

import contextlib
import io
import os
import pty
import re
import select
import sys
import threading
import time

import numpy as np
import pytest
from rich.console import Console
from rich.live import Live

import lissom
from lissom.compiler.emit.jobs import KernelJob
from lissom.reporting import progress
from support.onnx_models import parse

ERASE = "\r\x1b[K\r"


class Terminal:
    def __init__(self, screen):
        self._screen, self._bytes = screen, b""

    def read(self, timeout=0.05):
        """All that has been written so far, without its colours."""
        while select.select([self._screen], [], [], timeout)[0]:
            self._bytes += os.read(self._screen, 1 << 16)
            timeout = 0
        return re.sub(r"\x1b\[[\d;]*m", "", self._bytes.decode(errors="replace"))

    def wait_for(self, pattern):
        deadline = time.monotonic() + 60
        while not re.search(pattern, self.read()):
            assert time.monotonic() < deadline, self.read()

    def wait_until_erased(self):
        self.wait_for(re.escape(ERASE) + r"\Z")
        assert "\n" not in self.read()


@contextlib.contextmanager
def terminal():
    screen, device = pty.openpty()
    with os.fdopen(device, "w", encoding="utf-8") as stream, contextlib.redirect_stderr(stream):
        yield Terminal(screen)
    os.close(screen)


@pytest.fixture(autouse=True)
def no_delay(monkeypatch, patched_compiler):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")


def model():
    return parse("(float[n] x) => (y, z) { y = Exp(x)  z = ReduceSum(x) }")


@pytest.mark.parametrize("start", [lissom.compile, lissom.InferenceSession])
def test_it_counts_kernels_and_leaves_nothing_behind(monkeypatch, start):
    counts, compile_ = iter(["0/2", "1/2"]), KernelJob.compile

    def slow(job):
        screen.wait_for(f"lissom: compiling kernels .*{next(counts)}")
        return compile_(job)

    monkeypatch.setattr(KernelJob, "compile", slow)
    with terminal() as screen:
        start(model())
        screen.wait_until_erased()
    assert next(counts, None) is None


def test_a_quick_compilation_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 1000)
    with terminal() as screen:
        exe = lissom.compile(model())
        assert screen.read() == ""
    assert lissom.VirtualMachine(exe).run(np.zeros(2, np.float32))[0].numpy().tolist() == [1, 1]


def test_an_interrupted_one_is_erased_too():
    with terminal() as screen:
        with contextlib.suppress(KeyboardInterrupt), progress.shown():
            progress.report("working")
            screen.wait_for("working")
            raise KeyboardInterrupt
        screen.wait_until_erased()


def test_threads_share_one_line():
    is_seen = threading.Event()

    def other():
        with progress.shown():
            progress.report("second")
            is_seen.wait(60)

    with terminal() as screen:
        thread = threading.Thread(target=other)
        with progress.shown():
            progress.report("first")
            thread.start()
            screen.wait_for(r"first \(\d+ s, and 1 more\)")
        screen.wait_for(r"second \(\d+ s\)")
        is_seen.set()
        thread.join()
        screen.wait_until_erased()


def linger():
    with progress.shown():
        progress.report("working")
        time.sleep(0.2)


def test_a_file_gets_nothing(capfd, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    linger()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("stream", [None, io.StringIO(), object()])
def test_any_object_may_stand_for_standard_error(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.shown():
        assert "lissom-progress" not in [thread.name for thread in threading.enumerate()]


def test_a_dumb_terminal_gets_nothing(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with terminal() as screen:
        linger()
        assert screen.read() == ""


def test_it_gives_way_to_another_display():
    with terminal() as screen, Live("table", console=Console(stderr=True), auto_refresh=False):
        linger()
        assert "working" not in screen.read()
