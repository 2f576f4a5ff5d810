"""Writes a program as the image of a `.lsm` file. See docs/reference/file-format.md."""

import json
import struct
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from lissom import _core
from lissom.errors import CompileError, LoadError
from lissom.runtime import container, dtypes
from lissom.runtime.device import HOST
from lissom.runtime.encoding import InternTable, encode
from lissom.runtime.executable import Executable
from lissom.runtime.float_mode import default_float_mode
from lissom.runtime.program import (
    Build,
    BytecodeFunction,
    CallSite,
    Constant,
    DataLayout,
    Kernel,
    Layout,
    LayoutKind,
    Parameter,
    Program,
    Step,
    StringLayout,
    TensorLayout,
    TupleLayout,
    UnionLayout,
    Variant,
)

T = TypeVar("T")

_ANY_SIZE, _FIXED_SIZE, _NAMED_SIZE = range(3)


def assemble(program: Program) -> Executable:
    """Builds the executable, which the reader then checks as it would a file.

    The same program always gives the same bytes.
    """
    return Executable(assemble_module(program), program.classes)


def assemble_module(program: Program, late_bound: Container[int] = ()) -> _core.Module:
    """The constants whose indices are in `late_bound` are left out, and never computed."""
    blocks = {
        index: container.WeightBlock(constant.nbytes, partial(constant_bytes, constant))
        for index, constant in enumerate(program.constants)
    }
    own = {index: block for index, block in blocks.items() if index not in late_bound}
    late = {index: block for index, block in blocks.items() if index not in own}
    late_file = container.write("constants", {}) if late else None
    sections = _Tables(program).sections() | {
        "placement": container.placement(own, late, late_file),
        "code": b"".join(build.code for build in (*program.builds, *_device_builds(program))),
    }
    try:
        return _core.Module.from_image(container.write("executable", sections, [*own.values()]))
    except LoadError as error:
        raise CompileError(f"the compiled program is malformed: {error}") from None


@default_float_mode()  # large constants are only computed here
def constant_bytes(constant: Constant) -> memoryview:
    array = constant.produce()
    if array.shape != constant.shape or array.dtype != constant.dtype:
        raise CompileError(
            f"constant {constant.name!r} is declared as {constant.dtype}"
            f"{list(constant.shape)}, but came out as {array.dtype}{list(array.shape)}"
        )
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _device_builds(program: Program) -> list[Build]:
    return [program.device_build] if program.device_build else []


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def _blob(data: bytes) -> bytes:
    return _integers(len(data)) + data


def _list(write: Callable[[T], bytes], items: Sequence[T]) -> bytes:
    return _integers(len(items)) + b"".join(map(write, items))


class _Tables:
    """Serialises the tables, collecting the strings and literals that they refer to."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._strings: InternTable[str] = InternTable()
        self._literals: InternTable[int] = InternTable()
        # In the file, these follow the program's own layouts.
        self._tensor_layouts: InternTable[TensorLayout] = InternTable()

    def sections(self) -> dict[str, bytes]:
        program = self._program
        tables = {
            "constants": _list(self._constant, program.constants),
            "kernels": _list(self._kernel, program.kernels)
            + _list(self._build, program.builds)
            + _list(self._build, _device_builds(program)),
            "sites": _list(self._site, program.sites),
            "functions": _list(self._function, program.functions) + self._after_functions(),
            "layouts": _list(self._layout, [*program.layouts, *self._tensor_layouts.values()]),
        }
        texts = [text.encode(errors="replace") for text in self._strings.values()]
        return tables | {
            "strings": _list(_blob, texts),
            "literals": _list(_integers, self._literals.values()),
        }

    def _after_functions(self) -> bytes:
        """The optional fields, as far as the last one that is used."""
        names, glue = self._program.fixed_names, self._program.glue
        listed = _list(self._string, names) if names or glue else b""
        return listed + (self._string(glue) if glue else b"")

    def _string(self, text: str) -> bytes:
        return _integers(self._strings.index(text))

    def _constant(self, constant: Constant) -> bytes:
        return (
            self._string(constant.name)
            + _integers(dtypes.to_code(constant.dtype))
            + _list(_integers, constant.shape)
            + _integers(constant.is_table)
        )

    def _build(self, build: Build) -> bytes:
        return (
            self._string(build.target)
            + self._string(build.architecture)
            + _list(self._string, build.features)
            + _integers(len(build.code), *build.offsets)
        )

    def _kernel(self, kernel: Kernel) -> bytes:
        return (
            self._string(kernel.name)
            + _integers(kernel.inputs, kernel.outputs, kernel.sizes)
            + _list(self._string, kernel.failures)
            + _integers(kernel.device)
            + (b"" if kernel.device == HOST else _list(self._step, kernel.steps))
        )

    def _step(self, step: Step) -> bytes:
        return self._string(step.entry) + _integers(step.items, step.local_bytes)

    def _site(self, site: CallSite) -> bytes:
        details = json.dumps(dict(site.details), sort_keys=True, separators=(",", ":"))
        return _integers(site.kernel) + _list(self._string, site.nodes) + self._string(details)

    def _dimension(self, size: int | str | None) -> bytes:
        if size is None:
            return _integers(_ANY_SIZE)
        if isinstance(size, str):
            return _integers(_NAMED_SIZE) + self._string(size)
        return _integers(_FIXED_SIZE, size)

    def _layout_index(self, index: int) -> bytes:
        # Tensor layouts are appended to the program's own, so the reader would miss this error.
        if not 0 <= index < len(self._program.layouts):
            raise CompileError(f"layout {index} is out of range [0, {len(self._program.layouts)})")
        return _integers(index)

    def _field(self, field: tuple[str, int]) -> bytes:
        name, layout = field
        return self._string(name) + self._layout_index(layout)

    def _variant(self, variant: Variant) -> bytes:
        return (
            _integers(variant.tag) + self._string(variant.name) + _list(self._field, variant.fields)
        )

    def _member(self, member: tuple[int, tuple[int, ...]]) -> bytes:
        return _integers(member[0]) + _list(self._layout_index, member[1])

    def _layout(self, layout: Layout) -> bytes:
        match layout:
            case TensorLayout(dtype, shape):
                head = _integers(LayoutKind.TENSOR, dtypes.to_code(dtype))
                return head + _list(self._dimension, shape)
            case StringLayout():
                return _integers(LayoutKind.STRING)
            case TupleLayout(items):
                return _integers(LayoutKind.TUPLE) + _list(self._layout_index, items)
            case DataLayout(variants, is_list):
                kind = LayoutKind.LIST if is_list else LayoutKind.DATA
                return _integers(kind) + _list(self._variant, variants)
            case UnionLayout(members):
                return _integers(LayoutKind.UNION) + _list(self._member, members)

    def _parameter(self, parameter: Parameter) -> bytes:
        if parameter.layout is not None:
            return self._field((parameter.name, parameter.layout))
        index = self._tensor_layouts.index(TensorLayout(parameter.dtype, parameter.shape))
        return self._string(parameter.name) + _integers(len(self._program.layouts) + index)

    def _function(self, function: BytecodeFunction) -> bytes:
        encoded = encode(function, self._strings, self._literals)
        return (
            self._string(function.name)
            + _integers(function.public)
            + _list(self._parameter, function.params)
            + _list(self._parameter, function.results)
            + _integers(function.int_params, function.int_results)
            + _integers(encoded.registers, encoded.int_registers)
            + _blob(encoded.code)
        )
