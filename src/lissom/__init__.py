"""Lissom compiles a deep-learning model once, for all its input sizes, and runs it fast."""

import importlib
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
from lissom.language.annotations import bool_, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from lissom.language.decorators import data, function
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
    "InferenceSession",
    "InputError",
    "Library",
    "LoadError",
    "MemoryLimitError",
    "Tensor",
    "TimeLimitError",
    "VirtualMachine",
    "bool_",
    "compile",
    "cpu",
    "data",
    "f32",
    "f64",
    "function",
    "i8",
    "i16",
    "i32",
    "i64",
    "load",
    "load_module",
    "onnx_backend",
    "ops",
    "prelude",
    "save",
    "time_evaluator",
    "u8",
    "u16",
    "u32",
    "u64",
]

if TYPE_CHECKING:
    from lissom import onnx_backend, ops, prelude
    from lissom.api import compile  # noqa: A004
    from lissom.compat.session import InferenceSession
else:

    def __getattr__(name: str) -> object:
        # The compiler brings in ONNX and LLVM, which a process that only runs models never needs.
        if name == "compile":
            return importlib.import_module("lissom.api").compile
        if name == "InferenceSession":
            return importlib.import_module("lissom.compat.session").InferenceSession
        if name in ("onnx_backend", "ops", "prelude"):
            return importlib.import_module(f"lissom.{name}")
        raise AttributeError(f"module 'lissom' has no attribute {name!r}")
