"""The model behind a session, which must stay the same for as long as variants are compiled."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

import onnx

from lissom.compat.options import apply_options
from lissom.compiler.options import CompileOptions
from lissom.driver import compile_model
from lissom.errors import CompileError
from lissom.frontend import hub
from lissom.frontend.onnx import import_model
from lissom.frontend.onnx.external import Stamp
from lissom.frontend.onnx.files import parse_model, read_model
from lissom.frontend.onnx.library import Library
from lissom.frontend.onnx.limits import check_limits
from lissom.frontend.readers import ModelSource
from lissom.runtime.executable import Executable

Origin: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


class Source:
    """It owns its protobuf, so the caller's file or object may change or go."""

    def __init__(self, origin: Origin, options: object = None, precision: str = "f32") -> None:
        self._precision = CompileOptions(
            precision=precision
        ).precision  # checked before a long import
        self._folder: Path | None = None
        if isinstance(origin, onnx.ModelProto):
            check_limits(origin.graph, Library(origin))
            self.model = copy_of(origin)
        elif isinstance(origin, bytes):
            self.model = parse_model(origin, "the byte string")
        elif isinstance(origin, str | os.PathLike):
            path = hub.resolve(origin)
            self.model, self._folder = read_model(path), path.absolute().parent
        else:
            raise CompileError(
                f"a model is a path, bytes or an onnx.ModelProto, not {type(origin).__name__}"
            )
        apply_options(options, self.model)
        self._stamps: dict[Path, Stamp | None] = {}
        if self._folder is not None:
            files = [self._folder / name for name in hub.data_locations(self.model)]
            self._stamps = {file: _stamp(file) for file in files}

    def compile(
        self,
        model: onnx.ModelProto,
        params: Mapping[str, object],
        ranks: Mapping[str, Collection[int]],
    ) -> Executable:
        """`model` is this source's, or an edited copy."""
        source = ModelSource(
            lambda fixed, _shapes: import_model(
                model, params=fixed, ranks=ranks, folder=self._folder
            )
        )
        compilation = compile_model(
            source, CompileOptions(params=params, precision=self._precision)
        )
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise CompileError(
                    f"the model's data file '{file}' has changed since it was loaded: "
                    "load the model again"
                )
        return compilation.executable()


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _stamp(file: Path) -> Stamp | None:
    try:
        return Stamp.of(file.stat())
    except (OSError, ValueError):
        return None  # the importer says what is wrong with it
