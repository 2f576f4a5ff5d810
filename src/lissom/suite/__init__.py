"""Benchmark suites: defined once, run on each device, and compared. See docs/guides/suites.md."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Comparison",
    "CompileConfig",
    "CompileTarget",
    "DeviceSpec",
    "E2EModelRunConfig",
    "HostEnvironment",
    "ImportedModel",
    "Model",
    "ModelInputData",
    "ModuleExecutionConfig",
    "ModuleGenerationConfig",
    "Results",
    "Suite",
    "builtin_suite",
    "compare_results",
    "export_compilation",
    "export_execution",
    "filter_and_group_run_configs",
    "load_results",
    "load_suite",
    "run_suite",
]

if TYPE_CHECKING:
    from lissom.suite.builtin.catalog import builtin_suite
    from lissom.suite.comparison import Comparison, compare_results
    from lissom.suite.definitions import (
        CompileConfig,
        CompileTarget,
        DeviceSpec,
        E2EModelRunConfig,
        HostEnvironment,
        ImportedModel,
        Model,
        ModelInputData,
        ModuleExecutionConfig,
        ModuleGenerationConfig,
    )
    from lissom.suite.exports import export_compilation, export_execution
    from lissom.suite.files import load_suite
    from lissom.suite.results import Results, load_results
    from lissom.suite.runner import run_suite
    from lissom.suite.selection import Suite, filter_and_group_run_configs
else:
    # A process whose start is being timed imports this package too.
    _HOMES = dict.fromkeys(__all__, "definitions") | {
        "builtin_suite": "builtin.catalog",
        "load_suite": "files",
        "run_suite": "runner",
        **dict.fromkeys(("Comparison", "compare_results"), "comparison"),
        **dict.fromkeys(("export_compilation", "export_execution"), "exports"),
        **dict.fromkeys(("Results", "load_results"), "results"),
        **dict.fromkeys(("Suite", "filter_and_group_run_configs"), "selection"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
