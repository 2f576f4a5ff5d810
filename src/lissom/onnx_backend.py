"""Lissom as an ONNX backend. By ONNX's convention, `Backend`'s methods are also functions here."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from lissom.compat.runner import VariantRunner
from lissom.compat.session_model import ModelArgument, SessionModel
from lissom.errors import Error, InputError

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_TEST_RUNNER_KEYWORDS = ("atol", "rtol")
"""ONNX's test runner passes its own tolerances on."""


class BackendRep(base.BackendRep):
    """A prepared model. Safe to run from many threads at once."""

    def __init__(self, runner: VariantRunner) -> None:
        self._runner = runner
        self._outputs: Any = base.namedtupledict("Outputs", runner.description.output_names)

    def __reduce__(self) -> tuple[type[BackendRep], tuple[VariantRunner]]:
        return BackendRep, (self._runner,)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model.

        Args:
            inputs: A list in the model's order, a dict by name, or one array.

        Returns:
            The outputs, which can be indexed by position or by name.
        """
        _check_keywords("a prepared model's run", kwargs)
        results = self._runner.run(dict(_by_name(inputs, self._runner.inputs.required)))
        outputs: tuple[Any, ...] = self._outputs(*results)
        return outputs


class Backend(base.Backend):
    """`prepare`, `run_model` and `run_node` take `precision`, as `lissom.compile` does."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is the CPU, the only one that this interface uses."""
        return device in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Checks only the device. `prepare` reports what is unsupported in a model."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelArgument, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compiles a model, given as for `lissom.InferenceSession`.

        Raises:
            UnsupportedError: The model needs an operator, a mode or a dtype that Lissom lacks.
            CompileError: The model cannot be read or compiled.
        """
        if not cls.supports_device(device):
            raise Error(f"the device {device!r} is not supported, only 'CPU'")
        precision = kwargs.pop("precision", "f32")
        _check_keywords("the ONNX backend", kwargs, _TEST_RUNNER_KEYWORDS)
        return BackendRep(VariantRunner(SessionModel(model, precision=precision)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Compiles and runs one node, in the opset `opset_version` or else the newest."""
        if not isinstance(node, onnx.NodeProto):
            raise Error(f"run_node takes an onnx.NodeProto, not {type(node).__name__}")
        feed = _by_name(inputs, [name for name in node.input if name])
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_describe(name, value) for name, value in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        if not isinstance(version, int):
            raise Error(f"opset_version must be an integer, not {version!r}")
        opsets = [helper.make_opsetid(*entry) for entry in {node.domain: 1, "": version}.items()]
        model = helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(feed)


def _check_keywords(subject: str, given: Collection[str], harmless: Collection[str] = ()) -> None:
    if unknown := [name for name in given if name not in harmless]:
        raise Error(
            f"{subject} has no keyword {unknown[0]!r}: remove it, or use lissom.compile and a "
            "VirtualMachine, which have more options"
        )


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, object]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"the inputs are {list(names)}, but {len(values)} values were given")
    return dict(zip(names, values, strict=True))


def _describe(name: str, value: object) -> onnx.ValueInfoProto:
    if isinstance(value, list) and value and all(isinstance(x, np.ndarray) for x in value):
        dtype = _describe(name, value[0]).type.tensor_type.elem_type
        return helper.make_tensor_sequence_value_info(name, dtype, None)
    try:
        array = np.asarray(value)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
        return helper.make_tensor_value_info(name, dtype, array.shape)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"input {name!r} is not an ONNX tensor: {error}") from error


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
