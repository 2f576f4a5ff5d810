"""Converts between this package's options and those of the real ONNX Runtime."""

from __future__ import annotations

import contextlib
import copy
from enum import Enum
from typing import Any

from lissom import forks
from lissom.compat import ort_introspection
from lissom.errors import InputError
from lissom.onnxruntime import element_types
from lissom.onnxruntime.exceptions import failure
from lissom.onnxruntime.honoured import READ_ENTRIES
from lissom.onnxruntime.options import RunOptions, SessionOptions, settings_of
from lissom.runtime.inputs import Array

_replay_lock = forks.Lock()


def adopted(options: object) -> SessionOptions:
    """A session's own copy of its `sess_options`, which may be ONNX Runtime's object."""
    if isinstance(options, SessionOptions):
        return copy.copy(options)
    ours = SessionOptions()
    if not options:
        return ours
    if not ort_introspection.is_instance(options, "SessionOptions"):
        message = f"sess_options must be a SessionOptions, not {options!r:.60}"
        raise failure(TypeError, message, InputError)
    for name, default in settings_of(ours, SessionOptions).items():
        setattr(ours, name, getattr(options, name, default))
    ours._original = options
    for key in READ_ENTRIES:
        with contextlib.suppress(RuntimeError):  # The entry is not set.
            ours._entries[key] = ours._original.get_session_config_entry(key)
    return ours


def real_session_options(options: SessionOptions, onnxruntime: Any) -> tuple[Any, list[object]]:
    """The same options for the real module, and what must live as long as its session does."""
    if options._original is not None:
        return options._original, []
    real, alive = onnxruntime.SessionOptions(), list[object]([options])

    def value_of(array: Array) -> Any:
        code = element_types.code_of(array.dtype)
        bits = array.view(f"u{array.itemsize}")
        alive.append(onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, code))
        return alive[-1]

    for name, value in settings_of(options, SessionOptions).items():
        if value != getattr(SessionOptions, name):  # An older release may lack the setting.
            is_enum = isinstance(value, Enum)
            setattr(real, name, type(getattr(real, name))(int(value)) if is_enum else value)
    for key, text in options._entries.items():
        real.add_session_config_entry(key, text)
    for name, array in options._initializers.items():
        real.add_initializer(name, value_of(array))
    if arrays := options._external_initializers:
        real.add_external_initializers([*arrays], [*map(value_of, arrays.values())])
    if files := options._external_files:
        contents = [*files.values()]
        real.add_external_initializers_from_files_in_memory(
            [*files], contents, [*map(len, contents)]
        )
    for name, size in options._sizes_by_name.items():
        real.add_free_dimension_override_by_name(name, size)
    for name, size in options._sizes_by_denotation.items():
        real.add_free_dimension_override_by_denotation(name, size)
    for path in options._custom_op_libraries:
        real.register_custom_ops_library(path)
    return real, alive


def real_run_options(options: RunOptions | None, onnxruntime: Any) -> Any:
    """The same options for the real module. They follow later changes of `terminate`.

    Adapters are left out, since a session puts their parameters in the feed.
    """
    if options is None:
        return None
    with _replay_lock():  # Threads that share the options must share the copy too.
        real = options._replayed = options._replayed or onnxruntime.RunOptions()
    for name, value in settings_of(options, RunOptions).items():
        setattr(real, name, value)
    for key, text in options._entries.items():
        real.add_run_config_entry(key, text)
    real.terminate = options.terminate
    return real
