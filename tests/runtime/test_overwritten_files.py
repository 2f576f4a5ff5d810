"""A loaded executable gives the answers of its file as it was loaded."""

import fcntl
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from runtime.processes import Child, become_nobody, needs_root
from runtime.programs import F32, lookup

TABLE = np.arange(1_200_000, dtype=F32)
ROWS = np.arange(0, len(TABLE), 500)


def executable(table, is_table=False):
    source = lookup(table)
    return assemble(replace(source, constants=(replace(source.constants[0], is_table=is_table),)))


def assert_original(vm):
    np.testing.assert_array_equal(vm.run(ROWS), TABLE[ROWS])


def is_shared(path):
    lines = Path("/proc/self/maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in lines if line.endswith(str(path))]
    return any(int(end, 16) - int(start, 16) > TABLE.nbytes for start, end in ranges)


def copy_over(path, table=-TABLE):
    lissom.save(executable(table), path.with_name("new.lsm"))
    # A lease that no one gives up would hold `cp` for 45 s.
    subprocess.run(["cp", path.with_name("new.lsm"), path], check=True, timeout=30)


def descriptors_of(path):
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(FileNotFoundError):
            if link.readlink() == path:
                yield int(link.name)


@pytest.fixture
def path(tmp_path):
    lissom.save(executable(TABLE), tmp_path / "model.lsm")
    return tmp_path / "model.lsm"


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        copy_over,
        lambda path: copy_over(path, TABLE[:10]),
        lambda path: os.truncate(path, 0),
        lambda path: path.write_bytes(b"from the process itself"),
        lambda path: np.memmap(path, mode="r+").fill(0),
    ],
)
def test_the_file_is_shared_until_someone_writes_to_it(path, change, is_table):
    lissom.save(executable(TABLE, is_table), path)
    original, exe = path.read_bytes(), lissom.load(path)
    vm = lissom.VirtualMachine(exe)
    assert is_shared(path)
    change(path)
    assert not is_shared(path)
    exe._module.release_pages()
    assert_original(vm)
    assert_original(lissom.VirtualMachine(exe))
    lissom.save(exe, path)
    assert path.read_bytes() == original


def test_small_files_libraries_and_late_bound_constants_keep_their_contents(tmp_path):
    exe = executable(TABLE, is_table=True)
    exe.move_late_bound_consts(tmp_path / "weights", 100)
    lissom.save(exe, tmp_path / "small")
    code, lib = exe.save()
    lib.export_library(tmp_path / "library")
    small, lib = lissom.load(tmp_path / "small"), lissom.load_module(tmp_path / "library")
    small.load_late_bound_consts(tmp_path / "weights")
    for name in ("small", "library"):
        os.truncate(tmp_path / name, 0)
    joined = lissom.Executable.load_exec(code, lib)
    joined.load_late_bound_consts(tmp_path / "weights")
    os.truncate(tmp_path / "weights", 0)
    assert_original(lissom.VirtualMachine(small))
    assert_original(lissom.VirtualMachine(joined))


def test_calls_and_loads_that_race_with_a_writer_are_right_or_refused(path):
    original, done = path.read_bytes(), threading.Event()

    def load_and_call():
        loads = 0
        while not (done.is_set() and loads):
            try:
                vm = lissom.VirtualMachine(lissom.load(path))
            except lissom.LoadError:
                continue
            loads += 1
            for _ in range(20):
                assert_original(vm)

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(load_and_call) for _ in range(2)]
        for _ in range(30):
            path.write_bytes(original)
            done.wait(0.005)
        done.set()
        for reader in readers:
            reader.result()


def test_a_file_that_is_open_for_writing_is_copied(path):
    with path.open("r+b") as file:
        vm = lissom.VirtualMachine(lissom.load(path))
        file.truncate(0)
    assert_original(vm)


@needs_root
def test_a_file_of_another_owner_is_copied(path):
    def load_and_wait():
        os.chdir(path.parent)
        become_nobody()
        vm = lissom.VirtualMachine(lissom.load(path.name))
        assert not is_shared(path)
        os.truncate(path.name, 0)
        assert_original(vm)

    path.parent.chmod(0o755)
    path.chmod(0o666)
    Child(load_and_wait).result()


@needs_root
def test_a_process_that_gives_up_root_after_loading_is_still_protected(path):
    def serve():
        os.chdir(path.parent)
        vm = lissom.VirtualMachine(lissom.load(path))
        become_nobody()
        os.truncate(path.name, 0)
        assert_original(vm)

    path.parent.chmod(0o755)
    path.chmod(0o666)
    Child(serve).result()


@pytest.mark.parametrize("parent_keeps_it", [True, False])
def test_a_forked_child_shares_the_file_and_protects_it_itself(path, parent_keeps_it):
    machines, (changed, tell) = [lissom.VirtualMachine(lissom.load(path))], os.pipe()
    looked, say = os.pipe()

    def idle_then_call():
        was_shared = is_shared(path)
        os.write(say, b".")
        os.read(changed, 1)
        assert_original(machines[0])
        return was_shared

    children = [Child(idle_then_call), Child(lambda: Child(idle_then_call).result())]
    for _ in children:
        os.read(looked, 1)
    if not parent_keeps_it:
        machines.clear()
    try:
        copy_over(path, TABLE[:10])
    finally:
        os.write(tell, b"..")
    assert [child.result() for child in children] == [True, True]
    for vm in machines:
        assert_original(vm)


def test_a_daemon_may_close_the_descriptors_and_use_their_numbers_again(path):
    def daemon():
        vm = lissom.VirtualMachine(lissom.load(path))
        [number] = descriptors_of(path)
        os.dup2(os.open(os.devnull, os.O_WRONLY), number)
        copy_over(path)
        assert_original(vm)
        del vm
        return os.write(number, b"still open")

    assert Child(daemon).result() == 10


def test_the_application_gets_no_signal(path):
    def catch_all():
        caught = []
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda number, _: caught.append(number))
        vm = lissom.VirtualMachine(lissom.load(path))
        os.truncate(path, 0)
        assert_original(vm)
        return caught

    assert Child(catch_all).result() == []


def expire_lease(path):
    """The kernel ends a lease in the same way when its holder has been stopped for too long."""
    [lease] = descriptors_of(path)
    fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("handler", "code", "last_words"),
    [("signal.SIG_DFL", -signal.SIGBUS, ""), ("lambda *_: print('handled')", 0, "handled\n")],
)
def test_a_call_survives_the_end_of_its_file_and_other_bus_errors_are_passed_on(
    path, handler, code, last_words
):
    script = f"""if True:
        import mmap, os, signal, sys, lissom
        from runtime.test_overwritten_files import ROWS, Path, expire_lease, resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGBUS, {handler})
        path = Path(sys.argv[1])
        vm = lissom.VirtualMachine(lissom.load(path))
        expire_lease(path)
        file = path.open("r+b")
        own_mapping = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        try:
            vm.run(ROWS)
        except lissom.LoadError:
            print("refused", flush=True)
        own_mapping[0] if {code} else signal.raise_signal(signal.SIGBUS)
    """
    command, tests = [sys.executable, "-c", script, path], Path(__file__).parents[1]
    done = subprocess.run(command, cwd=tests, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (code, f"refused\n{last_words}")


def test_an_expired_lease_gives_errors_and_never_the_new_weights(path):
    exe = lissom.load(path)
    vm = lissom.VirtualMachine(exe)
    expire_lease(path)
    time.sleep(0.6)  # a real lease cannot expire this soon, so until then a call does not ask
    copy_over(path)
    uses = (vm.run, lambda _: lissom.VirtualMachine(exe), lambda _: lissom.save(exe, path))
    for use in uses:
        with pytest.raises(lissom.LoadError, match="load the file again"):
            use(ROWS)


def test_leases_leave_descriptors_to_the_application_and_end_with_their_executables(path):
    def load_many():
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        loaded = [lissom.load(path) for _ in range(limit)]
        held = len([*descriptors_of(path)])
        loaded.clear()
        return held, [*descriptors_of(path)]

    lissom.save(executable(TABLE[:50_000]), path)
    limit = 200
    held, left = Child(load_many).result()
    assert 0 < held <= limit / 4
    assert left == []
