"""`install`, which gives this package and its modules ONNX Runtime's names."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType
from typing import NoReturn

from lissom import forks
from lissom.onnxruntime.refused import SUBMODULES
from lissom.substitution import environment, original

_OWN_NAME = __name__.rpartition(".")[0]
_ONLY_IN_SOME_BUILDS = ("training",)
"""Libraries search for these, and must find nothing."""

_lock = forks.Lock()


def install() -> None:
    """From here on, `import onnxruntime` gives `lissom.onnxruntime`, also in child processes.

    If ONNX Runtime is installed, it runs the models that Lissom refuses. Call this before importing
    the libraries that use it.
    """
    with _lock():
        was_imported = original.set_aside()
        sys.modules[original.NAME] = sys.modules[_OWN_NAME]
        if _SubmoduleFinder not in sys.meta_path:
            sys.meta_path.insert(0, _SubmoduleFinder)
        if not any(map(environment.is_site, sys.path)):
            sys.path.insert(0, environment.SITE)
        os.environ["PYTHONPATH"] = environment.python_path()
    if was_imported:
        message = "onnxruntime was imported before install(), and what imported it still uses it"
        warnings.warn(message, stacklevel=2)


class _SubmoduleFinder:
    """Takes the tools that are no part of inference from ONNX Runtime, and the rest from here."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # `from onnxruntime import tools` asks for the submodule under this package's own name.
        is_own_name = name.startswith(f"{_OWN_NAME}.")
        public = original.NAME + name[len(_OWN_NAME) :] if is_own_name else name
        package, _, rest = public.partition(".")
        if package != original.NAME or not rest:
            return None
        tool = next((x for x in SUBMODULES if f"{rest}.".startswith(f"{x}.")), None)
        load: Callable[[], ModuleType]
        if tool and original.has_module(public):
            load = partial(original.import_original, public)
        elif PathFinder.find_spec(name, path):
            if is_own_name:
                return None
            load = partial(importlib.import_module, f"{_OWN_NAME}.{rest}")
        elif tool and tool not in _ONLY_IN_SOME_BUILDS and not original.is_installed():
            load = partial(_refuse, public, SUBMODULES[tool])
        else:
            return None
        return ModuleSpec(name, _AliasLoader(load))  # type: ignore[arg-type]


class _AliasLoader:
    """Gives a module a second name. Loading its file again would make each class twice."""

    def __init__(self, load: Callable[[], ModuleType]) -> None:
        self._load = load

    def create_module(self, _spec: ModuleSpec) -> ModuleType:
        module = self._load()
        self._own_spec = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._own_spec  # Python has just replaced it

    def get_code(self, name: str) -> CodeType:
        """What `python -m` runs. Only ONNX Runtime has scripts."""
        script = f"from {original.__name__} import run_original; run_original({name!r})"
        return compile(script, name, "exec")


def _refuse(name: str, reason: str) -> NoReturn:
    raise ModuleNotFoundError(f"{name} needs ONNX Runtime itself: {reason}", name=name)
