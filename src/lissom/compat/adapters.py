"""Finds the weights of the adapters that are active in ONNX Runtime's `RunOptions`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from lissom.cache import store
from lissom.cache.keys import digest
from lissom.compat.ort_introspection import (
    SPARE_OUTPUT,
    OrtError,
    stub_outputs,
    stub_session,
)
from lissom.errors import InputError
from lissom.runtime.inputs import Array
from lissom.substitution.original import import_original


def has_adapter(run_options: object) -> bool:
    """An adapter can be added at any time, so every call checks. It takes about 3 µs."""
    session = _session_with_defaults(())
    try:
        session.run([SPARE_OUTPUT], {}, run_options)
    except Exception:  # an adapter feeds inputs, which this model lacks
        return True
    return False


def adapter_weights(run_options: object, inputs: Mapping[str, int]) -> dict[str, Array]:
    """What the active adapters feed to a model whose `inputs` have these dtypes."""
    from onnx import numpy_helper

    from lissom.compat.overriding import as_proto

    try:
        tensors = stub_outputs(_session_with_defaults(tuple(inputs.items())), run_options)
    except OrtError as error:
        raise InputError(f"an active adapter does not fit the model: {error}") from None
    return {name: numpy_helper.to_array(as_proto(name, x)) for name, x in tensors.items()}


@functools.lru_cache(maxsize=8)
def _session_with_defaults(inputs: tuple[tuple[str, int], ...]) -> Any:
    def make() -> bytes:
        from lissom.compat.stubs import model_with_defaults

        return model_with_defaults(inputs)

    return stub_session(
        _quiet_options(), store.memoized(digest("stub with defaults", inputs), make)
    )


def _quiet_options() -> Any:
    options = import_original().SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options
