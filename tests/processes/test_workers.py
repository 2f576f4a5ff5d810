"""A call in a child process fails alone, and no child outlives its parent."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from lissom.processes.child import ChildError
from lissom.processes.pool import ProcessPool
from lissom.processes.worker import (
    ChildCrashError,
    ChildTimeoutError,
    Worker,
    WorkerClosedError,
    call_in_child,
)
from support.pools import is_alive, wait_until


@pytest.fixture
def worker():
    with contextlib.closing(Worker(skip_init=True)) as worker:
        yield worker


@pytest.fixture
def pool():
    with contextlib.closing(ProcessPool(2, "test", skip_init=True)) as pool:
        yield pool


def test_an_exception_keeps_the_process_and_a_crash_replaces_it(worker):
    pid = worker.call("os.getpid")
    with pytest.raises(ChildError, match="ValueError: invalid literal"):
        worker.call("builtins.int", "x")
    assert worker.call("os.getpid") == pid
    with pytest.raises(ChildCrashError, match="ended with Killed"):
        worker.call("os.kill", pid, signal.SIGKILL)
    assert worker.call("os.getpid") not in (pid, os.getpid())


def test_a_task_past_its_limit_is_killed_alone(pool):
    both, is_over = threading.Barrier(2), threading.Event()

    def hang(worker):
        both.wait()
        worker.call("signal.pause", timeout=0.1)

    def outlast(worker):
        pid = worker.call("os.getpid")
        both.wait()
        is_over.wait()
        return worker.call("os.getpid") == pid

    late, other = pool.submit(hang), pool.submit(outlast)
    error = late.exception()
    is_over.set()
    assert isinstance(error, ChildTimeoutError)
    assert other.result()


def test_closing_a_pool_ends_its_running_and_waiting_tasks(pool):
    pids = set()
    tasks = [pool.submit(lambda x: x.call("signal.pause", watch=pids.add)) for _ in range(3)]
    wait_until(lambda: len(pids) == 2)
    pool.close()
    assert not any(map(psutil.pid_exists, pids))
    assert all(isinstance(task.exception(), WorkerClosedError) for task in tasks)
    with pytest.raises(WorkerClosedError):
        pool.submit(print)


def test_a_child_outlives_the_thread_that_started_it(worker):
    pids = []
    thread = threading.Thread(target=lambda: pids.append(worker.call("os.getpid")))
    thread.start()
    thread.join()
    worker.call("time.sleep", 0.1)
    assert [worker.call("os.getpid")] == pids


def test_a_bare_worker_imports_little(worker):
    modules = worker.call("builtins.eval", "list(__import__('sys').modules)")
    assert not {"numpy", "lissom.runtime", "concurrent.futures"} & set(modules)


def test_a_single_call_exits_normally_and_leaves_no_process(tmp_path):
    program = f"""
import atexit, pathlib, subprocess
atexit.register(pathlib.Path({str(tmp_path)!r}, "exited").touch)
pathlib.Path({str(tmp_path)!r}, "pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
"""
    call_in_child("builtins.exec", program, {})
    assert (tmp_path / "exited").exists()
    with contextlib.suppress(psutil.NoSuchProcess):
        grandchild = psutil.Process(int((tmp_path / "pid").read_text()))
        wait_until(lambda: not is_alive(grandchild))


def test_a_crash_is_reported_with_the_last_line_of_output():
    with pytest.raises(ChildCrashError, match=r"ended with exit status 1: no more room$"):
        call_in_child("sys.exit", "no more room")


def test_a_busy_child_of_a_daemonic_process_in_an_unguarded_script_dies_with_it(tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing
from lissom.processes.worker import Worker

def work():
    worker = Worker(skip_init=True)
    print(worker.call("os.getpid"), flush=True)
    worker.call("builtins.sum", range(1 << 62))  # it never releases the GIL

process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
process.start()
process.join()
""")
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE) as run:
        child = psutil.Process(int(run.stdout.readline()))
        try:
            wait_until(lambda: child.status() == psutil.STATUS_RUNNING)
            child.parent().kill()
            wait_until(lambda: not is_alive(child))
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
