"""The table of readers, each of which turns one format of models into graph IR.

A reader imports its frontend on first use, so that no format pays for another's libraries.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from lissom.errors import CompileError
from lissom.frontend import hub
from lissom.frontend.onnx_source import OnnxSource
from lissom.garbage import rare_collections
from lissom.language.decorators import ScriptFunction
from lissom.runtime.float_mode import default_float_mode

if TYPE_CHECKING:
    from lissom.compiler.graph.ir import Module

Params: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]


class Reader(NamedTuple):
    name: str
    read: Callable[[Any, Params, Shapes], Module]
    """Takes a `Path` with one of the suffixes, or an object that the reader accepts."""
    suffixes: tuple[str, ...] = ()
    accepts: Callable[[object], bool] = lambda _model: False
    identify: Callable[[Any], tuple[Any, Callable[[], bytes] | None]] = lambda model: (model, None)
    """Gives what to pass to `read`, and a `ModelSource.key` for that."""


class ModelSource(NamedTuple):
    """A model that is ready to be read. Sessions and `torch.compile` make their own."""

    read: Callable[[Params, Shapes], Module]
    key: Callable[[], bytes] | None = None
    """The digest of all else that `read` depends on, so that the cache can skip it.

    Without one, or if it raises `NoDigestError`, the model is read and then looked up by its IR.
    """
    nbytes: int = 0
    """The size of its file, if that is known. It hints at how long a compilation will take."""


def _is_instance(model: object, package: str, find_class: Callable[[Any], type]) -> bool:
    """Whoever holds one of a package's objects has imported that package."""
    return package in sys.modules and isinstance(model, find_class(sys.modules[package]))


def _identify_onnx(model: Any) -> tuple[OnnxSource, Callable[[], bytes]]:
    source = OnnxSource(model)
    return source, source.key


def _read_onnx(source: OnnxSource, params: Params, shapes: Shapes) -> Module:
    return source.read(source.proto, params=params, shapes=shapes)


def _identify_torch(model: Any) -> tuple[Any, Callable[[], bytes] | None]:
    from lissom.frontend.torch.files import file_key

    return model, file_key(model) if isinstance(model, Path) else None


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
    "onnx",
    _read_onnx,
    (".onnx",),
    lambda x: _is_instance(x, "onnx", lambda onnx: onnx.ModelProto),
    _identify_onnx,
)
READERS = [
    ONNX,
    Reader(
        "pt2",
        _read_torch,
        (".pt2",),
        lambda x: _is_instance(x, "torch", lambda torch: torch.export.ExportedProgram),
        _identify_torch,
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
    return open_model(model).read(params or {}, shapes or {})


def open_model(model: object) -> ModelSource:
    if isinstance(model, ModelSource):
        return model
    if isinstance(model, str | os.PathLike):
        reader = reader_of_file(model := hub.resolve(model))
    else:
        reader = _reader_of_object(model)
    opened, key = reader.identify(model)
    nbytes = opened.nbytes if isinstance(opened, OnnxSource) else 0
    return ModelSource(partial(reader.read, opened), key, nbytes)


def _reader_of_object(model: object) -> Reader:
    for reader in READERS:
        if reader.accepts(model):
            return reader
    if _is_instance(model, "torch", lambda torch: torch.nn.Module):
        raise CompileError("export the module first: torch.export.export(model, example_inputs)")
    raise CompileError(
        "a model is a path, an hf:// address, an onnx.ModelProto, an ExportedProgram, a "
        f"@lissom.function or a list of those, not {type(model).__name__}"
    )
