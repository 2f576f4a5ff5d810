"""Forked children work, and draw random numbers of their own."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from runtime.processes import Child
from runtime.programs import F32, R, function, lookup, machine, op


def drawing(**options):
    """Gives a key of the VM's stream, and one of a node with a seed."""
    code = [op("random_key", R[0], 0), op("seeded_key", R[1], 7, 0), op("return", R[:2], [])]
    vm = machine(function("main", [], code, results=2), **options)
    return lambda: tuple(map(int, vm.run()))


def draws_in_relatives(draw):
    draw()
    children = [Child(draw), Child(draw), Child(lambda: Child(draw).result())]
    return zip(draw(), *(child.result() for child in children), strict=True)


def test_children_of_a_machine_without_a_seed_draw_different_numbers():
    machines, seeded_nodes = draws_in_relatives(drawing())
    assert (len(set(machines)), len(set(seeded_nodes))) == (4, 1)


def test_children_of_a_machine_with_a_seed_continue_its_stream():
    machines, _ = draws_in_relatives(drawing(seed=1))
    assert len(set(machines)) == 1


@pytest.mark.unsanitized  # the sanitizers' own locks are not safe against a fork
def test_a_fork_at_any_moment_of_loads_calls_and_saves_gives_a_child_that_works(tmp_path):
    table, path, done = np.arange(1_200_000, dtype=F32), tmp_path / "model.lsm", threading.Event()
    lissom.save(assemble(lookup(table)), path)
    rows, exe = np.arange(0, len(table), 100), lissom.load(path)
    vm = lissom.VirtualMachine(exe)

    def use_everything():
        loaded = lissom.load(path)
        for each in (vm, lissom.VirtualMachine(loaded)):
            np.testing.assert_array_equal(each.run(rows), table[rows])
        loaded.lib.export_library(tmp_path / "library")

    def keep_busy():
        while not done.is_set():
            use_everything()

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy) for _ in range(2)]
        try:
            for _ in range(25):
                Child(use_everything).result()
        finally:
            done.set()
        for each in busy:
            each.result()


@pytest.mark.unsanitized
def test_a_child_survives_an_import_that_another_threads_call_has_begun():
    script = """if True:
        import os, signal, sys, threading, time
        from lissom.runtime import dtypes

        importing = threading.Event()
        def dawdle(event, arguments):
            if event == "import" and arguments[0].startswith("ml_dtypes."):
                if not importing.is_set():
                    importing.set()
                    time.sleep(0.2)
        sys.addaudithook(dawdle)
        threading.Thread(target=dtypes.from_code, args=[dtypes.BFLOAT16]).start()
        importing.wait()
        if os.fork() == 0:
            signal.alarm(30)
            print(dtypes.from_code(dtypes.BFLOAT16), flush=True)
            os._exit(0)
        os.wait()
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "bfloat16\n"
