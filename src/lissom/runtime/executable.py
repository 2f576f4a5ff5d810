"""A compiled model, and what can be read from it without running it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING

from lissom import _core
from lissom.errors import Error, InputError, LoadError
from lissom.forks import cached_property
from lissom.runtime import parts, pickling
from lissom.runtime.device import CPU, HOST
from lissom.runtime.library import Library
from lissom.runtime.paths import PathLike, read_mapped, write_atomically

if TYPE_CHECKING:
    from lissom.runtime.text.glue import Glue


class Executable:
    """Bytecode, native kernels and weights, from `lissom.compile` or `lissom.load`.

    It is immutable, except that constants can move to and from a separate file. That does not
    affect existing VMs. It can be pickled, with the late-bound constants that it has loaded.
    """

    def __init__(self, module: _core.Module, classes: tuple[type, ...] = ()) -> None:
        self._module = module
        self._classes = classes
        self._weight_files: object = None
        """While these live, later executables can share their constants."""
        self._caches_builds = True
        """Whether a driver should cache the binaries that it compiles from the kernels."""
        self._functions = module.functions()
        self._public_functions = {
            name: index for index, (name, public, _, _) in enumerate(self._functions) if public
        }

    @property
    def target(self) -> str:
        """The name of the target whose kernels this machine would run: the GPU's, if any."""
        return self._module.target()

    @property
    def targets(self) -> list[str]:
        """The names of all targets that it was compiled for."""
        return [*(name for name, _, _ in self._module.devices()[1:]), *self._module.targets()]

    @property
    def globals(self) -> list[str]:
        """The names of the functions that can be invoked."""
        return list(self._public_functions)

    @property
    def primitive_ops(self) -> list[str]:
        """The names of the kernels."""
        return [name for name, *_ in self._module.kernels()]

    def get_function_params(self, name: str) -> list[str]:
        """The names of a function's inputs, in order.

        Raises:
            InputError: There is no function of that name.
        """
        _, _, params, _ = self._functions[self._function_index(name)]
        return [param for param, _ in params]

    @property
    def bytecode(self) -> str:
        """The data types, and the disassembly of every function."""
        return self._module.disassemble()

    @property
    def stats(self) -> str:
        """A summary: the targets, and the counts and sizes of functions, kernels and constants."""
        module = self._module
        sizes = [size for *_, size, _ in module.constants()]
        late = [size for *_, size, is_late in module.constants() if is_late]
        instructions = sum(map(module.instruction_count, range(len(self._functions))))
        devices = module.devices()
        host, architecture, features = devices[HOST]
        code_bytes = sum(len(module.code(device)) for device in range(len(devices)))
        beside = f"{self.target}, beside " * (host != self.target)
        rows = {
            "target": f"{beside}{host} ({architecture})",
            "features": " ".join(features) or "none",
            "functions": f"{len(self._functions)} ({instructions:,} instructions)",
            "kernels": f"{len(module.kernels())} ({_size_text(code_bytes)} of code)",
            "call sites": f"{len(module.sites())}",
            "constants": f"{len(sizes)} ({_size_text(sum(sizes))})",
            "file size": _size_text(parts.file_size(module)),
        }
        if others := [name for name in self.targets if name not in (self.target, host)]:
            rows["also for"] = ", ".join(others)
        if late:
            state = "not loaded" if module.late_image() is None else "loaded"
            rows["late-bound"] = f"{len(late)} of the constants ({_size_text(sum(late))}), {state}"
        return _lines(f"{label + ':':<12}{text}" for label, text in rows.items())

    @property
    def constants(self) -> str:
        """A line for each constant: its name in the bytecode, type, size and name in the model."""
        return _lines(
            f"c{index}: {_core.DTYPES[dtype]}{list(shape)}, {_size_text(size)}"
            + (f", {name!r}" if name else "")
            + (", late-bound" if is_late else "")
            for index, (name, dtype, shape, size, is_late) in enumerate(self._module.constants())
        )

    @property
    def primitives(self) -> str:
        """A line for each kernel: its argument counts, and its number of call sites."""
        uses = Counter(kernel for kernel, _, _ in self._module.sites())
        return _lines(
            f"{name}: inputs {inputs}, outputs {outputs}, sizes {sizes}, call sites {uses[index]}"
            + f", on device{device}" * (self._accelerator_kind is not None)
            for index, (name, _, inputs, outputs, sizes, device) in enumerate(
                self._module.kernels()
            )
        )

    @property
    def virtual_devices(self) -> str:
        """A line for each device that the bytecode names."""
        (host, _, _), *others = self._module.devices()
        if not others:
            return _lines([f"device0: {CPU}, {host}"])
        kernel_counts = Counter(device for *_, device in self._module.kernels())
        names = [f"{CPU}, {host}", *(f"{kind}, {target}" for target, kind, _ in others)]
        return _lines(
            f"device{n}: {name}, {kernel_counts[n]} kernel{'s' * (kernel_counts[n] != 1)}"
            for n, name in enumerate(names)
        )

    @property
    def graph_json(self) -> str:
        """Each function's signature and kernel calls, with their operands, shapes and nodes."""
        from lissom.runtime.graph_json import graph_json  # slower to import than a model to load

        return graph_json(self._module)

    @cached_property
    def lib(self) -> Library:
        """The kernels, by name."""
        return Library(parts.library_of(self._module), self._module)

    def save(self) -> tuple[bytes, Library]:
        """Splits the executable in two, for `load_exec`.

        Returns:
            The bytecode and weights as bytes, and the kernels.
        """
        module = parts.with_loaded_constants_inside(self._module)
        return parts.code_of(module, self.lib._module), self.lib

    @staticmethod
    def load_exec(code: bytes | bytearray | memoryview, lib: Library) -> Executable:
        """Joins the two parts that `save` gave.

        Raises:
            LoadError: `code` is damaged, or `lib` belongs to another executable.
        """
        if not isinstance(code, bytes | bytearray | memoryview) or not isinstance(lib, Library):
            raise LoadError(
                "load_exec takes bytes and a Library, from Executable.save, "
                f"not {type(code).__name__} and {type(lib).__name__}"
            )
        try:
            return Executable(parts.join(memoryview(bytes(code)), lib._module))
        except LoadError as error:
            raise LoadError(f"cannot load the code: {error}") from None

    def move_late_bound_consts(self, path: PathLike, byte_limit: int) -> None:
        """Moves the constants of at least `byte_limit` bytes to a file, written atomically.

        A new VM then needs `load_late_bound_consts` first. If writing fails, nothing has changed.

        Args:
            path: The file to write.
            byte_limit: Smaller constants stay in the executable.
        """
        if not isinstance(byte_limit, Integral) or byte_limit < 0:
            raise Error(f"byte_limit must be an integer of at least 0, not {byte_limit!r}")
        module, late_file = parts.split_constants(self._module, byte_limit)
        write_atomically(path, memoryview(late_file))
        self._change_module(module)

    def load_late_bound_consts(self, path: PathLike) -> None:
        """Loads the file that `move_late_bound_consts` wrote. Saving includes its constants again.

        Raises:
            LoadError: The file is missing, is damaged, or belongs to another executable.
        """
        self._change_module(read_mapped(path, self._module.with_late_constants))

    def export_c(self, folder: PathLike, name: str = "model") -> None:
        """Writes a CMake project that links the model, and the runtime, into a C program.

        Args:
            folder: Where to write the project. Files that were edited there are never replaced.
            name: The library's name, a C identifier. `<name>_load` gives the executable.

        Raises:
            Error: `name` is not valid, a file is in the way, or the model is too large to link, or
                has strings or maps.
        """
        from lissom.runtime.c_project import write_project

        if self._module.glue():
            raise Error("export_c cannot take a model with strings or maps, which Python handles")
        write_project(folder, name, self._whole_image("export_c"))

    def __reduce__(self) -> tuple[type[Executable], tuple[_core.Module, tuple[type, ...]]]:
        return Executable, (self._module, pickling.importable(self._classes))

    def __copy__(self) -> Executable:
        return Executable(self._module, self._classes)

    def __deepcopy__(self, memo: object) -> Executable:
        return self.__copy__()  # a module never changes, so copies can share it

    def __repr__(self) -> str:
        return f"<lissom.Executable for {self.target}: {', '.join(self.globals)}>"

    @property
    def _image(self) -> memoryview:
        """The bytes of the `.lsm` file."""
        return memoryview(parts.with_loaded_constants_inside(self._module))

    @cached_property
    def _glue(self) -> Glue | None:
        """What Python does for a model with strings or maps."""
        if not (text := self._module.glue()):
            return None
        from lissom.runtime.text.glue import Glue  # slower to import than a model to load

        return Glue(text)

    @property
    def _accelerator_kind(self) -> str | None:
        """The `Device.kind` that it needs beside the CPU, if any."""
        return next((kind for _, kind, _ in self._module.devices()[1:]), None)

    @property
    def _lacks_constants(self) -> bool:
        module = self._module
        return module.late_image() is None and any(late for *_, late in module.constants())

    def _whole_image(self, needed_by: str) -> memoryview:
        if self._lacks_constants:
            raise LoadError(f"{needed_by} needs all constants: call load_late_bound_consts first")
        return self._image

    def _change_module(self, module: _core.Module) -> None:
        self._module = module
        vars(self).pop("lib", None)  # it refers to the old one

    def _function_index(self, name: str) -> int:
        if not isinstance(name, str) or name not in self._public_functions:
            raise no_such_function(name, self._public_functions)
        return self._public_functions[name]


def no_such_function(name: object, known: Iterable[str]) -> InputError:
    choices = ", ".join(map(repr, known)) or "none"
    return InputError(f"the executable has no function {name!r:.60}; it has {choices}")


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _size_text(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
