"""What `SessionOptions` mean for Lissom: which change a model, and which are refused."""

from __future__ import annotations

import os
from collections.abc import Mapping

from lissom.compat.overrides import Overrides, RawTensor
from lissom.errors import UnsupportedError
from lissom.onnxruntime import element_types
from lissom.onnxruntime.environment import settings
from lissom.onnxruntime.options import SessionOptions
from lissom.runtime.inputs import Array

DATA_FOLDER = "session.model_external_initializers_file_folder_path"
SAVED_DATA_FILE = "session.optimized_model_external_initializers_file_name"
SAVED_DATA_MIN_BYTES = "session.optimized_model_external_initializers_min_size_in_bytes"
RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"

_ONLY_ONNX = "Lissom reads and writes ONNX files, and not the ORT format"
_REFUSED_ENTRIES: Mapping[str, tuple[str, str]] = {
    "session.gqa_value_layout": ("BNSH", "the caches have the model's own layout"),
    "session.disable_cpu_ep_fallback": ("0", "the model runs on the CPU"),
    "session.load_model_format": ("ONNX", _ONLY_ONNX),
    "session.save_model_format": ("ONNX", _ONLY_ONNX),
    "session.compile_only": ("0", "use lissom.compile and lissom.save"),
    "ep.context_enable": ("0", "use lissom.compile and lissom.save"),
    "session.collect_node_memory_stats_to_file": ("", "use lissom.VirtualMachineProfiler"),
}
"""For each key, the only accepted value, and the advice to give for any other."""
READ_ENTRIES = (
    *_REFUSED_ENTRIES,
    DATA_FOLDER,
    SAVED_DATA_FILE,
    SAVED_DATA_MIN_BYTES,
    RECORD_ASSIGNMENT,
)
"""The other entries only steer ONNX Runtime's optimiser, threads and allocators."""


def check_supported(options: SessionOptions) -> None:
    for key, (accepted, advice) in _REFUSED_ENTRIES.items():
        if (value := options._entries.get(key, "")) not in ("", accepted):
            raise UnsupportedError(f"the session's entry {key}={value} is not supported: {advice}")
    if options.optimized_model_filepath.lower().endswith(".ort"):
        raise UnsupportedError(f"optimized_model_filepath ends in .ort: {_ONLY_ONNX}")


def threads_of(options: SessionOptions) -> int | None:
    count = options.intra_op_num_threads if options.use_per_session_threads else settings.threads
    return count if count > 0 else None


def overrides_of(options: SessionOptions) -> Overrides:
    folder = options._entries.get(DATA_FOLDER)
    return Overrides(
        weights={name: _raw(name, x) for name, x in options._initializers.items()},
        external_weights={
            name: _raw(name, x) for name, x in options._external_initializers.items()
        },
        data_files={name: bytes(content) for name, content in options._external_files.items()},
        data_folder=os.path.abspath(folder) if folder else None,  # noqa: PTH100
        sizes_by_name=options._sizes_by_name,
        sizes_by_denotation=options._sizes_by_denotation,
    )


def _raw(name: str, array: Array) -> RawTensor:
    if array.dtype.hasobject:
        raise UnsupportedError(f"sess_options give '{name}' as strings: put them in the model")
    return RawTensor(element_types.code_of(array.dtype), [*array.shape], array.tobytes())
