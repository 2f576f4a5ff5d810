"""Imports the onnx package without ml_dtypes, which takes several times as long as all the rest.

onnx only uses it, and its own table of dtypes, inside functions that most models never need. They
are imported when such a function first runs.
"""

from __future__ import annotations

import importlib.util
import sys
from types import ModuleType

from lissom import forks

_DEFERRED = ("ml_dtypes", "onnx._mapping")
_IMPORTING = forks.barrier()


class _DeferredModule(ModuleType):
    """Stands for a module, and imports it when one of its names is used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name not in ("__path__", "__version__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)


def import_onnx() -> None:
    with _IMPORTING:
        if "onnx" in sys.modules or "ml_dtypes" in sys.modules:
            return
        stand_ins = [_DeferredModule(name) for name in _DEFERRED]
        stand_ins[0].__spec__ = importlib.util.find_spec("ml_dtypes")  # Other threads may ask.
        try:
            for module in stand_ins:
                sys.modules.setdefault(module.__name__, module)
            vars(importlib.import_module("onnx")).setdefault("_mapping", stand_ins[-1])
        finally:
            for module in stand_ins:
                module.withdraw()


import_onnx()
