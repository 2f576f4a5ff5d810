"""The virtual machine: runs the functions of an executable."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from lissom import _core
from lissom.errors import Error, InputError
from lissom.runtime.device import CPU, Device, require_available
from lissom.runtime.executable import Executable
from lissom.runtime.inputs import convert_input
from lissom.runtime.tensor import Tensor

_MAX_THREADS = 1 << 16


class VMFunction:
    """One function of a VM, as `vm[name]` gives it. Calling it is `vm.invoke(name, ...)`."""

    __slots__ = ("_entry", "name")

    def __init__(self, name: str, entry: _core.Entry) -> None:
        self.name = name
        self._entry = entry

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return _tensors(self._entry.call(args, kwargs))

    def __repr__(self) -> str:
        return f"<lissom function {self.name!r}>"


class VirtualMachine:
    """Runs an executable. Safe to call from many threads at once, and usable after any error.

    Args:
        exe: What `lissom.compile` or `lissom.load` gave.
        device: A device or a list of them.
        memory_cfg: "pooled" (the default) keeps memory between calls, and "naive" does not. A dict
            chooses by device.
        threads: The most threads that one call uses, never more than there are CPUs. By default,
            as many as the process's affinity and cgroup quota allow.

    Raises:
        LoadError: This machine's CPU cannot run the executable's kernels.
    """

    def __init__(
        self,
        exe: Executable,
        device: Device | Sequence[Device] = CPU,
        memory_cfg: str | Mapping[Device, str] | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        if not isinstance(exe, Executable):
            raise Error(
                "a VirtualMachine takes an Executable, from lissom.compile or lissom.load, "
                f"not {type(exe).__name__}"
            )
        for each in device if isinstance(device, list | tuple) else [device]:
            require_available(each)
        self._machine = _core.Machine(exe._module, _is_pooled(memory_cfg), _thread_limit(threads))
        self._entries = {
            name: _core.Entry(self._machine, index, convert_input)
            for name, index in exe._public_functions.items()
        }

    @property
    def threads(self) -> int:
        """The most threads that one call uses."""
        return self._machine.threads()

    def run(self, /, *args: object, **kwargs: object) -> Any:
        """Calls `main`. See `invoke`."""
        return _tensors(self._entry("main").call(args, kwargs))

    def invoke(self, func_name: str, /, *args: object, **kwargs: object) -> Any:
        """Calls a function, and gives its result as a `Tensor`, or several as a tuple of them.

        Positional values fill, in order, the parameters that were not named. A single dict also
        names inputs. Names that the function lacks are ignored once it has all it needs.

        Raises:
            InputError: An input is missing, or has the wrong rank, dtype or size.
            ExecutionError: The run failed, for example on an index out of range.
        """
        return _tensors(self._entry(func_name).call(args, kwargs))

    def __getitem__(self, func_name: str) -> VMFunction:
        return VMFunction(func_name, self._entry(func_name))

    def memory_stats(self) -> dict[str, int]:
        """The allocator's counters. Weights and the threads' scratch blocks are not among them.

        `in_use_bytes` is held by running calls and live results, `peak_bytes` is the most that
        ever was, and `reserved_bytes` adds what is kept for reuse. Of all `allocations`,
        `device_allocations` could not be served from that reserve.
        """
        return self._machine.memory_stats()

    def trim(self) -> None:
        """Gives the memory that is kept for reuse back to the system."""
        self._machine.trim()

    def _entry(self, func_name: str) -> _core.Entry:
        try:
            return self._entries[func_name]
        except (KeyError, TypeError):
            known = ", ".join(map(repr, self._entries)) or "none"
            raise InputError(
                f"the executable has no function {func_name!r:.60}; it has {known}"
            ) from None


def _tensors(results: _core.Result | tuple[_core.Result, ...]) -> Tensor | tuple[Tensor, ...]:
    return tuple(map(Tensor, results)) if isinstance(results, tuple) else Tensor(results)


def _is_pooled(memory_cfg: str | Mapping[Device, str] | None) -> bool:
    if isinstance(memory_cfg, Mapping):
        for device in memory_cfg:
            require_available(device)
        memory_cfg = memory_cfg.get(CPU)
    if memory_cfg not in (None, "pooled", "naive"):
        raise Error(f"memory_cfg must be 'pooled' or 'naive', not {memory_cfg!r}")
    return memory_cfg != "naive"


def _thread_limit(threads: object) -> int | None:
    if threads is None:
        return None
    if not isinstance(threads, Integral) or int(threads) < 1:
        raise Error(f"threads must be a positive integer, not {threads!r}")
    return min(int(threads), _MAX_THREADS)
