"""The ways in which a runner may call the function `main` of a VM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from lissom import _core
from lissom.runtime.vm import VirtualMachine

Invoke: TypeAlias = Callable[[VirtualMachine, dict[str, object]], Any]


def invoke_main(
    machine: VirtualMachine, feed: dict[str, object], stop: _core.StopFlag | None = None
) -> Any:
    """Setting `stop` cancels this call, where `VirtualMachine.cancel` would end them all."""
    entry = machine._functions["main"]._entry
    return entry.call((), feed) if stop is None else entry.call_until((), feed, stop)


def record_main(
    machine: VirtualMachine,
    feed: dict[str, object],
    stop: _core.StopFlag | None,
    sink: Callable[[bytes, int], None],
) -> Any:
    """Also gives `sink` the times of the kernels."""
    return machine._functions["main"]._entry.record((), feed, sink, stop)[0]
