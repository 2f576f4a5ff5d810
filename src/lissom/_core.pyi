"""The native core. Private: `lissom.runtime` is its only user."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from typing_extensions import Buffer

MAGIC: bytes
FORMAT_VERSION: int
KERNEL_ABI_VERSION: int
ALIGNMENT: int
HUGE_PAGE: int
SECTIONS: tuple[str, ...]
DTYPES: tuple[str, ...]  # by dtype code
INSTRUCTIONS: tuple[tuple[str, tuple[tuple[str, bool], ...]], ...]  # mnemonic, (kind, is a list)s
HOST_ARCHITECTURE: str

_Names: TypeAlias = tuple[str, ...]
_Parameters: TypeAlias = tuple[tuple[str, int, tuple[int | str | None, ...]], ...]
_Timing: TypeAlias = tuple[tuple[float, ...], int]  # seconds a call by repeat, final `number`

class _Clock(Protocol):
    def now(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...

def crc32c(data: Buffer, portable: bool = False) -> int: ...
def host_has_feature(name: str, /) -> bool: ...
def usable_cpus() -> int: ...
def cgroup_cpu_quota(root: str, /) -> int | None: ...

# Each gives a DLPack exporter over the same memory, or None if the dtype is another.
def bfloat16_as_uint16(source: object, /) -> Any: ...
def uint16_as_bfloat16(source: object, /) -> Any: ...

class Image:
    """Zeroed memory. `Module.from_image` makes it read-only: release every view first."""

    @staticmethod
    def of_size(size: int, /) -> Image: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Module:
    """A verified executable. As a buffer, the bytes of its file."""

    @staticmethod
    def from_file(path: bytes, /) -> Module: ...
    @staticmethod
    def from_image(image: Image, /) -> Module: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def target(self) -> str: ...
    def architecture(self) -> str: ...
    def features(self) -> _Names: ...
    def code(self) -> bytes: ...
    def disassemble(self) -> str: ...
    def instruction_count(self, function: int, /) -> int: ...
    def functions(self) -> tuple[tuple[str, bool, _Parameters, _Parameters], ...]:
        """(name, is public, params, results)"""

    def constants(self) -> tuple[tuple[str, int, tuple[int, ...], int], ...]:
        """(name, dtype code, shape, bytes)"""

    def kernels(self) -> tuple[tuple[str, int, int, int, int, _Names], ...]:
        """The fields of `Kernel`."""

    def sites(self) -> tuple[tuple[int, _Names, str], ...]:
        """(kernel, nodes, details as JSON)"""

    def kernel_calls(self, function: int, /) -> tuple[tuple[int, int, _Names, _Names, _Names], ...]:
        """(instruction, site, inputs, outputs, sizes)"""

class Result:
    @property
    def dtype(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Machine:
    def __init__(self, module: Module, pooled: bool, threads: int | None) -> None: ...
    def threads(self) -> int: ...
    def memory_stats(self) -> dict[str, int]: ...
    def trim(self) -> None: ...

class TimingOptions:
    def __init__(
        self,
        number: int,
        repeat: int,
        min_repeat_ms: float,
        cooldown_interval_ms: float,
        repeats_to_cooldown: int,
        cache_flush_bytes: int,
    ) -> None: ...

class Entry:
    """One function of one machine. `convert` takes each value that is not ready for use."""

    def __init__(
        self,
        machine: Machine,
        function: int,
        convert: Callable[[object, str, int], np.ndarray[Any, Any]],
        /,
    ) -> None: ...
    def call(
        self, args: tuple[object, ...], kwargs: dict[str, object], /
    ) -> Result | tuple[Result, ...]: ...
    def time(
        self,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        options: TimingOptions,
        prepare: Callable[[], object] | None,
    ) -> _Timing: ...

def time_callable(
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    options: TimingOptions,
    prepare: Callable[[], object] | None,
    clock: _Clock | None,
) -> _Timing: ...
