"""The engines whose values count as right."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.graph.ir import Module
from lissom.errors import Error, InputError
from lissom.measure.engines import REFERENCE, Inputs, import_peer
from lissom.runtime.inputs import Array

Histories: TypeAlias = dict[str, list[Array]]
"""The successive values of each name. In a loop, there is one array for each iteration."""
Reference: TypeAlias = Callable[[Inputs, Collection[str]], Histories]
"""Runs a model on inputs. Gives its outputs, and those of the named values that it can show."""

_MAX_REPEATED_BYTES = 1 << 30
_ARRAY_OVERHEAD = 128


def interpreter(module: Module, function: str) -> Reference:
    """NumPy on the graph as it was imported, before any pass."""
    if function not in (each.name for each in module.functions):
        raise InputError(f"the reference has no function {function!r}")
    if module.glue:
        raise Error("the interpreter cannot verify a model with strings or maps")
    main = module[function]
    if any(layout is not None for layout in main.layouts):
        raise Error("the interpreter can only verify a function of tensors that gives tensors")

    def run(inputs: Inputs, names: Collection[str]) -> Histories:
        values: Histories = {}
        room = _MAX_REPEATED_BYTES
        arguments = []
        for param in main.body.params:
            if param.name not in inputs:
                raise InputError(f"the reference has an input {param.name!r} that the model lacks")
            shape = inputs[param.name].shape
            if len(shape) != len(param.shape) or any(
                isinstance(dim, int) and dim != size
                for dim, size in zip(param.shape, shape, strict=True)
            ):
                raise InputError(
                    f"the reference's input {param.name!r} is {param.type}, "
                    f"not of shape {list(shape)}: is it the same model?"
                )
            arguments.append(inputs[param.name].astype(param.dtype, copy=False))

        def watch(name: str, array: Array) -> None:
            nonlocal room
            if name in values:
                room -= np.asarray(array).nbytes + _ARRAY_OVERHEAD
                if room >= 0:
                    values[name].append(array)
            elif name in names:
                values[name] = [array]

        results = interpret(module, arguments, function, watch=watch)
        return {name: [x] for name, x in zip(main.result_names, results, strict=True)} | values

    return run


def onnx_runtime(path: Path) -> Reference:
    """ONNX Runtime with its optimiser off, so that each node computes what the file says.

    It shows nothing inside a loop, a branch or a function.
    """
    onnxruntime = import_peer(REFERENCE)

    def run(inputs: Inputs, names: Collection[str]) -> Histories:
        model = onnx.load(path, "protobuf", load_external_data=False)
        graph = model.graph
        outputs = {output.name for output in graph.output}
        inner = [x for node in graph.node for x in node.output if x in names and x not in outputs]
        graph.output.extend(map(helper.make_empty_tensor_value_info, inner))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # failures arrive as exceptions anyway
        folder = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder, str(path.parent))
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
            results: list[Any] = session.run(None, inputs)
        except Exception as error:  # its exceptions share no narrower base
            raise Error(f"ONNX Runtime cannot run the model: {error}") from error
        return {output.name: [x] for output, x in zip(graph.output, results, strict=True)}

    return run


def producers(module: Module) -> dict[str, str]:
    """The model's node that computes each named value, ignoring reshapes and transposes."""
    return {
        name: node.origins[0]
        for function in module.functions
        for node in function.body.walk()
        for value in node.outputs
        for name in value.labels
        if node.origins
    }
