"""Compiles a module in a new process with an empty cache, and measures what that costs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lissom.measure.resources import tree_memory
from lissom.processes.worker import call_in_child
from lissom.runtime.device import Device, device_kinds
from lissom.runtime.paths import cache_folder
from lissom.suite.definitions import ABIS, CPU_NAMES, CompileTarget, ModuleGenerationConfig
from lissom.suite.results import ModuleResult
from lissom.suite.scratch import scratch_folder
from lissom.suite.sources import ModelSource, local_path


def unsupported(targets: Sequence[CompileTarget]) -> str | None:
    """Why Lissom cannot compile for one of the targets, or None."""
    for target in targets:
        if target.backend not in device_kinds():
            return f"Lissom has no back end for {target.backend}"
        if target.abi not in ABIS:
            return f"Lissom compiles for {' and '.join(ABIS)}, not for {target.abi}"
        known = CPU_NAMES if Device(target.backend).is_host else ("host", target.backend)
        if target.architecture.partition("+")[0] not in known:
            return f"Lissom has no target {target.architecture}"
    return None


def _target_names(targets: Sequence[CompileTarget], host: str) -> list[str]:
    cpu, _, accelerator = host.partition(",")

    def name(target: CompileTarget) -> str:
        if target.architecture not in ("host", target.backend):
            return target.architecture
        return cpu if Device(target.backend).is_host else accelerator or target.backend

    names = list(map(name, targets))
    return names if any(Device(x.backend).is_host for x in targets) else [*names, cpu]


def compile_options(config: ModuleGenerationConfig, host: str, folder: Path) -> dict[str, Any]:
    """The arguments of `lissom.compile`."""
    settings = config.compile_config
    return {
        "target": _target_names(settings.targets, host),
        "shapes": dict(config.imported_model.shapes),
        "precision": settings.precision,
        "tuning": settings.tuning and str(local_path(settings.tuning, folder)),
    }


def compile_module(
    config: ModuleGenerationConfig,
    source: ModelSource,
    host: str,
    folder: Path,
    file: Path,
    timeout: float,
) -> ModuleResult:
    """`host` is the CPU target that `host` stands for, with any accelerator's after a comma."""
    options, peak = compile_options(config, host, folder), 0

    def watch(process: int) -> None:
        nonlocal peak
        peak = max(peak, tree_memory(process))

    with scratch_folder(Path(cache_folder(), "suite")) as cache:
        start = time.monotonic()
        kernels, own_peak, notes = call_in_child(
            "lissom.suite.compile_process.compile_here",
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
