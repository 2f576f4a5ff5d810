"""Imports the real ONNX Runtime while its name is taken.

Its modules import each other by absolute names. So they are loaded under a private name, with an
`__import__` of their own that turns `onnxruntime` into that name.
"""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from types import ModuleType

from lissom.substitution.environment import is_site

NAME = "onnxruntime"
_PRIVATE_NAME = "_original_onnxruntime"


def is_replaced() -> bool:
    """Whether `import onnxruntime` gives Lissom's module."""
    return _PrivateFinder in sys.meta_path or any(map(is_site, sys.path))


def is_installed() -> bool:
    return _PRIVATE_NAME in sys.modules or _location() is not None


def import_original(name: str = NAME) -> ModuleType:
    """ONNX Runtime's module `name`, with usage reports off, whether or not Lissom is in its place.

    Raises:
        ImportError: It is not installed, or it is broken.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if not is_replaced():
        return importlib.import_module(name)
    importlib.import_module(NAME)  # completes the substitution, if nothing else has
    if not is_installed():
        raise ModuleNotFoundError("ONNX Runtime is not installed", name=name)
    return importlib.import_module(_private(name))


def run_original(name: str) -> None:
    """Runs one of ONNX Runtime's scripts, as `python -m` does."""
    import runpy

    import_original()
    runpy.run_module(_private(name), _private_globals(), "__main__", alter_sys=True)


def has_module(name: str) -> bool:
    """Whether the ONNX Runtime that has been set aside has that submodule."""
    if not is_installed():
        return False
    import_original(name.rpartition(".")[0])
    return find_spec(_private(name)) is not None


def set_aside() -> bool:
    """Frees ONNX Runtime's names, and returns whether it had been imported under them."""
    if _PrivateFinder not in sys.meta_path:
        sys.meta_path.insert(0, _PrivateFinder)
    if not _is_original(getattr(sys.modules.get(NAME), "__spec__", None)):
        return False
    for name in [name for name in sys.modules if _private(name) != name]:
        sys.modules[_private(name)] = sys.modules.pop(name)
    return True


def _private(name: str) -> str:
    return _PRIVATE_NAME + name[len(NAME) :] if name.partition(".")[0] == NAME else name


def _is_original(spec: ModuleSpec | None) -> bool:
    """Lissom's stand-in is no package, and a folder that `pip uninstall` left has no origin."""
    return bool(spec and spec.name == NAME and spec.origin and spec.submodule_search_locations)


def _location() -> str | None:
    spec = PathFinder.find_spec(NAME, [folder for folder in sys.path if not is_site(folder)])
    return spec.origin if spec and _is_original(spec) else None


def _import_privately(
    name: str,
    globals: Mapping[str, object] | None = None,  # noqa: A002
    locals: Mapping[str, object] | None = None,  # noqa: A002
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    return builtins.__import__(name if level else _private(name), globals, locals, fromlist, level)


def _private_globals() -> dict[str, object]:
    return {"__builtins__": {**vars(builtins), "__import__": _import_privately}}


def _accept_any_level(module: ModuleType) -> None:
    """A program passes Lissom's `GraphOptimizationLevel` to tools, which put it in real options."""
    level = module.SessionOptions.graph_optimization_level
    module.SessionOptions.graph_optimization_level = level.setter(
        lambda options, value: level.fset(options, module.GraphOptimizationLevel(int(value)))
    )


class _PrivateLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_private_globals())
        super().exec_module(module)
        if module.__name__ == _PRIVATE_NAME:
            _accept_any_level(module)


class _PrivateFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == _PRIVATE_NAME and (location := _location()):
            spec = spec_from_file_location(name, location)
        elif name.startswith(f"{_PRIVATE_NAME}."):
            spec = PathFinder.find_spec(name, path)
        else:
            return None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PrivateLoader(name, spec.loader.path)
        return spec
