"""Lissom compiles a deep-learning model once, for all its input sizes, and runs it fast."""

from typing import TYPE_CHECKING

from lissom.errors import (
    CancelledError,
    CompileError,
    Error,
    ExecutionError,
    InputError,
    LoadError,
    MemoryLimitError,
    TimeLimitError,
)
from lissom.runtime.device import Device, cpu
from lissom.runtime.executable import Executable
from lissom.runtime.files import load, load_module, save
from lissom.runtime.library import Library
from lissom.runtime.tensor import Tensor
from lissom.runtime.timing import BenchmarkResult, time_evaluator
from lissom.runtime.vm import VirtualMachine

__version__ = "0.1.0"

__all__ = [
    "BenchmarkResult",
    "CancelledError",
    "CompileError",
    "Device",
    "Error",
    "Executable",
    "ExecutionError",
    "InputError",
    "Library",
    "LoadError",
    "MemoryLimitError",
    "Tensor",
    "TimeLimitError",
    "VirtualMachine",
    "compile",
    "cpu",
    "load",
    "load_module",
    "save",
    "time_evaluator",
]

if TYPE_CHECKING:
    from lissom.api import compile  # noqa: A004
else:

    def __getattr__(name: str) -> object:
        # The compiler brings in ONNX and LLVM, which a process that only runs models never needs.
        if name == "compile":
            from lissom import api

            return api.compile
        raise AttributeError(f"module 'lissom' has no attribute {name!r}")
