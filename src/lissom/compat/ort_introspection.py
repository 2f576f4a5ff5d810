"""Reads the settings that ONNX Runtime's option objects have no getters for.

It runs a stub model with those options. The stub has no nodes and returns its initializers, so each
comes back as stored or as the options replaced it. ONNX Runtime is never imported here: a caller
who holds such an object has imported it already.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from lissom import forks
from lissom.compiler.graph.types import Array
from lissom.errors import InputError

_PLACEHOLDER_SHAPE = [0, 7, 0, 7]
"""An empty shape that no real weight has."""
_SPARE_OUTPUT = "lissom stub"
"""A model needs at least one output."""
_IR_VERSION, _OPSET = 9, 17
_stub_lock = forks.barrier()


class OrtError(Exception):
    """ONNX Runtime cannot load or run a stub model with the given options."""


def is_instance(options: object, class_name: str) -> bool:
    return isinstance(options, getattr(sys.modules.get("onnxruntime"), class_name, ()))


def placeholder(name: str, dtype: int = TensorProto.FLOAT) -> TensorProto:
    return TensorProto(name=name, data_type=dtype, dims=_PLACEHOLDER_SHAPE)


def load(
    options: object, stored: Sequence[TensorProto], inputs: Sequence[ValueInfoProto] = ()
) -> tuple[dict[str, list[object]], dict[str, TensorProto]]:
    """A session's shapes for these inputs, and its values for these initializers, by name.

    A placeholder that the options leave as it is has no value.
    """
    session = _session(options, stored, inputs)
    shapes = {x.name: x.shape for x in session.get_inputs()}
    # Declared inputs would have to be fed.
    values = _outputs(_session(options, stored) if inputs else session)
    return shapes, {tensor.name: tensor for tensor in values}


def has_adapter(run_options: object) -> bool:
    """An adapter can be added at any time, so every call checks. It takes about 3 µs."""
    if not is_instance(run_options, "RunOptions"):
        return False
    session = _session_without_inputs()
    try:
        session.run([_SPARE_OUTPUT], {}, run_options)
    except Exception:  # an adapter feeds inputs, which this model lacks
        return True
    return False


def adapter_weights(run_options: object, inputs: Mapping[str, int]) -> dict[str, Array]:
    """What the active adapters feed to a model whose `inputs` have these dtypes."""
    try:
        tensors = _outputs(_session_with_defaults(tuple(inputs.items())), run_options)
    except OrtError as error:
        raise InputError(f"an active adapter does not fit the model: {error}") from None
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


@functools.cache
def _session_without_inputs() -> Any:
    return _session(_quiet_options(), [])


@functools.lru_cache(maxsize=8)
def _session_with_defaults(inputs: Collection[tuple[str, int]]) -> Any:
    defaults = [placeholder(name, dtype) for name, dtype in inputs]
    infos = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs]
    return _session(_quiet_options(), defaults, infos)


def _quiet_options() -> Any:
    options = sys.modules["onnxruntime"].SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def _session(
    options: Any, stored: Sequence[TensorProto], inputs: Sequence[ValueInfoProto] = ()
) -> Any:
    onnxruntime = sys.modules["onnxruntime"]
    onnxruntime.disable_telemetry_events()  # it would report each stub as a session
    stored = [*stored, placeholder(_SPARE_OUTPUT)]
    outputs = [helper.make_empty_tensor_value_info(x.name) for x in stored]
    model = helper.make_model(
        helper.make_graph([], "stub", inputs, outputs, stored),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    # In a folder of its own, external data can come only from the options.
    with (
        _stub_lock,
        tempfile.TemporaryDirectory() as folder,
        _writing_no_files(options),
        _reported(),
    ):
        onnx.save(model, path := Path(folder, "stub.onnx"))
        return onnxruntime.InferenceSession(path, options, enable_fallback=False)


def _outputs(session: Any, run_options: object = None) -> list[TensorProto]:
    with _reported():
        values: Iterable[Any] = session.run_with_ort_values(None, {}, run_options)
    # As bytes, since NumPy lacks some of ONNX's dtypes.
    return [
        TensorProto(
            name=output.name,
            data_type=value.element_type(),
            dims=value.shape(),
            raw_data=bytes(
                (ctypes.c_char * value.tensor_size_in_bytes()).from_address(value.data_ptr())
            ),
        )
        for output, value in zip(session.get_outputs(), values, strict=True)
        if value.shape() != _PLACEHOLDER_SHAPE
    ]


@contextlib.contextmanager
def _writing_no_files(options: Any) -> Iterator[None]:
    """Options cannot be copied, and a stub must not replace the user's optimized model."""
    before = options.optimized_model_filepath, options.enable_profiling
    try:
        options.optimized_model_filepath, options.enable_profiling = "", False
        yield
    finally:
        options.optimized_model_filepath, options.enable_profiling = before


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise OrtError(str(error).strip()) from error
