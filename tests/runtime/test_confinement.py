"""Running where the system or another library has restricted the process."""

import ctypes
import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from runtime.processes import Child
from runtime.programs import F32, lookup

PR_SET_MDWE = 65
CPUS = sorted(os.sched_getaffinity(0))


def test_kernels_run_where_memory_may_not_become_executable():
    def confined():
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
            return None
        vm = lissom.VirtualMachine(exe)
        return vm.run([7]).numpy().tolist(), Path("/proc/self/maps").read_text()

    exe = assemble(lookup(np.arange(10, dtype=F32)))
    if (outcome := Child(confined).result()) is None:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    answer, maps = outcome
    assert answer == [7]
    assert [line.split()[1] for line in maps.splitlines() if "lissom-kernels" in line] == ["r-xp"]


@pytest.mark.unsanitized
@pytest.mark.skipif(len(CPUS) < 2, reason="the process may use only one CPU")
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (CPUS[:2], None, (2, [CPUS[1:2]])),
        (CPUS[:1], None, (1, [])),
        (CPUS[:2], CPUS[1:2], (1, [])),
    ],
)
def test_openmp_pinning_the_caller_leaves_the_cpus_that_the_user_allows(
    tmp_path, before, after, expected
):
    lissom.save(assemble(lookup(np.arange(10, dtype=F32))), tmp_path / "model.lsm")
    script = f"""if True:
        import ctypes, os, sys, lissom
        os.sched_setaffinity(0, {before})
        ctypes.CDLL("libgomp.so.1")
        assert len(os.sched_getaffinity(0)) == 1
        if {after}:
            os.sched_setaffinity(0, {after})
        others = set(os.listdir("/proc/self/task"))
        vm = lissom.VirtualMachine(lissom.load(sys.argv[1]), threads=8)
        vm.run([1] * 1000)
        workers = set(os.listdir("/proc/self/task")) - others
        print((vm.threads, [sorted(os.sched_getaffinity(int(each))) for each in workers]))
    """
    variables = os.environ | {"OMP_PROC_BIND": "close", "OMP_PLACES": "threads"}
    command = [sys.executable, "-c", script, tmp_path / "model.lsm"]
    assert subprocess.check_output(command, env=variables, text=True) == f"{expected}\n"
