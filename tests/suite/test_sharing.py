import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lissom import suite as s
from lissom.suite import executors, runner
from lissom.suite.sharing import MachineLock
from support.pools import wait_until

HOLD = """
import time
from lissom.suite.sharing import MachineLock
with MachineLock(print).hold():
    print(flush=True)
    time.sleep(100)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def someone_waits(cache):
    """Linux lists those who wait for a lock with an arrow."""
    [file] = cache.glob("suite/on-*/now")
    locks = Path("/proc/locks").read_text().splitlines()
    return any("->" in line and f":{file.stat().st_ino} " in line for line in locks)


def test_two_suites_on_one_machine_alternate(file, cache, monkeypatch):
    rounds, steps = 4, []

    def measure(_, config, order, timeout):
        steps.append(order.calls)
        if len(steps) < 2 * rounds - 1:
            wait_until(lambda: someone_waits(cache))
        return {"samples": [1], "fastest_seconds": 1, "peak_bytes": 1, "outputs": []}

    monkeypatch.setattr(executors.Executor, "measure", measure)
    monkeypatch.setattr(runner, "_with_checked_outputs", lambda run, *_: run)
    suite = s.Suite(s.load_suite(file).run_configs[1], folder=file.parent)
    with ThreadPoolExecutor(2) as threads:
        both = [threads.submit(s.run_suite, suite, x, rounds=rounds) for x in ("a.json", "b.json")]
    assert all(x.result().is_complete for x in both)
    assert len(steps) == 2 * rounds
    assert all(a != b for a, b in itertools.pairwise(steps))


def test_a_killed_suite_frees_the_machine(cache):
    said = []

    def step():
        with MachineLock(said.append).hold():
            return "done"

    holder = subprocess.Popen([sys.executable, "-c", HOLD], stdout=subprocess.PIPE)
    with ThreadPoolExecutor(1) as threads, holder:
        try:
            holder.stdout.readline()
            waiter = threads.submit(step)
            wait_until(lambda: someone_waits(cache))
        finally:
            holder.send_signal(signal.SIGKILL)
    assert waiter.result() == "done"
    assert said == ["taking turns with another suite that runs on this machine"]
