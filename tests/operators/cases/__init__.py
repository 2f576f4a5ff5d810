"""The table of operator cases, one module for each family."""

import importlib
import pkgutil

CASES = [
    case
    for family in pkgutil.iter_modules(__path__)
    for case in getattr(importlib.import_module(f"{__name__}.{family.name}"), "CASES", ())
]
