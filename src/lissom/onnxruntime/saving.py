"""Writes the file that `optimized_model_filepath` names."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from lissom.compat.saved_model import SavedModelRunner
from lissom.errors import CompileError, Error, UnsupportedError
from lissom.frontend.file_types import stays_inside
from lissom.onnxruntime.honoured import SAVED_DATA_FILE, SAVED_DATA_MIN_BYTES
from lissom.onnxruntime.options import SessionOptions
from lissom.runtime.atomic_replace import replace_file
from lissom.runtime.files import EXECUTABLE_SUFFIX, save

if TYPE_CHECKING:
    from lissom.compat.runner import VariantRunner
    from lissom.compat.session_model import SessionModel

_MAX_EMBEDDED_BYTES = 2**31 - 2**27
"""Protobuf's limit, less some room for the graph."""
_MIN_EXTERNAL_BYTES = 1024


def save_model(engine: VariantRunner | SavedModelRunner, options: SessionOptions) -> None:
    """A name that ends in `.lsm` gets the compiled code, and any other gets the ONNX model."""
    path = Path(options.optimized_model_filepath)
    try:
        if path.name.endswith(EXECUTABLE_SUFFIX):
            if engine.executable is None:
                raise CompileError(f"'{path}' cannot be written: the model needs a feed to compile")
            save(engine.executable, path)
        elif isinstance(engine, SavedModelRunner):
            raise UnsupportedError(f"'{path}' cannot be written: a .lsm file holds no ONNX model")
        elif SAVED_DATA_FILE not in options._entries and (content := engine.model.whole_content()):
            # With the same bytes, the session that loads the file finds its code in the cache.
            replace_file(str(path), [content])
        else:
            _save_onnx(engine.model, path, options)
    except OSError as error:
        raise Error(f"'{path}' cannot be written: {error}") from None


def _save_onnx(model: SessionModel, path: Path, options: SessionOptions) -> None:
    proto = model.standalone_proto()
    from lissom.frontend.onnx.graphs import stored_tensors

    tensors = [(tensor, len(tensor.raw_data)) for tensor in stored_tensors(proto)]
    location = options._entries.get(SAVED_DATA_FILE)
    if not location and sum(size for _, size in tensors) > _MAX_EMBEDDED_BYTES:
        location = f"{path.name}.data"
    least = options._entries.get(SAVED_DATA_MIN_BYTES, str(_MIN_EXTERNAL_BYTES))
    if not least.isdecimal():
        raise Error(f"{SAVED_DATA_MIN_BYTES} must be a number, not {least!r}")

    def moved_out(location: str) -> Iterator[memoryview]:
        offset = 0
        for tensor, size in tensors:
            if size >= max(int(least), 1):
                yield memoryview(tensor.raw_data)
                tensor.ClearField("raw_data")
                tensor.data_location = tensor.EXTERNAL
                for key, value in {"location": location, "offset": offset, "length": size}.items():
                    tensor.external_data.add(key=key, value=str(value))
                offset += size

    if location:
        if not stays_inside(location):
            raise Error(f"the data file '{location}' is outside the model's folder")
        replace_file(str(path.parent / location), moved_out(location))
    replace_file(str(path), [memoryview(proto.SerializeToString())])
