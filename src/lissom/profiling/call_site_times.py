"""Times the kernels of several functions where they stand in a run. The functions take turns."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lissom.profiling.sites import read_sites
from lissom.profiling.tally import Tally
from lissom.runtime.executable import Executable
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.runtime.vm import VirtualMachine

_TURN_SECONDS = 0.01
_MAX_RUNS_A_TURN = 8
_MAX_ROUNDS = 400


class Heat(NamedTuple):
    seconds: Array
    """Of one run, by round and call site."""
    calls: Array
    """In one run, by call site."""
    sizes: list[tuple[int, ...]]
    """Of each site's last call."""


def heat(
    vm: VirtualMachine,
    exe: Executable,
    functions: Sequence[str],
    inputs: Positional,
    rounds: int,
    seconds: float,
) -> Heat:
    """Takes at least that many rounds and seconds. The functions share no call site."""
    sites = read_sites(exe._module)
    entries = [vm[name]._entry for name in functions]
    for entry in entries:
        entry.call(inputs, {})
    start = time.perf_counter()
    entries[0].call(inputs, {})
    runs = min(math.ceil(_TURN_SECONDS / (time.perf_counter() - start)), _MAX_RUNS_A_TURN)
    rows: list[Array] = []
    calls, rng = np.zeros(len(sites), np.int64), np.random.default_rng(0)
    sizes: list[tuple[int, ...]] = [()] * len(sites)
    while len(rows) < rounds or (time.perf_counter() < start + seconds and len(rows) < _MAX_ROUNDS):
        tallies = []
        for number in rng.permutation(len(entries)):
            if runs > 1:  # waking the threads would be much of a short run
                entries[number].call(inputs, {})
            for _ in range(runs):
                tallies.append(Tally(sites))
                tallies[-1].record(partial(entries[number].record, inputs, {}))
        rows.append(np.zeros(len(sites)))
        for tally in tallies:
            for site, totals in tally.settle().totals.items():
                if site >= 0:
                    rows[-1][site] += totals.seconds / runs
                    calls[site], sizes[site] = totals.calls, totals.sizes
    return Heat(np.array(rows), calls, sizes)
