"""The native kernels of an executable, without its bytecode and weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from lissom import _core
from lissom.errors import InputError
from lissom.runtime.paths import PathLike, write_atomically


@dataclass(frozen=True, repr=False)
class LibraryKernel:
    """One kernel of a `Library`. `lissom.time_evaluator` can time it.

    Attributes:
        name: Its name in the bytecode.
        inputs: How many tensors it reads.
        outputs: How many tensors it writes.
        sizes: How many integer arguments it takes.
        machine_code: Its code, up to the next kernel's. That is source text if the device's driver
            compiles kernels itself.
    """

    name: str
    inputs: int
    outputs: int
    sizes: int
    machine_code: bytes
    _executable: _core.Module | None = field(compare=False)

    def __repr__(self) -> str:
        return f"<lissom kernel {self.name!r}>"


class _NoSuchKernelError(InputError, KeyError):
    """Also a KeyError, as `Mapping` needs for `in` and `get`."""

    __str__ = InputError.__str__  # KeyError's would quote the message


class Library(Mapping[str, LibraryKernel]):
    """Kernels by name, from `Executable.lib` or `lissom.load_module`."""

    def __init__(self, module: _core.Module, executable: _core.Module | None = None) -> None:
        self._module = module
        entries = module.kernels()
        codes = [module.code(device) for device in range(len(module.devices()))]
        ends = {}
        for device, code in enumerate(codes):
            starts = sorted({offset for _, offset, *_, owner in entries if owner == device})
            ends[device] = dict(zip(starts, [*starts[1:], len(code)], strict=False))
        self._kernels = {
            name: LibraryKernel(
                name, inputs, outputs, sizes, codes[device][start : ends[device][start]], executable
            )
            for name, start, inputs, outputs, sizes, device in entries
        }

    def export_library(self, path: PathLike) -> None:
        """Writes a file for `lissom.load_module`, atomically. It is not an ELF shared object."""
        write_atomically(path, memoryview(self._module))

    def __getitem__(self, name: str) -> LibraryKernel:
        if not isinstance(name, str) or name not in self._kernels:
            raise _NoSuchKernelError(f"the library has no kernel {name!r:.60}")
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<lissom.Library for {self._module.target()}: {len(self)} kernels>"
