import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom import _core
from lissom.runtime.assembler import assemble
from runtime.programs import F32, I64, SITE, N, R, function, lookup, machine, op, param, vector

CPUS = len(os.sched_getaffinity(0))
TABLE = np.arange(1000, dtype=F32) * 2

needs_two_cpus = pytest.mark.skipif(CPUS < 2, reason="the process may use only one CPU")


def visitor(threads):
    code = [
        *(op("read_int", N[index], R[index], 0) for index in range(3)),
        *vector(R[3], N[0], I64),
        *vector(R[4], N[0], I64),
        op("kernel", SITE["visit"], [], [R[3], R[4]], N[:3]),
        op("return", [R[3], R[4]], []),
    ]
    params = [param(name, I64) for name in ("count", "cost", "scratch")]
    return machine(function("main", params, code, results=2), threads=threads)


def meeting():
    code = [
        *vector(R[0], 2, I64),
        op("kernel", SITE["meet"], [], [R[0]], []),
        op("return", [R[0]], []),
    ]
    return machine(function("main", [], code), threads=2)


def worker_states():
    stats = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
    return [stat.rpartition(") ")[2][0] for stat in stats if "(lissom-worker)" in stat]


@pytest.mark.parametrize("threads", [1, 2, 3, 64])
def test_every_iteration_runs_once(threads):
    vm = visitor(threads)
    assert vm.threads == min(threads, CPUS)
    for count in [*range(20), 127, 1000, 100_003]:
        for cost in (-1, 0, 8000, 9001, 10**5, 10**9, 2**63 - 1):
            visits, scratch = vm.run(count, cost, 1000)
            assert (visits.numpy() == 1).all()
            assert (scratch.numpy() % 64 == 0).all()
            assert len(np.unique(scratch)) <= vm.threads


def test_a_cheap_loop_stays_on_one_thread_and_keeps_its_scratch():
    vm = visitor(threads=2)
    blocks = [vm.run(100_000, 100, 5_000_000)[1] for _ in range(5)]
    assert len(np.unique(blocks)) == 1


def test_scratch_that_cannot_be_had_is_an_error():
    vm = visitor(threads=2)
    with pytest.raises(lissom.ExecutionError, match=f"cannot allocate {2**62} bytes of scratch"):
        vm.run(10, 10**9, 2**62)
    assert (vm.run(10, 10**9, 64)[0].numpy() == 1).all()


@needs_two_cpus
def test_idle_workers_sleep_and_wake_for_the_next_loop():
    vm = meeting()
    for _ in range(3):
        assert len(np.unique(vm.run())) == 2
        for _ in range(2000):
            if set(worker_states()) == {"S"}:
                break
            time.sleep(0.005)
        assert set(worker_states()) == {"S"}


@needs_two_cpus
def test_a_long_loop_wakes_the_workers_that_short_ones_left_asleep():
    short, long = visitor(threads=2), meeting()
    for _ in range(3):
        for _ in range(4):
            time.sleep(0.005)
            assert (short.run(100, 9000, 64)[0].numpy() == 1).all()
        assert len(np.unique(long.run())) == 2


@pytest.mark.unsanitized
def test_an_idle_vm_uses_no_cpu():
    def our_threads():
        tasks = Path("/proc/self/task").iterdir()
        workers = [task for task in tasks if (task / "comm").read_text() == "lissom-worker\n"]
        statuses = [(task / "status").read_text() for task in workers]
        return [re.findall(r"State:\s+(\w)|ctxt_switches:\s+(\d+)", text) for text in statuses]

    vm = lissom.VirtualMachine(assemble(lookup(TABLE)), timeout=60, threads=2)
    vm.run(np.zeros(100_000, I64))
    for _ in range(2000):
        time.sleep(0.005)
        if set(worker_states()) <= {"S"}:
            break
    asleep = our_threads()
    time.sleep(0.2)
    assert our_threads() == asleep  # not woken once


def test_the_lowest_failure_is_the_one_reported():
    vm = lissom.VirtualMachine(assemble(lookup(TABLE)))
    ids = np.zeros(100_000, I64)
    ids[49_000:] = np.arange(5000, 56_000)
    expected = r"^index 5000 is out of range for 1000 rows \(in node '/embed/Gather'\)$"
    for _ in range(100):
        with pytest.raises(lissom.ExecutionError, match=expected):
            vm.run(ids)
    assert vm.run([3, 4]).numpy().tolist() == [6, 8]


def look_up_at_random(vm, seed, calls=200):
    random = np.random.default_rng(seed)
    for _ in range(calls):
        ids = random.integers(0, len(TABLE), random.integers(1, 20_000))
        np.testing.assert_array_equal(vm.run(ids), TABLE[ids])
        with pytest.raises(lissom.ExecutionError, match=f"index {-1 - seed} "):
            vm.run(np.append(ids, -1 - seed))
    return calls


def test_eight_threads_share_one_machine():
    vm = lissom.VirtualMachine(assemble(lookup(TABLE)))
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(look_up_at_random, [vm] * 8, range(8))) == 8 * 200


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_after_a_run_gets_the_right_answers():
    vm = lissom.VirtualMachine(assemble(lookup(TABLE)))
    look_up_at_random(vm, seed=0, calls=5)
    child = multiprocessing.get_context("fork").Process(target=look_up_at_random, args=(vm, 1, 20))
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_process_can_exit_while_daemon_threads_are_in_calls(tmp_path):
    lissom.save(assemble(lookup(TABLE)), tmp_path / "model.lsm")
    script = """if True:
        import lissom, sys, threading
        vm, running = lissom.VirtualMachine(lissom.load(sys.argv[1])), threading.Semaphore(0)
        def work():
            while vm.run([1] * 100) is not None:
                running.release()
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(100):
            running.acquire()
    """
    command = [sys.executable, "-c", script, tmp_path / "model.lsm"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert (finished.returncode, finished.stderr) == (0, "")


@needs_two_cpus
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_run_gets_its_own_workers():
    vm, pair = lissom.VirtualMachine(assemble(lookup(TABLE)), threads=2), meeting()

    def child_main():
        look_up_at_random(vm, seed=0, calls=5)
        pair.run()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(look_up_at_random, vm, seed=1, calls=1000)
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=child_main, daemon=True)
            child.start()
            child.join(120)
            assert child.exitcode == 0
        busy.result()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, None),
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/not/mounted\n", {"cpu.max": "5000 100000"}, 1),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (
            "5:cpuset:/b\n4:cpu,cpuacct:/a\n",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "400", "cpu,cpuacct/a/cpu.cfs_period_us": "100"},
            4,
        ),
        ("", {}, None),
    ],
)
def test_cgroup_quotas_are_read(tmp_path, groups, files, expected):
    contents = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _core.cgroup_cpu_quota(str(tmp_path)) == expected
