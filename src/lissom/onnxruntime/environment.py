"""ONNX Runtime's settings for the whole process, and what it reports about itself."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Mapping
from typing import TypeAlias

from lissom import _version
from lissom.onnxruntime.devices import OrtArenaCfg, OrtMemoryInfo, require_cpu
from lissom.onnxruntime.exceptions import failure

API_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface this package has."""
INFO, _WARNING, _FATAL = 1, 2, 4

LoggerCallback: TypeAlias = Callable[[int, str, str, str, str], object]


class _Settings:
    seed: int | None = None
    threads: int = 0
    """For sessions whose `use_per_session_threads` is off."""
    log_severity: int = _WARNING
    log_callback: LoggerCallback | None = None


settings = _Settings()


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"ORT Build Info: Lissom {_version.__version__}, with the interface of {API_VERSION}"


def print_debug_info() -> None:
    print(f"{get_build_info()}\nPython {sys.version}")


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Seeds the random operators of later sessions. The numbers are not ONNX Runtime's."""
    settings.seed = operator.index(seed) % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    settings.threads = operator.index(intra_op_num_threads)


def set_default_logger_severity(severity: int) -> None:
    if severity not in range(_FATAL + 1):
        raise failure(RuntimeError, f"a severity is from 0 (verbose) to 4 (fatal), not {severity}")
    settings.log_severity = severity


def set_default_logger_callback(callback: LoggerCallback | None, severity: int = _WARNING) -> None:
    if callback is not None and not callable(callback):
        raise failure(RuntimeError, f"the logger must be callable or None, not {callback!r:.60}")
    set_default_logger_severity(severity)
    settings.log_callback = callback


def log(severity: int, message: str, log_id: str, threshold: int) -> None:
    """A negative `threshold` means the process's own."""
    if severity < (settings.log_severity if threshold < 0 else threshold):
        return
    if (callback := settings.log_callback) is None:
        print(f"[{'VIWEF'[severity]}:lissom:{log_id}] {message}", file=sys.stderr)
        return
    with contextlib.suppress(Exception):  # A faulty logger must not stop the session.
        callback(severity, "lissom", log_id, __name__, message)


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, as in a release build of ONNX Runtime."""


def enable_telemetry_events() -> None:
    """Has no effect: Lissom reports nothing to anyone."""


def disable_telemetry_events() -> None:
    """Has no effect: Lissom reports nothing to anyone."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, as in ONNX Runtime for Linux CPUs."""


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Only checks the device. Each session has its own pool of memory."""
    require_cpu(memory._device())


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None
) -> None:
    create_and_register_allocator(memory, arena)
