"""The inputs of a run, and the outputs that count as right. A child process works them out."""

from __future__ import annotations

import contextlib
import importlib.util
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lissom.errors import Error
from lissom.frontend.readers import read_model
from lissom.measure.engines import REFERENCE, Inputs, in_sequence, peer_engine
from lissom.measure.inputs import complete_inputs
from lissom.measure.leaves import arrays_in, input_leaves, nest_inputs
from lissom.profiling.archives import read_archive, read_array
from lissom.rpc import values
from lissom.runtime.files import load
from lissom.runtime.program import Parameter
from lissom.runtime.signature import signature
from lissom.suite.choices import pick
from lissom.suite.definitions import ImportedModel, ModelInputData
from lissom.suite.input_types import parse_type
from lissom.suite.sources import ModelSource, local_path, python_location, python_object
from lissom.verification import references


def prepare(
    imported: ImportedModel,
    data: ModelInputData,
    source: ModelSource,
    reference: ModelSource,
    module: Path | None,
    folder: Path,
    file: Path,
) -> tuple[str | None, list[list[Any]]]:
    """Writes the calls to `file`. Gives the reference's name, and its outputs for each call.

    Only a model that is not ONNX needs its compiled `module`.
    """
    function = imported.model.entry_function
    if data.kind in ("python", "builtin"):
        calls = _from_code(data, folder)
    elif module is None:
        calls = _made_up(_onnx_inputs(source, imported), imported, data, folder)
    else:
        declared = signature(load(module), function)
        leaves = _made_up(input_leaves(declared), imported, data, folder)
        calls = [nest_inputs(declared, arrays) for arrays in leaves]
    is_plain = all(type(x) is np.ndarray for inputs in calls for x in inputs.values())
    payload = calls if is_plain else values.encode(calls, lambda _: None)
    file.write_bytes(pickle.dumps((is_plain, payload)))
    return _expected(reference, imported, calls)


def _from_code(data: ModelInputData, folder: Path) -> list[Inputs]:
    if data.kind == "builtin":
        from lissom.suite.builtin.catalog import INPUTS

        made: Any = INPUTS[pick("built-in input", data.source, INPUTS)]()
    else:
        made = python_object(python_location(str(data.source), folder))()
    calls = made if isinstance(made, list) else [made]
    if not calls or not all(isinstance(inputs, Mapping) for inputs in calls):
        raise Error(f"{data.source} must give a dict of inputs by name, or a list of those")
    return list(map(dict, calls))


def _made_up(
    params: list[Parameter], imported: ImportedModel, data: ModelInputData, folder: Path
) -> list[Inputs]:
    if types := imported.model.input_types:
        if len(types) != len(params):
            names = ", ".join(repr(param.name) for param in params)
            raise Error(f"there are {len(types)} input_types, for the inputs {names}")
        params = [
            Parameter(x.name, *parse_type(text)) for x, text in zip(params, types, strict=True)
        ]
    given = read_archive(local_path(data.source, folder)) if data.source else {}
    given |= {name: read_array(local_path(path, folder)) for name, path in data.files.items()}
    calls = [complete_inputs(params, given, sizes, data.seed) for sizes in data.sizes_by_call()]
    if data.kind == "zeros":
        return [{name: np.zeros_like(x) for name, x in inputs.items()} for inputs in calls]
    return calls


def _onnx_inputs(source: ModelSource, imported: ImportedModel) -> list[Parameter]:
    """Read from the file, so that a peer can run a model that Lissom cannot compile."""
    graph = onnx.load(source.location, "protobuf", load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    params = []
    for info in (info for info in graph.input if info.name not in constants):
        if not info.type.HasField("tensor_type"):
            raise Error(f"input {info.name!r} is no tensor: make it with Python inputs")
        tensor = info.type.tensor_type
        dims = [
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None
            for x in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        params.append(Parameter(info.name, dtype, tuple(imported.shapes.get(info.name, dims))))
    return params


def _expected(
    source: ModelSource, imported: ImportedModel, calls: list[Inputs]
) -> tuple[str | None, list[list[Any]]]:
    function = imported.model.entry_function
    if source.kind == "onnx" and importlib.util.find_spec(REFERENCE):
        with contextlib.suppress(Error):  # it lacks many operators and dtypes
            engine = in_sequence(peer_engine(REFERENCE, Path(source.location), threads=0), calls)
            return REFERENCE, [arrays_in(engine(inputs)) for inputs in calls]
    if source.kind == "python":
        listed = model if isinstance(model := source.model(), list | tuple) else [model]
        eager = next((x for x in listed if x.__name__ == function), listed[0])
        engine = in_sequence(lambda inputs: arrays_in(eager(**inputs)), calls)
        return "python", list(map(engine, calls))
    module = read_model(source.model(), None, dict(imported.shapes))
    if any(
        x is not None for each in module.functions if each.name == function for x in each.layouts
    ):
        return None, []
    interpret = references.interpreter(module, function)
    arrays = [{name: np.asarray(x) for name, x in inputs.items()} for inputs in calls]
    engine = in_sequence(lambda inputs: arrays_in([*interpret(inputs, ()).values()]), calls)
    return "interpreter", list(map(engine, arrays))
