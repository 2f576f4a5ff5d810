"""Timing any callable, function or kernel with the native timing loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lissom import _core
from lissom.errors import Error
from lissom.runtime.device import CPU, Device, require_available
from lissom.runtime.executable import Executable
from lissom.runtime.function import Named, Positional, VMFunction
from lissom.runtime.library import LibraryKernel
from lissom.runtime.timing import BenchmarkResult, timing_options
from lissom.runtime.vm import VirtualMachine


class RemoteCallable(ABC):
    """A function on another machine, where the timing loop must run too."""

    @abstractmethod
    def _evaluator(
        self, device: Device | None, settings: Mapping[str, object]
    ) -> Callable[..., BenchmarkResult]: ...


def time_evaluator(
    func: Callable[..., object] | LibraryKernel,
    device: Device | None = None,
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float = 0,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    cache_flush_bytes: int = 0,
    f_preproc: Callable[..., object] | None = None,
) -> Callable[..., BenchmarkResult]:
    """Makes a callable that takes `func`'s arguments and times `func` on them.

    One warm-up call is discarded, then each of `repeat` results is the average of `number` calls.
    A VM function (`vm[name]`) has its inputs converted once, and runs with no Python in the loop.
    A remote VM's function is timed on the remote machine.
    A kernel (`exe.lib[name]`) takes the inputs of `main`, and is timed on the tensors that it gets
    when `main` first reaches it.

    Args:
        func: A Python callable, a VM function or a kernel.
        device: The device whose timer is read. By default, the one that `func` runs on. Python
            callables are timed by the host, since a call returns when its device has finished.
        number: The calls in each repeat.
        repeat: How many results to take.
        min_repeat_ms: A shorter repeat is run again with more calls, and later repeats keep that
            number.
        cooldown_interval_ms: A pause after every `repeats_to_cooldown` repeats.
        repeats_to_cooldown: The repeats between two pauses.
        cache_flush_bytes: How much memory to write before each repeat, to empty the caches.
        f_preproc: Called with the positional arguments before each repeat, and not timed.

    Returns:
        A callable that gives a `BenchmarkResult`.
    """
    if not callable(func) and not isinstance(func, LibraryKernel):
        raise Error(f"time_evaluator takes a callable, not {type(func).__name__}")
    if f_preproc is not None and not callable(f_preproc):
        raise Error(f"f_preproc must be callable, not {type(f_preproc).__name__}")
    settings: dict[str, Any] = {
        "number": number,
        "repeat": repeat,
        "min_repeat_ms": min_repeat_ms,
        "cooldown_interval_ms": cooldown_interval_ms,
        "repeats_to_cooldown": repeats_to_cooldown,
        "cache_flush_bytes": cache_flush_bytes,
    }
    options = timing_options(**settings)
    if isinstance(func, RemoteCallable):
        if f_preproc is not None:
            raise Error("f_preproc cannot run on another machine")
        return func._evaluator(device, settings)
    if device is not None:
        require_available(device)

    def evaluate(*args: object, **kwargs: object) -> BenchmarkResult:
        prepare = None if f_preproc is None else partial(f_preproc, *args)
        if isinstance(func, LibraryKernel):
            return _time_kernel(func, device, args, kwargs, options, prepare)
        if isinstance(func, VMFunction):
            return BenchmarkResult(*func._time(args, kwargs, options, prepare, device))
        return BenchmarkResult(*_core.time_callable(func, args, kwargs, options, prepare, None))

    return evaluate


def _time_kernel(
    kernel: LibraryKernel,
    device: Device | None,
    args: Positional,
    kwargs: Named,
    options: _core.TimingOptions,
    prepare: Callable[[], object] | None,
) -> BenchmarkResult:
    """Runs `main` to get the kernel's arguments: only the bytecode knows which are safe for it."""
    module = kernel._executable
    if module is None:
        raise Error(
            f"{kernel!r} has no bytecode to give it tensors: take it from an Executable's lib"
        )
    names = [name for name, *_ in module.kernels()]
    sites = {n for n, (index, _, _) in enumerate(module.sites()) if names[index] == kernel.name}
    results: list[BenchmarkResult] = []

    def time_first(launch: _core.Launch) -> None:
        if launch.site in sites and not results:
            results.append(BenchmarkResult(*launch.time(options, prepare)))

    vm = VirtualMachine(Executable(module), None if device == CPU else device)
    vm["main"]._entry.observe(args, kwargs, time_first)
    if not results:
        raise Error(f"'main' does not reach {kernel!r} with these inputs")
    return results[0]
