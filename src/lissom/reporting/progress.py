"""Shows a long compilation's progress on standard error, if that is a terminal.

Threads that compile at the same time share one line, which is erased when the last has finished.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

from lissom import forks

_DELAY_SECONDS = 1.5
_REFRESH_SECONDS = 0.2
_BAR_WIDTH = 20


class _Task:
    def __init__(self) -> None:
        self.started, self.phase, self.done, self.total = time.monotonic(), "", 0, 0


def report(phase: str, done: int = 0, total: int = 0) -> None:
    """Says what this thread is doing. Outside `shown`, it has no effect."""
    if task := _state.tasks.get(threading.get_ident()):
        task.phase, task.done, task.total = phase, done, total


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """Shows this thread's reports, once the block has run for a while. Blocks may be nested."""
    state, thread = _state, threading.get_ident()
    if thread in state.tasks or not _is_terminal(stream := sys.stderr):
        yield
        return
    try:
        with state.lock():
            state.tasks[thread] = _Task()
            with contextlib.suppress(RuntimeError):  # the process may be out of threads, or ending
                state.display = state.display or _Display(stream, state.tasks)
        yield
    finally:
        with state.lock():
            state.tasks.pop(thread, None)
            if state is _state and state.display and not state.tasks:
                display, state.display = state.display, None
                display.close()


def _is_terminal(stream: TextIO | None) -> bool:
    # A display of rich's that is already running puts its proxy in the place of standard error.
    if stream is None or hasattr(stream, "rich_proxied_file"):
        return False
    try:
        # A job in the background would write over the shell's prompt.
        return stream.isatty() and _is_in_foreground(stream.fileno())
    except (AttributeError, OSError, ValueError):
        return False


def _is_in_foreground(terminal: int) -> bool:
    with contextlib.suppress(OSError):  # A terminal that is not this process's own has no jobs.
        return os.tcgetpgrp(terminal) == os.getpgrp()
    return True


class _Display:
    def __init__(self, stream: TextIO, tasks: dict[int, _Task]) -> None:
        self._stream, self._tasks, self._closed = stream, tasks, threading.Event()
        self._thread = threading.Thread(target=self._run, name="lissom-progress", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        if not self._closed.wait(_DELAY_SECONDS):
            with contextlib.suppress(OSError, ValueError):  # The terminal may have been closed.
                self._draw()

    def _draw(self) -> None:
        """rich's `Live` would replace `sys.stderr`, and leave the cursor hidden after a kill."""
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        console = Console(file=self._stream)
        if not console.is_interactive:
            return
        try:
            while not self._closed.is_set() and (tasks := [*self._tasks.copy().values()]):
                task = tasks[0]
                line = Text(f"lissom: {task.phase} ")
                if task.total:
                    bar = ProgressBar(task.total, task.done, _BAR_WIDTH)
                    for part in console.render(bar):
                        line.append(part.text, part.style)
                    line.append(f" {task.done}/{task.total} ")
                others = f", and {len(tasks) - 1} more" * (len(tasks) > 1)
                line.append(f"({time.monotonic() - task.started:.0f} s{others})")
                line.truncate(console.width - 1)
                with console.capture() as capture:
                    console.print(line, end="", soft_wrap=True)
                self._write(capture.get())
                self._closed.wait(_REFRESH_SECONDS)
        finally:
            self._write("")

    def _write(self, line: str) -> None:
        # This bypasses the stream's buffer, whose lock a forked child might find held.
        encoded = f"\r{line}\x1b[K\r".encode(self._stream.encoding, "replace")
        os.write(self._stream.fileno(), encoded)


class _State:
    def __init__(self) -> None:
        self.lock = forks.Lock()
        self.tasks: dict[int, _Task] = {}
        """By thread, the oldest first."""
        self.display: _Display | None = None


def _forget_after_fork() -> None:
    global _state  # noqa: PLW0603
    _state = _State()


_state = _State()
os.register_at_fork(after_in_child=_forget_after_fork)
