"""Compiles a module in a new process with an empty cache, and measures what that costs."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lissom
from lissom.processes.worker import call_in_child
from lissom.profiling.turn import peak_memory
from lissom.runtime.paths import cache_folder
from lissom.suite.definitions import ABIS, CPU_NAMES, CompileTarget, ModuleGenerationConfig
from lissom.suite.results import ModuleResult
from lissom.suite.scratch import scratch_folder
from lissom.suite.sources import ModelSource, local_path

_ARCHITECTURES = {"cpu": CPU_NAMES, "opencl": ("host", "opencl")}


def unsupported(targets: Sequence[CompileTarget]) -> str | None:
    for target in targets:
        if target.backend not in _ARCHITECTURES:
            return f"Lissom has no back end for {target.backend}"
        if target.abi not in ABIS:
            return f"Lissom compiles for {' and '.join(ABIS)}, not for {target.abi}"
        if target.architecture.partition("+")[0] not in _ARCHITECTURES[target.backend]:
            return f"Lissom has no target {target.architecture}"
    return None


def _target_names(targets: Sequence[CompileTarget], host: str) -> list[str]:
    cpu, _, gpu = host.partition(",")
    own = {("cpu", "host"): cpu} | {
        ("opencl", x): gpu or "opencl" for x in _ARCHITECTURES["opencl"]
    }
    names = [own.get((x.backend, x.architecture), x.architecture) for x in targets]
    return names if any(x.backend == "cpu" for x in targets) else [*names, cpu]


def compile_module(
    config: ModuleGenerationConfig,
    source: ModelSource,
    host: str,
    folder: Path,
    file: Path,
    timeout: float,
) -> ModuleResult:
    """`host` is the target that takes the place of that name, with any GPU's after a comma."""
    settings, peak = config.compile_config, 0
    options = {
        "target": _target_names(settings.targets, host),
        "shapes": dict(config.imported_model.shapes),
        "precision": settings.precision,
        "tuning": settings.tuning and local_path(settings.tuning, folder),
    }

    def watch(process: int) -> None:
        nonlocal peak
        peak = max(peak, tree_memory(process))

    with scratch_folder(Path(cache_folder(), "suite")) as cache:
        start = time.monotonic()
        kernels, own_peak, notes = call_in_child(
            f"{__name__}.compile_here",
            *(source, options, file),
            environment={"LISSOM_CACHE": str(cache)},
            timeout=timeout,
            watch=watch,
        )
        seconds = time.monotonic() - start
    return ModuleResult(
        name=config.name,
        status="ok",
        detail="; ".join(notes),
        source_checksum=source.checksum,
        compile_seconds=seconds,
        compile_peak_bytes=max(peak, own_peak),
        file_bytes=file.stat().st_size,
        kernels=kernels,
    )


def compile_here(
    source: ModelSource, options: dict[str, Any], file: Path
) -> tuple[int, int, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        exe = lissom.compile(source.model(), **options)
    lissom.save(exe, file)
    notes = [str(x.message) for x in caught if x.category is lissom.TuningWarning]
    return len(exe.primitive_ops), peak_memory(), notes


def tree_memory(root: int) -> int:
    """What a process has resident, and what its children add: their libraries are the same."""
    return _status(root, "VmRSS") + sum(_status(child, "RssAnon") for child in _children(root))


def _children(parent: int) -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # the process has just ended
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


def _status(process: int, field: str) -> int:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024
    return 0
