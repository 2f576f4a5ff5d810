"""A real Dask scheduler and real `lissom serve --pool` processes, on loopback."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import lissom
from support.servers import Server

KEY = "board"

_PATIENCE_SECONDS = 60


def wait_until(condition):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_alive(process):
    """A `psutil.Process` that has ended may wait as a zombie for long, where init reaps none."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Scheduler:
    """`dask scheduler`, with its files under `folder`. Port 0 takes a free one."""

    def __init__(self, folder, port=0, environment=None):
        log = Path(folder, "scheduler.txt")
        log.parent.mkdir(parents=True, exist_ok=True)
        options = f"--host 127.0.0.1 --port {port} --no-dashboard --dashboard-address 127.0.0.1:0"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dask", "scheduler", *options.split()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | (environment or {}),
            )
        try:
            self.address = scheduler_address(self.process, log)
        except BaseException:
            self.kill()
            raise
        self.port = int(self.address.rpartition(":")[2])

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def kill(self):
        self.process.kill()
        self.process.wait()


def scheduler_address(process, log):
    """Once the scheduler has written it to its log."""

    def words():
        assert process.poll() is None, log.read_text()
        line, end, _ = log.read_text().partition("Scheduler at:")[2].partition("\n")
        return end and line.split()

    return wait_until(words)[0]


class Cluster:
    """A scheduler, and in `devices` a `Server` for each of `keys`. Use it in a `with` statement.

    `environment` adds variables for all of them.
    """

    def __init__(self, folder, keys=(KEY, KEY), environment=None):
        self._folder, self._keys = Path(folder), keys
        self._environment = {"DASK_TEMPORARY_DIRECTORY": str(folder)} | (environment or {})
        self.scheduler = Scheduler(folder, environment=self._environment)
        self.address, self.devices = self.scheduler.address, [None] * len(keys)
        try:
            with ThreadPoolExecutor() as threads:
                list(threads.map(self.start_device, range(len(keys))))
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def pool(self):
        return lissom.rpc.Pool(self.address)

    def start_device(self, index):
        """Also after `devices[index].kill()`. It has joined when this returns."""
        options = ["--pool", self.address, "--key", self._keys[index], "--insecure"]
        folder = self._folder / f"device-{index}"
        device = self.devices[index] = Server(folder, *options, environment=self._environment)
        device.wait_for("joined the pool")
        return device

    def restart_scheduler(self):
        """At the same address. The devices have joined it when this returns."""
        self.scheduler.kill()
        self.scheduler = Scheduler(self._folder, self.scheduler.port, self._environment)
        for device in self.devices:
            device.wait_for("joined the pool")

    def device_of(self, session):
        return next(device for device in self.devices if device.address == session.address)

    def close(self):
        for each in filter(None, [*self.devices, self.scheduler]):
            each.kill()
