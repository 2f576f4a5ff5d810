"""Reads the settings that ONNX Runtime's option objects have no getters for.

It runs a stub model with those options. The stub has no nodes and returns its initializers, so each
comes back as stored or as the options replaced it. ONNX Runtime is never imported here: a caller
who holds such an object has imported it already.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from lissom import forks
from lissom.compat.overrides import Overrides, RawTensor
from lissom.errors import Error
from lissom.substitution.original import import_original

PLACEHOLDER_SHAPE = [0, 7, 0, 7]
"""An empty shape that no real weight has."""
SPARE_OUTPUT = "lissom stub"
"""A model needs at least one output."""
_stub_lock = forks.barrier()


class Stub(NamedTuple):
    """A serialised model. Declared inputs would have to be fed, so they are in a second one."""

    weights: bytes
    with_inputs: bytes | None


class Stubs(NamedTuple):
    """The stubs of one model. The cache keeps them, since making them needs the onnx package."""

    empty: Stub
    placeholders: Stub
    """It has a placeholder for each weight."""
    with_external_data: Stub
    """The same, but with the weights that have external data as they are."""
    data_files: list[Stub]
    """For each file of external data, one of its weights alone."""
    shapes: dict[str, list[object]]
    """The declared shapes of the inputs."""


class OrtError(Exception):
    """ONNX Runtime cannot load or run a stub model with the given options."""


def is_instance(options: object, class_name: str) -> bool:
    """Whether it is an object of the real ONNX Runtime, whose name Lissom may have taken."""
    return any(
        kind.__name__ == class_name and kind.__module__.endswith(".onnxruntime_pybind11_state")
        for kind in type(options).__mro__
    )


def read_overrides(options: object, make_stubs: Callable[[], Stubs]) -> Overrides:
    """`options` are ONNX Runtime's `SessionOptions`, or have been read already."""
    if isinstance(options, Overrides):
        return options
    stubs = make_stubs()
    # With `add_external_initializers`, a model without those initializers fails to load. With an
    # in-memory file or a data folder, a model loads although its data file is not beside it.
    has_external_data = stubs.data_files and (
        not _loads(options, stubs.empty) or any(_loads(options, x) for x in stubs.data_files)
    )
    try:
        stub = stubs.with_external_data if has_external_data else stubs.placeholders
        shapes, weights = load(options, stub)
    except OrtError as error:
        raise Error(
            "cannot use sess_options. If they give external data, they must give all of the "
            f"model's, with its names, shapes and dtypes. ONNX Runtime says: {error}"
        ) from None
    return Overrides(
        weights, shapes={name: x for name, x in shapes.items() if x != stubs.shapes[name]}
    )


def _loads(options: object, stub: Stub) -> bool:
    try:
        load(options, stub)
    except OrtError:
        return False
    return True


def load(options: object, stub: Stub) -> tuple[dict[str, list[object]], dict[str, RawTensor]]:
    """A session's shapes for the stub's inputs, and its values for the initializers, by name.

    A placeholder that the options leave as it is has no value.
    """
    inputs = stub_session(options, stub.with_inputs).get_inputs() if stub.with_inputs else ()
    return {x.name: x.shape for x in inputs}, stub_outputs(stub_session(options, stub.weights))


def stub_session(options: Any, model: bytes) -> Any:
    import tempfile
    from pathlib import Path

    onnxruntime: Any = import_original()
    onnxruntime.disable_telemetry_events()  # it would report each stub as a session
    # In a folder of its own, external data can come only from the options.
    with (
        _stub_lock,
        tempfile.TemporaryDirectory() as folder,
        _writing_no_files(options),
        _reported(),
    ):
        (path := Path(folder, "stub.onnx")).write_bytes(model)
        return onnxruntime.InferenceSession(path, options, enable_fallback=False)


def stub_outputs(session: Any, run_options: object = None) -> dict[str, RawTensor]:
    with _reported():
        values: Iterable[Any] = session.run_with_ort_values(None, {}, run_options)
    return {
        output.name: RawTensor(
            value.element_type(),
            value.shape(),
            bytes((ctypes.c_char * value.tensor_size_in_bytes()).from_address(value.data_ptr())),
        )
        for output, value in zip(session.get_outputs(), values, strict=True)
        if value.shape() != PLACEHOLDER_SHAPE
    }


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
