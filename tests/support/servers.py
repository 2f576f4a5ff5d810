"""Real `lissom serve` processes on loopback."""

import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil

import lissom

_PATIENCE_SECONDS = 60


class Server:
    """A server that keeps its files under `folder`. Use it in a `with` statement.

    With `token=None` the server makes a token of its own. `environment` adds variables.
    """

    def __init__(self, folder, *arguments, token="a-test-token", port=0, environment=None):
        self.store, self._log = Path(folder, "store"), Path(folder, "stderr.txt")
        self._log.parent.mkdir(parents=True, exist_ok=True)
        command = ["serve", "--port", port, "--store", self.store, *arguments]
        variables = os.environ | {"LISSOM_TOKEN": token or ""} | (environment or {})
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "lissom", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                text=True,
            )
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read_lines, daemon=True).start()
        try:
            self.token = token or self.wait_for("LISSOM_TOKEN=").partition("=")[2]
            self.address = self.wait_for("serving ").split()[-1]
        except BaseException:
            self.kill()
            raise
        self.port = int(self.address.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def connect(self, **options):
        return lissom.rpc.connect(self.address, **{"token": self.token} | options)

    def wait_for(self, text):
        """The next line of standard output that holds `text`."""
        while (line := self._lines.get(timeout=_PATIENCE_SECONDS)) is not None:
            if text in line:
                return line
        raise AssertionError(f"the server ended before it said {text!r}: {self.errors()}")

    def errors(self):
        """What it and its sessions have written to standard error."""
        return self._log.read_text()

    def sessions(self):
        """The processes of the open sessions, as `psutil.Process`."""
        return psutil.Process(self.process.pid).children()

    def stop(self):
        """Asks it to end, even if it was frozen, and gives its exit status."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(_PATIENCE_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _read_lines(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)
