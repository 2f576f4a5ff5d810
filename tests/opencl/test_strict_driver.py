# ruff: noqa: F821
"""What PoCL tolerates, and another driver may not."""

import subprocess
from pathlib import Path

import pytest

import lissom
from lissom import f32, ops
from support.opencl import in_new_process


@lissom.function
def grow(cache: f32[3, "past"], new: f32[3, "n"]):
    return ops.concatenate([cache, new], 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    library, source = folder / "driver.so", Path(__file__).with_name("strict_driver.c")
    flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libOpenCL.so.1"]
    subprocess.run(["cc", source, *flags, "-o", library], check=True)
    lissom.save(lissom.compile(grow, "opencl"), folder / "grow.lsm")

    def run(script):
        done = in_new_process("-c", script, folder / "grow.lsm", LISSOM_OPENCL_LIBRARY=library)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_rectangular_copy_stays_within_its_rows(run):
    script = """if True:
        import ctypes, os, sys, numpy as np, lissom
        vm = lissom.VirtualMachine(lissom.load(sys.argv[1]))
        whole = np.arange(3 * 20_000, dtype=np.float32).reshape(3, -1)
        caches = [whole[:, :1]]
        for end in (2, 9, 50, 700, 5003, 5010, 7001, 11_111, 20_000):
            caches.append(vm.run(caches[-1], whole[:, caches[-1].shape[1] : end]))
        for cache in caches:
            np.testing.assert_array_equal(cache, whole[:, : cache.shape[1]])
        driver = ctypes.CDLL(os.environ["LISSOM_OPENCL_LIBRARY"])
        print(ctypes.c_size_t.in_dll(driver, "offset_rectangles").value)
    """
    assert int(run(script)) > 0


def test_a_child_forked_while_the_driver_loads_is_told_instead_of_hanging(run):
    script = """if True:
        import os, signal, socket, sys, threading, lissom
        exe, (ours, drivers) = lissom.load(sys.argv[1]), socket.socketpair()
        os.environ["LOADING_SOCKET"] = str(drivers.fileno())
        threading.Thread(target=lissom.VirtualMachine, args=[exe]).start()
        ours.recv(1)
        if os.fork() == 0:
            signal.alarm(30)
            try:
                lissom.VirtualMachine(exe)
            except lissom.Error as error:
                print(error, flush=True)
            os._exit(0)
        ours.send(b".")
        os.wait()
    """
    assert "cannot be used after fork" in run(script)
