"""Finds what a definition's `source` stands for."""

from __future__ import annotations

import hashlib
import importlib.util
import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lissom.errors import Error
from lissom.frontend import hub
from lissom.suite.choices import pick, unknown

if TYPE_CHECKING:  # compile_process imports this module
    from lissom.suite.definitions import Model

_PROGRAMS = {"tree-lstm": "lissom.suite.builtin.programs:tree_lstm"}


@dataclass(frozen=True)
class ModelSource:
    kind: str
    """A source type, but never `builtin`."""
    location: str
    """A local file, or for Python `file.py:name` or `module:name`."""
    checksum: str | None
    fingerprint: str
    """Unlike the checksum, it covers external data too."""

    def model(self) -> Any:
        """The model, in a form that `lissom.compile` takes."""
        return python_object(self.location) if self.kind == "python" else Path(self.location)


def fetch(model: Model, folder: Path) -> ModelSource:
    kind, location, file = str(model.source_type), model.source, None
    if kind == "builtin":
        from lissom.suite.builtin.models import MODELS, model_path

        name = pick("built-in model", location, [*MODELS, *_PROGRAMS])
        kind, location = (
            ("python", _PROGRAMS[name]) if name in _PROGRAMS else ("onnx", str(model_path(name)))
        )
    if kind == "python":
        location = python_location(location, folder)
        file = Path(home) if (home := location.rpartition(":")[0]).endswith(".py") else None
    else:
        file = (
            hub.resolve(location, for_peers=True)
            if location.startswith(hub.SCHEME)
            else local_path(location, folder)
        )
        location = str(file)
    checksum = _checksum(file) if file else None
    if model.checksum not in (None, checksum):
        raise Error(
            f"wrong checksum {model.checksum} for the model {model.id!r}: "
            + (f"that of '{model.source}' is {checksum}" if file else "a module has none")
        )
    external = hub.external_data_paths(file) if file and kind == "onnx" else []
    data = [path for name in external if (path := Path(location).parent / name).is_file()]
    return ModelSource(kind, location, checksum, fingerprint_of(checksum, *data))


def fingerprint_of(*parts: Path | str | None) -> str:
    """A short hash of texts, and of the contents of files."""
    texts = [_checksum(part) if isinstance(part, Path) else part for part in parts]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]


def local_path(text: str, folder: Path) -> Path:
    if "://" in text:
        raise Error(f"cannot fetch '{text}': give a path, or an {hub.SCHEME} address")
    path = folder / Path(text).expanduser()
    if not path.is_file():
        raise Error(f"there is no file '{path}'")
    return path


def python_location(text: str, folder: Path) -> str:
    home, _, name = text.rpartition(":")
    if not home or not name.isidentifier():
        raise Error(f"a Python source is 'file.py:name' or 'module:name', not {text!r}")
    return f"{local_path(home, folder)}:{name}" if home.endswith(".py") else text


def python_object(location: str) -> Any:
    home, _, name = location.rpartition(":")
    module = _import_file(home) if home.endswith(".py") else pkgutil.resolve_name(home)
    if not hasattr(module, name):
        raise unknown(f"name in {home}:", name, (x for x in vars(module) if x[0] != "_"))
    return getattr(module, name)


def _import_file(file: str) -> Any:
    """Imports it once per process, so that a model and its inputs share their classes."""
    name = f"_lissom_suite_{hashlib.sha256(file.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        specification = importlib.util.spec_from_file_location(name, file)
        assert specification is not None
        assert specification.loader is not None
        sys.path.append(str(Path(file).parent))
        sys.modules[name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
