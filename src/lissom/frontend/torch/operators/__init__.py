"""The converters. Importing a module of this package registers those that it holds."""

import importlib
import pkgutil

from lissom.frontend.torch.registry import CONVERTERS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["CONVERTERS"]
