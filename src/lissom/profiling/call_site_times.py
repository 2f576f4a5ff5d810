"""Times each kernel within whole runs of several functions, which take turns."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lissom import _core
from lissom.measure.sampler import shuffled, take_turns
from lissom.profiling.sites import read_sites
from lissom.profiling.tally import Tally
from lissom.runtime.executable import Executable
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.runtime.vm import VirtualMachine

_TURN_SECONDS = 0.01
_MAX_RUNS_PER_TURN = 8
_MAX_ROUNDS = 400


class CallSiteTimes(NamedTuple):
    seconds: Array
    """The time in one run, by round and call site."""
    calls: Array
    """The calls in one run, by call site."""
    sizes: list[tuple[int, ...]]
    """The sizes of each site's last call."""


def time_call_sites(
    vm: VirtualMachine,
    exe: Executable,
    functions: Sequence[str],
    inputs: Positional,
    rounds: int,
    seconds: float,
) -> CallSiteTimes:
    """Takes at least that many rounds and seconds. The functions must share no call site."""
    sites = read_sites(exe._module)
    entries = [vm[name]._entry for name in functions]
    for entry in entries:
        entry.call(inputs, {})
    start = time.perf_counter()
    entries[0].call(inputs, {})
    once = time.perf_counter() - start
    runs = min(math.ceil(_TURN_SECONDS / once), _MAX_RUNS_PER_TURN)

    def turn(entry: _core.Entry) -> list[Tally]:
        if runs > 1:  # waking the threads would be a large part of a short run
            entry.call(inputs, {})
        return [Tally.record(sites, entry, inputs)[0] for _ in range(runs)]

    rows: list[Array] = []
    calls = np.zeros(len(sites), np.int64)
    sizes: list[tuple[int, ...]] = [()] * len(sites)
    turns = [partial(turn, entry) for entry in entries]
    for by_function in take_turns(
        turns, rounds, seconds=seconds - once, max_rounds=_MAX_ROUNDS, order=shuffled
    ):
        rows.append(np.zeros(len(sites)))
        for tally in (tally for tallies in by_function for tally in tallies):
            for site, totals in tally.finish().totals.items():
                if site >= 0:
                    rows[-1][site] += totals.seconds / runs
                    calls[site], sizes[site] = totals.calls, totals.sizes
    return CallSiteTimes(np.array(rows), calls, sizes)
