"""One function of a VM, with the inputs that are stored for it."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NoReturn, TypeAlias

from lissom import _core
from lissom.errors import Error, InputError
from lissom.runtime.device import Device, require_available

Positional: TypeAlias = tuple[object, ...]
Named: TypeAlias = dict[str, object]


def virtual_device(bound: Sequence[Device], device: Device | None) -> int:
    """The virtual device that `device` is bound to. None means the last: any accelerator."""
    if device is None:
        return len(bound) - 1
    if require_available(device) not in bound:
        raise Error(f"the VM runs on {' and '.join(map(str, bound))}, not on {device}")
    return bound.index(device)


def refuse_pickling() -> NoReturn:
    """A copy of a VM would lose its stored inputs, or repeat its random numbers."""
    raise Error(
        "a VirtualMachine and its functions cannot be pickled or copied: send the Executable, or "
        "the path of its file, and make a VirtualMachine in each worker"
    )


class VMFunction:
    """What `vm[name]` gives. Calling it is `vm.invoke(name, ...)`.

    Stored inputs need no lock: each change is one assignment, and each call takes its own copy of
    the dict.
    """

    __slots__ = ("_devices", "_entry", "_params", "_stored", "name")

    def __init__(
        self, name: str, params: Sequence[str], entry: _core.Entry, devices: Sequence[Device]
    ) -> None:
        self.name = name
        self._params = params
        self._entry = entry
        self._devices = devices
        self._stored: Named = {}

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._call(args, kwargs)

    def __repr__(self) -> str:
        return f"<lissom function {self.name!r}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling()

    def _call(self, args: Positional, kwargs: Named) -> Any:
        return self._entry.call(args, self._named(args, kwargs))

    def _named(self, args: Positional, kwargs: Named) -> Named:
        return kwargs if args or kwargs else self._stored.copy()

    def _inputs(self, args: Positional, kwargs: Named) -> tuple[Positional, Named]:
        """The inputs for a benchmark. An unknown name is refused: it may be a mistyped option."""
        for name in kwargs:
            if name not in self._params:
                takes = ", ".join(map(repr, self._params)) or "no inputs"
                raise InputError(
                    f"{name!r} is no option, and no input: {self.name!r} takes {takes}"
                )
        return args, self._named(args, kwargs)

    def _time(
        self,
        args: Positional,
        kwargs: Named,
        options: _core.TimingOptions,
        prepare: Callable[[], object] | None,
        clock: Device | None = None,
    ) -> tuple[tuple[float, ...], int]:
        named, number = self._named(args, kwargs), virtual_device(self._devices, clock)
        return self._entry.time(args, named, options, prepare, number)

    def _store(self, args: Positional, kwargs: Named) -> Named:
        inputs = dict(zip(self._params, self._entry.snapshot(args, kwargs), strict=True))
        self._stored = inputs.copy()
        return inputs

    def _store_one(self, key: object, value: object) -> None:
        if isinstance(key, str) and key in self._params:
            index = self._params.index(key)
        elif isinstance(key, Integral) and 0 <= int(key) < len(self._params):
            index = int(key)
        else:
            takes = ", ".join(map(repr, self._params)) or "no inputs"
            raise InputError(f"{self.name!r} has no input {key!r:.60}: it takes {takes}")
        copy = self._entry.snapshot_one(index, value)
        self._stored[self._params[index]] = copy
