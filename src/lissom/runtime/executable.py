"""A compiled model, and what can be read from it without running it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from lissom import _core
from lissom.errors import InputError
from lissom.runtime import dtypes
from lissom.runtime.device import CPU

# These and `json` take longer to import than a model takes to load, and only inspection needs them.
if TYPE_CHECKING:
    from lissom.runtime.program import CallSite, Kernel, Parameter


class Executable:
    """Bytecode, native kernels and weights, from `lissom.compile` or `lissom.load`. Immutable.

    Members with a leading underscore serve the rest of the package, and may change.
    """

    def __init__(self, module: _core.Module) -> None:
        self._module = module
        self._functions = module.functions()
        self._public_functions = {
            name: index for index, (name, public, _, _) in enumerate(self._functions) if public
        }

    @property
    def globals(self) -> list[str]:
        """The names of the functions that can be invoked."""
        return list(self._public_functions)

    @property
    def primitive_ops(self) -> list[str]:
        """The names of the kernels."""
        return [kernel.name for kernel in self._kernels]

    def get_function_params(self, name: str) -> list[str]:
        """The names of a function's inputs, in order."""
        return [param.name for param in self._params(name)]

    @property
    def bytecode(self) -> str:
        """The disassembly of every function."""
        return self._module.disassemble()

    @property
    def stats(self) -> str:
        """A summary: the target, and how much there is of everything."""
        module = self._module
        constants = module.constants()
        instructions = sum(map(module.instruction_count, range(len(self._functions))))
        rows = {
            "target": f"{self._target} ({self._architecture})",
            "features": " ".join(self._features) or "none",
            "functions": f"{len(self._functions)} ({instructions:,} instructions)",
            "kernels": f"{len(self._kernels)} ({_size_text(len(self._code))} of code)",
            "call sites": f"{len(module.sites())}",
            "constants": f"{len(constants)} ({_size_text(sum(size for *_, size in constants))})",
            "file size": _size_text(len(self._image)),
        }
        return _lines(f"{label + ':':<12}{text}" for label, text in rows.items())

    @property
    def constants(self) -> str:
        """A line for each constant: its name in the bytecode, type, size and name in the model."""
        return _lines(
            f"c{index}: {_core.DTYPES[dtype]}{list(shape)}, {_size_text(size)}"
            + (f", {name!r}" if name else "")
            for index, (name, dtype, shape, size) in enumerate(self._module.constants())
        )

    @property
    def primitives(self) -> str:
        """A line for each kernel: what it takes, and how often the bytecode names it."""
        uses = Counter(kernel for kernel, _, _ in self._module.sites())
        return _lines(
            f"{kernel.name}: inputs {kernel.inputs}, outputs {kernel.outputs}, "
            f"sizes {kernel.sizes}, call sites {uses[index]}"
            for index, kernel in enumerate(self._kernels)
        )

    @property
    def virtual_devices(self) -> str:
        """A line for each device that the bytecode names."""
        return _lines([f"device0: {CPU}, {self._target}"])

    @property
    def graph_json(self) -> str:
        """Each function's signature and kernel calls, with their operands, shapes and nodes."""
        import json

        functions = [
            {
                "name": name,
                "public": public,
                "params": [_parameter_json(*entry) for entry in params],
                "results": [_parameter_json(*entry) for entry in results],
                "calls": self._calls_json(index),
            }
            for index, (name, public, params, results) in enumerate(self._functions)
        ]
        return json.dumps({"target": self._target, "functions": functions}, indent=2)

    def __repr__(self) -> str:
        return f"<lissom.Executable for {self._target}: {', '.join(self.globals)}>"

    @property
    def _image(self) -> memoryview:
        """The bytes of the `.lsm` file."""
        return memoryview(self._module)

    @property
    def _target(self) -> str:
        return self._module.target()

    @property
    def _architecture(self) -> str:
        return self._module.architecture()

    @property
    def _features(self) -> tuple[str, ...]:
        return self._module.features()

    @cached_property
    def _code(self) -> bytes:
        return self._module.code()

    @cached_property
    def _kernels(self) -> tuple[Kernel, ...]:
        from lissom.runtime.program import Kernel

        return tuple(Kernel(*entry) for entry in self._module.kernels())

    @cached_property
    def _sites(self) -> tuple[CallSite, ...]:
        import json

        from lissom.runtime.program import CallSite

        return tuple(
            CallSite(kernel, nodes, json.loads(details))
            for kernel, nodes, details in self._module.sites()
        )

    def _params(self, func_name: str = "main") -> tuple[Parameter, ...]:
        _, _, params, _ = self._functions[self._function_index(func_name)]
        return tuple(_parameter(*entry) for entry in params)

    def _results(self, func_name: str = "main") -> tuple[Parameter, ...]:
        _, _, _, results = self._functions[self._function_index(func_name)]
        return tuple(_parameter(*entry) for entry in results)

    def _kernel_code(self, name: str) -> bytes:
        """The machine code from a kernel's entry up to the next kernel's."""
        offsets = {kernel.name: kernel.offset for kernel in self._kernels}
        if name not in offsets:
            raise InputError(f"the executable has no kernel {name!r}")
        start = offsets[name]
        end = min((offset for offset in offsets.values() if offset > start), default=None)
        return self._code[start:end]

    def _function_index(self, name: str) -> int:
        if not isinstance(name, str) or name not in self._public_functions:
            known = ", ".join(map(repr, self._public_functions)) or "none"
            raise InputError(f"the executable has no function {name!r:.60}; it has {known}")
        return self._public_functions[name]

    def _calls_json(self, function: int) -> list[dict[str, object]]:
        return [
            {
                "instruction": instruction,
                "kernel": self._kernels[self._sites[site].kernel].name,
                "inputs": inputs,
                "outputs": outputs,
                "sizes": sizes,
                "nodes": self._sites[site].nodes,
                "details": self._sites[site].details,
            }
            for instruction, site, inputs, outputs, sizes in self._module.kernel_calls(function)
        ]


def _parameter(name: str, dtype: int, shape: tuple[int | str | None, ...]) -> Parameter:
    from lissom.runtime.program import Parameter

    return Parameter(name, dtypes.from_code(dtype), shape)


def _parameter_json(name: str, dtype: int, shape: object) -> dict[str, object]:
    return {"name": name, "dtype": _core.DTYPES[dtype], "shape": shape}


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _size_text(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
