"""Runs a `.lsm` file behind a session."""

from __future__ import annotations

from collections.abc import Mapping

from lissom.compat.description import DeclaredValue, Description, ModelMetadata, NodeArg
from lissom.compat.feeds import OnnxValue, plain_result
from lissom.compat.ort_introspection import Stubs
from lissom.compat.session_options import read_overrides
from lissom.errors import Error, InputError
from lissom.runtime import dtypes
from lissom.runtime.executable import Executable
from lissom.runtime.program import DataLayout, Parameter, UnionLayout
from lissom.runtime.signature import Signature, signature
from lissom.runtime.vm import VirtualMachine

_ONNX_NAMES = {"float32": "float", "float64": "double"}


class SavedModelRunner:
    """It has no variants, so a feed must fit the function `main` as it was compiled."""

    def __init__(self, exe: Executable, threads: int | None, options: object = None) -> None:
        self._executable, self._threads, self._signature = exe, threads, signature(exe)
        inputs = {x.name: _declared(self._signature, x) for x in self._signature.params}
        names = [x.name or f"output{n}" for n, x in enumerate(self._signature.results)]
        self.description = Description(inputs, [*inputs], [], names, ModelMetadata({}))
        self._machine = VirtualMachine(exe, threads=threads)
        if given := read_overrides(options, lambda: _stubs(exe)).weights:
            raise Error(
                f"sess_options give '{next(iter(given))}', but the weights of a .lsm file are "
                "fixed: use the ONNX file"
            )

    def __reduce__(self) -> tuple[type[SavedModelRunner], tuple[Executable, int | None]]:
        return SavedModelRunner, (self._executable, self._threads)

    def outputs(self) -> list[NodeArg]:
        results = zip(self.description.output_names, self._signature.results, strict=True)
        return [_declared(self._signature, x)._replace(name=name).node_arg() for name, x in results]

    def run(self, feed: Mapping[str, object]) -> list[OnnxValue]:
        inputs = self.description.inputs
        if feed.keys() != inputs.keys():
            if unknown := [name for name in feed if name not in inputs]:
                raise InputError(f"the model has no input {unknown[0]!r}: it takes {[*inputs]}")
            feed = {name: None for name, x in inputs.items() if x.is_optional} | dict(feed)
        result = self._machine.run(**feed)
        count = len(self.description.output_names)
        return [plain_result(x) for x in ([result] if count == 1 else result or ())]


def _stubs(exe: Executable) -> Stubs:
    from lissom.compat.stubs import stubs_for_names

    return stubs_for_names(exe._module.fixed_names())


def _declared(function: Signature, parameter: Parameter) -> DeclaredValue:
    name = parameter.name
    if parameter.layout is None:
        element = _ONNX_NAMES.get(parameter.dtype.name, parameter.dtype.name.replace("_", ""))
        code = dtypes.to_code(parameter.dtype)
        return DeclaredValue(name, f"tensor({element})", [*parameter.shape], True, 0, code)
    match function.layouts[parameter.layout]:
        case UnionLayout(members):
            held = [layout for _, layouts in members for layout in layouts]
            item = _declared(function, function.parameter(name, held[0]))
            if len(held) == len(members):
                return item
            return item._replace(type=f"optional({item.type})", is_optional=True)
        case DataLayout(variants, is_list=True):
            head = next(layout for variant in variants for _, layout in variant.fields)
            item = _declared(function, function.parameter(name, head))
            return item._replace(type=f"seq({item.type})", is_sequence=True)
    return DeclaredValue(name, function.type_text(parameter.layout), [], False, 0, None)
