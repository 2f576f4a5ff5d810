"""An ONNX model as it was when it was given, which is only parsed if the cache does not know it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lissom.cache import store
from lissom.cache.files import FileSnapshot, FileVersion
from lissom.cache.keys import NoDigestError, digest
from lissom.errors import CompileError
from lissom.forks import cached_property
from lissom.frontend.file_types import stays_inside
from lissom.garbage import rare_collections

if TYPE_CHECKING:
    import onnx

    from lissom.compiler.graph.ir import Module

T = TypeVar("T")

_MAX_PROTOBUF_BYTES = 2**31


class OnnxSource:
    """A file may be moved, deleted or rewritten afterwards, but not its external data."""

    def __init__(self, model: Path | bytes | onnx.ModelProto) -> None:
        self._model: FileSnapshot | bytes | onnx.ModelProto
        self._digest: bytes | None = None
        self.folder: Path | None = None
        if isinstance(model, Path):
            self._subject, self.folder = f"'{model}'", model.absolute().parent
            self._model = _snapshot(model)
            self._digest = self._model.digest
        elif isinstance(model, bytes):
            self._subject, self._model, self._digest = "the byte string", model, digest(model)
        else:
            self._model = model
            with contextlib.suppress(Exception):  # Protobuf refuses what is too large or too deep.
                self._digest = digest(model.SerializeToString())

    def __getstate__(self) -> dict[str, object]:
        state = {name: x for name, x in vars(self).items() if name != "proto"}
        if isinstance(self._model, FileSnapshot):
            state["_model"] = bytes(self.content())
        return state

    @cached_property
    @rare_collections()
    def proto(self) -> onnx.ModelProto:
        """If it was parsed here, its large tensors stay in the bytes, where `read` finds them."""
        from lissom.frontend.onnx.files import parse_model

        if not isinstance(self._model, FileSnapshot | bytes):
            return self._model
        return parse_model(self.content(), self._subject)

    @property
    def nbytes(self) -> int:
        """The size of the file or the byte string, or else 0."""
        if isinstance(self._model, FileSnapshot):
            return self._model.version.size
        return len(self._model) if isinstance(self._model, bytes) else 0

    def content(self) -> memoryview:
        """The bytes of the file or the byte string."""
        if isinstance(self._model, bytes):
            return memoryview(self._model)
        assert isinstance(self._model, FileSnapshot)
        try:
            return self._model.content()
        except OSError as error:
            raise CompileError(f"{self._subject} cannot be read: {error}") from None

    def release_pages(self) -> None:
        """Gives up the memory that reading the file took."""
        if isinstance(self._model, FileSnapshot):
            self._model.release_pages()

    def memoized(self, question: object, answer: Callable[[], T]) -> T:
        """Keeps in the cache a fact about the protobuf. `question` must be fit for `digest`."""
        if self._digest is None:
            return answer()
        return store.memoized(digest(self._digest, question), answer)

    def data_locations(self) -> list[str]:
        """The files that hold external data, relative to the model's folder."""

        def find() -> list[str]:
            from lissom.frontend.onnx.graphs import data_locations

            return data_locations(self.proto)

        return self.memoized("data locations", find)

    def key(self) -> bytes:
        """Covers the protobuf, and the external data as it was at the first call."""
        if self._digest is None:
            raise NoDigestError("a protobuf that cannot be serialised")
        return digest(self._digest, [content for _, content in self._data_files.values()])

    def read(self, proto: onnx.ModelProto, **options: Any) -> Module:
        """Imports `proto`, which is this model's or derived from it. See `import_model`."""
        from lissom.frontend.onnx import import_model

        files = self._data_files
        for file, (version, expected) in files.items():
            # A new version need not have other bytes, as after `chmod`.
            if _version(file) != version and (now := _identify(file))[1] == expected:
                files[file] = now
        content = self.content() if isinstance(self._model, FileSnapshot | bytes) else None
        try:
            return import_model(proto, folder=self.folder, content=content, **options)
        finally:
            for file, (version, _) in files.items():
                if _version(file) != version:
                    raise CompileError(
                        f"the model's data file '{file}' has changed since it was loaded: "
                        "load the model again"
                    )

    def with_data(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        """A copy of `proto`, which is as for `read`, that holds all of its tensors' bytes."""
        from lissom.frontend.onnx.graphs import stored_tensors
        from lissom.frontend.onnx.weights import ExternalData, embed_data

        external = ExternalData(self.folder, self.content() if self.nbytes else None)
        (copy := type(proto)()).CopyFrom(proto)
        for tensor in stored_tensors(copy):
            if tensor.data_location == tensor.EXTERNAL:
                embed_data(tensor, external.region(tensor).read().tobytes())
        return copy

    @cached_property
    def _data_files(self) -> dict[Path, tuple[FileVersion | None, bytes | None]]:
        if self.folder is None:
            return {}
        inside = (name for name in self.data_locations() if stays_inside(name))
        return {(file := self.folder / name): _identify(file) for name in inside}


def _snapshot(path: Path) -> FileSnapshot:
    try:
        if path.is_dir():
            raise CompileError(f"'{path}' is a directory, not an ONNX model")
        if path.stat().st_size >= _MAX_PROTOBUF_BYTES:
            raise CompileError(
                f"'{path}' is not an ONNX model: one of 2 GB or more keeps its weights in "
                "other files"
            )
        return FileSnapshot(path)
    except FileNotFoundError:
        raise CompileError(f"'{path}' does not exist") from None
    except (OSError, ValueError) as error:
        raise CompileError(f"'{path}' cannot be read: {error}") from error


def _identify(file: Path) -> tuple[FileVersion | None, bytes | None]:
    """A file that cannot be read has no digest. If the importer needs it, it says what is wrong."""
    with contextlib.suppress(OSError, ValueError):
        if file.is_file():
            snapshot = FileSnapshot(file)
            return snapshot.version, snapshot.digest
    return None, None


def _version(file: Path) -> FileVersion | None:
    with contextlib.suppress(OSError, ValueError):
        if file.is_file() and os.access(file, os.R_OK):
            return FileVersion.of(file.stat())
    return None
