"""Executables for the tests of remote calls, and a way to wait for another process."""

import time

import numpy as np

from lissom.runtime.assembler import assemble
from lissom.runtime.program import Const, Label
from runtime.programs import SITE, R, adder, constant, function, lookup, op, program, vector

ONES = np.ones(3, np.float32)


def trouble():
    """`main` adds, `endless` never returns, and `crash` reads far outside its memory."""
    endless = function("endless", [], [op("alloc_storage", R[0], 64, 0), op("jump", Label(1))], 0)
    wild_read = op("kernel", SITE["gather"], [Const(0), Const(1)], [R[0]], [2**62, 1])
    crash = function("crash", [], [*vector(R[0], 1), wild_read, op("return", [R[0]], [])])
    constants = [constant(ONES), constant(np.array([2**60]))]
    return assemble(program(adder(), endless, crash, constants=constants))


def table_of(value, megabytes):
    """Gives `value` for any index."""
    return assemble(lookup(np.full(int(megabytes * 250_000), value, np.float32)))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.01)


def wait_until_running(vm):
    """For a call of `endless`."""
    wait_until(lambda: vm.memory_stats()["in_use_bytes"])


def assert_usable(server, **options):
    with server.connect(**options) as session:
        assert session.load(trouble()).run(ONES, ONES).numpy().tolist() == [2, 2, 2]
