"""Checks and times versions of one kernel against its default, on the tensors of a real run.

A version arrives as a small executable, with the functions `check` and `time`. Both take a vector
of integers, which `Control` describes, then a vector of poison, and then a ring for each of the
kernel's inputs: a matrix of bytes whose rows are copies of that input.

- `check` gives a copy of the poison, into whose middle the kernel has written its result.
- `time` launches the kernel again and again, and moves on through the rings as it does.
"""

import enum
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom import _core
from lissom.errors import ExecutionError, LoadError, TimeLimitError
from lissom.measure.comparison import relative_error
from lissom.profiling.intermediates import as_array
from lissom.runtime.executable import Executable
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.runtime.timing import timing_options
from lissom.runtime.vm import VirtualMachine

GUARD_BYTES = 4096
BUILD_SECONDS = 20
"""For a driver, which may build a kernel as late as its first launch."""
_POISON = 0xFF
"""A NaN in each floating-point type."""
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2, "bfloat16": 2e-2}
_MAX_RING_BYTES = 128 << 20
"""More than the caches hold."""
_SAMPLE_SECONDS = 0.001
_MAX_PAIRS = 16
_COPIES = 3
_MAX_SECONDS = 0.3
_NOISE = 0.7
"""Of the logarithm of one pair's ratio, at its worst."""
_ONCE = timing_options(number=1, repeat=1, min_repeat_ms=0)


class Control(enum.IntEnum):
    FIRST = 0
    """The number of the first launch."""
    LAUNCHES = 1
    REUSE = 2
    """Launches before the next row of a ring."""
    RESULT_BYTES = 3
    SIZES = 4
    """And all that follow."""


class Status(enum.StrEnum):
    OK = "ok"
    UNBUILT = "unbuilt"
    WRONG = "wrong"
    TIMEOUT = "timeout"
    CRASH = "crash"


@dataclass(frozen=True)
class KernelUse:
    site: int
    calls: int
    """In a run. A loop keeps its weights in the cache."""
    constants: Sequence[bool]
    """Which inputs are weights."""
    weight_bytes: int
    """Of the whole model. That many pass through the caches between two runs of the site."""


def time_limit(default_seconds: float) -> float:
    return 0.5 + 20 * default_seconds


class Stand:
    def __init__(
        self, vm: VirtualMachine, function: str, inputs: Positional, use: KernelUse, default: Array
    ) -> None:
        tensors, result, sizes = _capture(vm, function, inputs, use)
        own = sum(
            x.nbytes for x, is_weight in zip(tensors, use.constants, strict=True) if is_weight
        )
        copies = max(min(use.weight_bytes, _MAX_RING_BYTES) // own, 1) if own else 1
        self._devices = vm.devices
        if is_on_gpu := len(self._devices) > 1:
            copies = 1  # each timing uploads the rings
        self._grace = BUILD_SECONDS * is_on_gpu
        rings = map(_ring, tensors, [copies if is_weight else 1 for is_weight in use.constants])
        self._control = np.array([0, 0, use.calls, result.nbytes, *sizes], np.int64)
        poison = np.full(result.nbytes + 2 * GUARD_BYTES, _POISON, np.uint8)
        self._arguments = (self._control, poison, *rings)
        self._dtype, self._threads = result.dtype, vm.threads
        self._default = self._load(default, None)
        self._expected = self._default["check"](*self._arguments).numpy()
        self.seconds = min(self._time(self._default, 1) for _ in range(3))

    def duel(self, image: Array, to_beat: float) -> tuple[str, float | None, str]:
        """A `Status`, the time over the default's, and what went wrong.

        The nearer the ratio is to `to_beat`, the longer it is measured.
        """
        try:
            vm = self._load(image, limit := time_limit(self.seconds) + self._grace)
            if problem := self._problem(vm["check"](*self._arguments).numpy()):
                return Status.WRONG, None, problem
            ratios = [self._ratio(vm, to_beat)]
            # Where a VM's memory happens to lie can be worth more than its schedule.
            while len(ratios) < _COPIES and statistics.median_high(ratios) < to_beat:
                ratios.append(self._ratio(self._load(image, limit), to_beat))
            return Status.OK, statistics.median_high(ratios), ""
        except LoadError as error:
            return Status.UNBUILT, None, str(error)
        except TimeLimitError as error:
            return Status.TIMEOUT, None, str(error)
        except ExecutionError as error:
            return Status.WRONG, None, str(error)

    def _load(self, contents: Array, timeout: float | None) -> VirtualMachine:
        image = _core.Image.of_size(contents.nbytes)
        with memoryview(image) as view:
            view[:] = contents.data
        exe = Executable(_core.Module.from_image(image))
        exe._caches_builds = False
        return VirtualMachine(exe, self._devices, threads=self._threads, timeout=timeout)

    def _problem(self, guarded: Array) -> str | None:
        if (guarded[:GUARD_BYTES] != _POISON).any() or (guarded[-GUARD_BYTES:] != _POISON).any():
            return "it wrote outside its result"
        if np.array_equal(guarded, self._expected):
            return None
        if self._dtype.name not in TOLERANCES:
            return "its result differs"
        ours, theirs = (
            [x[GUARD_BYTES:-GUARD_BYTES].view(self._dtype)] for x in (guarded, self._expected)
        )
        error = relative_error(ours, theirs)
        return None if error <= TOLERANCES[self._dtype.name] else f"its error is {error:.1e}"

    def _ratio(self, vm: VirtualMachine, to_beat: float) -> float:
        launches = math.ceil(_SAMPLE_SECONDS / max(self.seconds, 1e-7))
        deadline, ratios = time.monotonic() + _MAX_SECONDS, list[float]()
        if (first := self._time(vm, 1)) > _MAX_SECONDS / 8 + 3 * self.seconds:
            return first / self.seconds
        self._time(self._default, launches)
        while len(ratios) < _MAX_PAIRS and (len(ratios) < 3 or time.monotonic() < deadline):
            order = [vm, self._default][:: 1 if len(ratios) % 2 else -1]
            seconds = {each: self._time(each, launches) for each in order}
            ratios.append(seconds[vm] / seconds[self._default])
            if len(ratios) > 1 and math.log(statistics.median_low(ratios) / to_beat) > _NOISE / len(
                ratios
            ):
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
    caught, calls = [], 0

    def hook(launch: _core.Launch) -> None:
        nonlocal calls
        if launch.site == use.site:
            if calls in (0, use.calls // 2):
                tensors = [as_array(launch.input(n)) for n in range(len(use.constants))]
                caught.append((tensors, as_array(launch.output(0)), launch.sizes))
            calls += 1

    vm[function]._entry.observe(inputs, {}, hook)
    if not caught:
        raise ExecutionError("the model does not run the same kernels each time")
    return caught[-1]


def _ring(tensor: Array, copies: int) -> Array:
    row = (tensor.nbytes // _core.ALIGNMENT + 1) * _core.ALIGNMENT
    memory = memoryview(_core.Image.of_size(copies * row))
    ring = np.frombuffer(memory, np.uint8).reshape(copies, row)
    ring[:, : tensor.nbytes] = tensor.reshape(-1).view(np.uint8)
    return ring
