"""The model behind a session, which must stay the same for as long as variants are compiled."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import onnx

from lissom.compat.session_options import apply_options
from lissom.compat.variant import ModelVariant
from lissom.compilation import compile_model
from lissom.compiler.graph.ir import Module
from lissom.compiler.options import CompileOptions
from lissom.errors import CompileError
from lissom.frontend import hub
from lissom.frontend.onnx import import_model
from lissom.frontend.onnx.external import FileVersion
from lissom.frontend.onnx.files import parse_model, read_model
from lissom.frontend.onnx.limits import check_limits
from lissom.frontend.onnx.resolver import OperatorResolver
from lissom.frontend.readers import ModelSource, Params, Shapes
from lissom.runtime.executable import Executable

ModelArgument: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


class SessionModel:
    """Keeps its own protobuf, so the caller may change or delete the file or object."""

    def __init__(
        self, model: ModelArgument, options: object = None, precision: str = "f32"
    ) -> None:
        # A wrong precision is reported before the model is read, which can take long.
        self._precision = CompileOptions(precision=precision).precision
        self._folder: Path | None = None
        if isinstance(model, onnx.ModelProto):
            check_limits(model.graph, OperatorResolver(model))
            self.proto = onnx.ModelProto()
            self.proto.CopyFrom(model)
        elif isinstance(model, bytes):
            self.proto = parse_model(model, "the byte string")
        elif isinstance(model, str | os.PathLike):
            path = hub.resolve(model)
            self.proto, self._folder = read_model(path), path.absolute().parent
        else:
            raise CompileError(
                f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}"
            )
        apply_options(options, self.proto)
        self._versions: dict[Path, FileVersion | None] = {}
        if self._folder is not None:
            files = [self._folder / name for name in hub.data_locations(self.proto)]
            self._versions = {file: _version(file) for file in files}

    def compile(self, variant: ModelVariant) -> Executable:
        def read(params: Params, _shapes: Shapes) -> Module:
            return import_model(
                self.proto,
                params=params,
                declared_shapes=dict(variant.shapes),
                ranks=dict(variant.ranks),
                folder=self._folder,
            )

        options = CompileOptions(params=variant.params(), precision=self._precision)
        compilation = compile_model(ModelSource(read), options)
        for file, version in self._versions.items():
            if _version(file) != version:
                raise CompileError(
                    f"the model's data file '{file}' has changed since it was loaded: "
                    "load the model again"
                )
        return compilation.executable()


def _version(file: Path) -> FileVersion | None:
    try:
        return FileVersion.of(file.stat())
    except (OSError, ValueError):
        return None  # the importer says what is wrong with it
