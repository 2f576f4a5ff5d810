"""Lissom computes in IEEE 754's default mode, whatever mode its caller is in."""

import ctypes
import os
import platform
import signal
import struct
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import lissom
from runtime.processes import Child
from runtime.programs import F32, SITE, adder, function, identity, machine, op
from support.onnx_models import parse

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets x86's MXCSR")

LIBM = ctypes.CDLL("libm.so.6")
DEFAULT, FLUSHING, UPWARD, TRAPPING = 0x1F80, 0x9FC0, 0x5F80, 0x1B00
MXCSR_OFFSET = 28  # in a fenv_t

# The sums are a denormal, and one that rounds down.
A, B = np.array([1e-40, 1], F32), np.array([1e-40, 1e-10], F32)
SUM = (A + B).tobytes()


def environment():
    LIBM.fegetenv(buffer := ctypes.create_string_buffer(32))
    return buffer


def mode():
    return struct.unpack_from("<I", environment(), MXCSR_OFFSET)[0] & ~0x3F


def set_mode(bits):
    struct.pack_into("<I", buffer := environment(), MXCSR_OFFSET, bits)
    LIBM.fesetenv(buffer)


@contextmanager
def in_mode(bits):
    set_mode(bits)
    try:
        yield
        assert mode() == bits
    finally:
        set_mode(DEFAULT)


@pytest.mark.parametrize("bits", [FLUSHING, UPWARD])
def test_a_call_ignores_the_callers_mode_and_restores_it(bits):
    vm = machine(adder())
    with in_mode(bits):
        result = vm.run(A, B)
    assert result.numpy().tobytes() == SUM
    with in_mode(bits), pytest.raises(lissom.InputError):
        vm.run(A, B[:1])


def test_a_call_does_not_trap():
    def overflow():
        vm, huge = machine(adder()), np.array([3e38], F32)
        with in_mode(TRAPPING):
            return vm.run(huge, huge).numpy()

    assert Child(overflow).result() == np.inf


@pytest.mark.parametrize("bits", [FLUSHING, UPWARD])
@pytest.mark.parametrize("number", [1e-40, 1 + 1e-10])
def test_inputs_are_rounded_to_nearest(bits, number):
    vm = machine(identity(F32))
    with in_mode(bits):
        results = [vm.run(number), vm.run(np.array(number))]
    assert {each.numpy().tobytes() for each in results} == {np.float32(number).tobytes()}


def test_a_hook_runs_in_the_callers_mode_and_its_kernel_in_the_default():
    def hook(launch):
        seen.append(mode())
        launch.run()
        seen.extend([mode(), bytes(launch.output(0)[2])])

    vm, seen = machine(adder()), []
    with in_mode(FLUSHING):
        vm["main"]._entry.observe((A, B), {}, hook)
    assert seen == [FLUSHING, FLUSHING, SUM]


def test_a_signal_handler_sees_the_callers_mode_and_may_change_it():
    def handler(*_):
        seen.append(mode())
        set_mode(UPWARD)
        vm.cancel()

    def interrupted_call():
        signal.signal(signal.SIGUSR1, handler)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        set_mode(FLUSHING)
        with pytest.raises(lissom.CancelledError):
            vm.run()
        return [*seen, mode()]

    code = [op("kernel", SITE["spin"], [], [], [1 << 40, 100, 10**5]), op("return", [], [])]
    vm, seen = machine(function("main", [], code, results=0)), []
    assert Child(interrupted_call).result() == [FLUSHING, UPWARD]


@pytest.mark.unsanitized
@pytest.mark.parametrize("copies", [1, 1 << 18])  # a large constant is folded last
def test_constants_are_folded_in_the_default_mode(copies):
    a, b = np.tile(A, copies), np.tile(B, copies)
    model = parse("(float[n] x) => (y) { c = Add(a, b) y = Concat<axis = 0>(c, x) }", a=a, b=b)
    empty = np.zeros(0, F32)
    for bits in (FLUSHING, UPWARD):
        with in_mode(bits):
            compiled = lissom.VirtualMachine(lissom.compile(model)).run(empty).numpy()
            [from_session] = lissom.InferenceSession(model).run(None, {"x": empty})
        assert compiled.tobytes() == from_session.tobytes() == SUM * copies
