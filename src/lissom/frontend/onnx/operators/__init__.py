"""The converters, one module for each family of operators. Importing a module registers them."""

import importlib
import pkgutil

from lissom.frontend.onnx.registry import CONVERTERS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["CONVERTERS"]
