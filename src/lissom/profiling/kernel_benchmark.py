"""Checks and times candidates for one kernel against its default, on the tensors of a real run.

A candidate arrives as a small executable, with the functions `check` and `time`. Both take a vector
of integers, which `Control` describes, then a vector of poison bytes, and then a ring buffer for
each of the kernel's inputs: a matrix of bytes whose rows are copies of that input.

- `check` gives a copy of the poison, into whose middle the kernel has written its result.
- `time` launches the kernel repeatedly, and steps through the rings so that weights stay cold.
"""

import enum
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lissom import _core
from lissom.errors import ExecutionError, LoadError, TimeLimitError
from lissom.measure.comparison import relative_error
from lissom.measure.sampler import take_turns
from lissom.measure.tolerances import between_schedules
from lissom.profiling.intermediates import as_array
from lissom.runtime.container import image_of
from lissom.runtime.executable import Executable
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.runtime.timing import timing_options
from lissom.runtime.vm import VirtualMachine

GUARD_BYTES = 4096
BUILD_SECONDS = 20
"""The time allowed to an accelerator's driver, which may build a kernel at its first launch."""
_POISON = 0xFF
"""A NaN in each floating-point type."""
_MAX_RING_BYTES = 128 << 20
"""More than the caches hold."""
_SAMPLE_SECONDS = 0.001
_MIN_PAIRS, _MAX_PAIRS = 3, 16
_MAX_LOADS = 3
_MAX_SECONDS = 0.3
_NOISE = 0.7
"""The most that noise is assumed to move the logarithm of one pair's ratio."""
_ONCE = timing_options(number=1, repeat=1, min_repeat_ms=0)


class Control(enum.IntEnum):
    FIRST = 0
    """The number of the first launch."""
    LAUNCHES = 1
    REUSE = 2
    """Launches before the next row of a ring."""
    RESULT_BYTES = 3
    SIZES = 4
    """The kernel's sizes start here."""


class Status(enum.StrEnum):
    OK = "ok"
    UNBUILT = "unbuilt"
    WRONG = "wrong"
    TIMEOUT = "timeout"
    CRASH = "crash"


@dataclass(frozen=True)
class KernelUse:
    """How a model calls a kernel at one call site."""

    site: int
    calls: int
    """The site's calls in one run. In a loop, its weights stay in the cache between calls."""
    constants: Sequence[bool]
    """Which inputs are weights."""
    weight_bytes: int
    """The whole model's weights, which pass through the caches between two runs of the site."""


def time_limit(default_seconds: float) -> float:
    return 0.5 + 20 * default_seconds


class KernelBenchmark:
    """The captured arguments of one call, and the default kernel's result and `seconds` on them."""

    def __init__(
        self, vm: VirtualMachine, function: str, inputs: Positional, use: KernelUse, default: Array
    ) -> None:
        tensors, result, sizes = _capture(vm, function, inputs, use)
        own = sum(
            x.nbytes for x, is_weight in zip(tensors, use.constants, strict=True) if is_weight
        )
        copies = max(min(use.weight_bytes, _MAX_RING_BYTES) // own, 1) if own else 1
        self._devices = vm.devices
        if is_on_accelerator := not self._devices[-1].is_host:
            copies = 1  # each timing uploads the rings
        self._grace = BUILD_SECONDS * is_on_accelerator
        rings = map(_ring, tensors, [copies if is_weight else 1 for is_weight in use.constants])
        self._control = np.array([0, 0, use.calls, result.nbytes, *sizes], np.int64)
        poison = np.full(result.nbytes + 2 * GUARD_BYTES, _POISON, np.uint8)
        self._arguments = (self._control, poison, *rings)
        self._dtype, self._threads = result.dtype, vm.threads
        self._default = self._load(default, None)
        self._expected = self._default["check"](*self._arguments).numpy()
        self.seconds = min(self._time(self._default, 1) for _ in range(3))

    def compare(self, image: Array, to_beat: float) -> tuple[str, float | None, str]:
        """Gives a candidate's `Status`, its time over the default's, and what went wrong.

        The nearer that ratio is to `to_beat`, the longer it is measured.
        """
        try:
            vm = self._load(image, limit := time_limit(self.seconds) + self._grace)
            if problem := self._find_mismatch(vm["check"](*self._arguments).numpy()):
                return Status.WRONG, None, problem
            ratios = [self._ratio(vm, to_beat)]
            # The placement of a VM's memory can matter more than the schedule, so a winner is
            # loaded and timed again.
            while len(ratios) < _MAX_LOADS and statistics.median_high(ratios) < to_beat:
                ratios.append(self._ratio(self._load(image, limit), to_beat))
            return Status.OK, statistics.median_high(ratios), ""
        except LoadError as error:
            return Status.UNBUILT, None, str(error)
        except TimeLimitError as error:
            return Status.TIMEOUT, None, str(error)
        except ExecutionError as error:
            return Status.WRONG, None, str(error)

    def _load(self, contents: Array, timeout: float | None) -> VirtualMachine:
        exe = Executable(_core.Module.from_image(image_of(contents.data)))
        exe._caches_builds = False
        return VirtualMachine(exe, self._devices, threads=self._threads, timeout=timeout)

    def _find_mismatch(self, guarded: Array) -> str | None:
        if (guarded[:GUARD_BYTES] != _POISON).any() or (guarded[-GUARD_BYTES:] != _POISON).any():
            return "it wrote outside its result"
        if np.array_equal(guarded, self._expected):
            return None
        if not (tolerance := between_schedules(self._dtype)):
            return "its result differs"
        ours, theirs = (
            [x[GUARD_BYTES:-GUARD_BYTES].view(self._dtype)] for x in (guarded, self._expected)
        )
        error = relative_error(ours, theirs)
        return None if error <= tolerance else f"its error is {error:.1e}"

    def _ratio(self, vm: VirtualMachine, to_beat: float) -> float:
        """The candidate's time over the default's. It stops early for a clear loser."""
        launches = math.ceil(_SAMPLE_SECONDS / max(self.seconds, 1e-7))
        deadline, ratios = time.monotonic() + _MAX_SECONDS, list[float]()
        if (first := self._time(vm, 1)) > _MAX_SECONDS / 8 + 3 * self.seconds:
            return first / self.seconds
        self._time(self._default, launches)
        pair = [partial(self._time, each, launches) for each in (self._default, vm)]
        for theirs, ours in take_turns(
            pair, _MIN_PAIRS, seconds=deadline - time.monotonic(), max_rounds=_MAX_PAIRS
        ):
            ratios.append(ours / theirs)
            margin = math.log(statistics.median_low(ratios) / to_beat)
            if len(ratios) > 1 and margin > _NOISE / len(ratios):
                break
        return statistics.median(ratios)

    def _time(self, vm: VirtualMachine, launches: int) -> float:
        # The warm-up brings in the result and the workspaces, which a model's arena would hold.
        self._control[Control.LAUNCHES] = 1

        def prepare() -> None:
            self._control[Control.FIRST] += 1
            self._control[Control.LAUNCHES] = launches

        (seconds,), _ = vm["time"]._time(self._arguments, {}, _ONCE, prepare)
        self._control[Control.FIRST] += launches
        return max(seconds, 1e-9) / launches


def _capture(
    vm: VirtualMachine, function: str, inputs: Positional, use: KernelUse
) -> tuple[list[Array], Array, tuple[int, ...]]:
    """The inputs, result and sizes of the site's middle call."""
    captured, calls = [], 0

    def hook(launch: _core.Launch) -> None:
        nonlocal calls
        if launch.site == use.site:
            if calls in (0, use.calls // 2):
                tensors = [as_array(launch.input(n)) for n in range(len(use.constants))]
                captured.append((tensors, as_array(launch.output(0)), launch.sizes))
            calls += 1

    vm[function]._entry.observe(inputs, {}, hook)
    if not captured:
        raise ExecutionError("the model does not run the same kernels each time")
    return captured[-1]


def _ring(tensor: Array, copies: int) -> Array:
    row = (tensor.nbytes // _core.ALIGNMENT + 1) * _core.ALIGNMENT
    memory = memoryview(_core.Image.of_size(copies * row))
    ring = np.frombuffer(memory, np.uint8).reshape(copies, row)
    ring[:, : tensor.nbytes] = tensor.reshape(-1).view(np.uint8)
    return ring
