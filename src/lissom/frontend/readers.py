"""The table of readers, each of which turns one format of models into graph IR.

A reader imports its frontend on first use, so that no format pays for another's libraries.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from lissom.compiler.graph.ir import Module
from lissom.errors import CompileError
from lissom.frontend import hub
from lissom.garbage import rare_collections
from lissom.language.decorators import ScriptFunction
from lissom.runtime.float_mode import default_float_mode

Params: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]


@dataclass(frozen=True)
class Reader:
    name: str
    read: Callable[[Any, Params, Shapes], Module]
    """Takes a `Path` with one of the suffixes, or an object that the reader accepts."""
    suffixes: tuple[str, ...] = ()
    accepts: Callable[[object], bool] = lambda _model: False


@dataclass(frozen=True)
class ModelSource:
    """A model that brings its own reader, as those of sessions and of `torch.compile` do."""

    read: Callable[[Params, Shapes], Module]


def _is_instance(model: object, package: str, find_class: Callable[[Any], type]) -> bool:
    """Whoever holds one of a package's objects has imported that package."""
    return package in sys.modules and isinstance(model, find_class(sys.modules[package]))


def _read_onnx(model: Any, params: Params, shapes: Shapes) -> Module:
    from lissom.frontend.onnx import import_model

    return import_model(model, params=params, shapes=shapes)


def _read_torch(model: Any, params: Params, shapes: Shapes) -> Module:
    from lissom.frontend.torch.files import read_program

    program = read_program(model) if isinstance(model, Path) else model
    from lissom.frontend.torch.program import import_program  # needs PyTorch, as checked above

    return import_program(program, params, shapes)


def _read_text(path: Path, params: Params, shapes: Shapes) -> Module:
    from lissom.frontend.text import import_text_file

    return import_text_file(path, params, shapes)


def _as_functions(model: object) -> Sequence[ScriptFunction]:
    given: Sequence[Any] = model if isinstance(model, list | tuple) else [model]
    return given if all(isinstance(item, ScriptFunction) for item in given) else ()


def _read_functions(model: object, params: Params, shapes: Shapes) -> Module:
    from lissom.frontend.script.entry import import_functions

    return import_functions(_as_functions(model), params, shapes)


ONNX = Reader(
    "onnx", _read_onnx, (".onnx",), lambda x: _is_instance(x, "onnx", lambda onnx: onnx.ModelProto)
)
READERS = [
    ONNX,
    Reader(
        "pt2",
        _read_torch,
        (".pt2",),
        lambda x: _is_instance(x, "torch", lambda torch: torch.export.ExportedProgram),
    ),
    Reader("lir", _read_text, (".lir",)),
    Reader("python", _read_functions, accepts=lambda x: bool(_as_functions(x))),
]


def reader_of_file(path: Path) -> Reader:
    """A file with an unknown suffix is taken for ONNX."""
    return next((x for x in READERS if path.suffix.lower() in x.suffixes), ONNX)


@rare_collections()
@default_float_mode()  # the frontends fold constants too
def read_model(model: object, params: Params | None = None, shapes: Shapes | None = None) -> Module:
    params, shapes = params or {}, shapes or {}
    if isinstance(model, ModelSource):
        return model.read(params, shapes)
    if isinstance(model, str | os.PathLike):
        path = hub.resolve(model)
        return reader_of_file(path).read(path, params, shapes)
    for reader in READERS:
        if reader.accepts(model):
            return reader.read(model, params, shapes)
    if _is_instance(model, "torch", lambda torch: torch.nn.Module):
        raise CompileError("export the module first: torch.export.export(model, example_inputs)")
    raise CompileError(
        "a model is a path, an hf:// address, an onnx.ModelProto, an ExportedProgram, a "
        f"@lissom.function or a list of those, not {type(model).__name__}"
    )
