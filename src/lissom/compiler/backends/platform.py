"""All that one executable is compiled for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lissom.compiler.backends.cpu.target import Target, find_targets
from lissom.compiler.backends.opencl.target import GpuTarget, find_gpu_target, is_gpu_target
from lissom.errors import CompileError

AnyTarget: TypeAlias = Target | GpuTarget


@dataclass(frozen=True)
class Platform:
    cpus: Sequence[Target]
    gpu: GpuTarget | None = None

    @property
    def targets(self) -> list[AnyTarget]:
        """The one that does the work first."""
        return [*filter(None, [self.gpu]), *self.cpus]


def find_platform(target: str | Sequence[str], host: str | Sequence[str] | None = None) -> Platform:
    """The CPUs beside a GPU are the `host`, or the rest of the list, or else this machine's."""
    names: Sequence[Any] = target if isinstance(target, list | tuple) else [target]
    gpus = list(dict.fromkeys(filter(is_gpu_target, names)))
    if not gpus:
        if host is not None:
            raise CompileError(f"target_host={host!r} needs a GPU target, and {target!r} is none")
        return Platform(find_targets(target))
    cpus = [name for name in names if name not in gpus]
    if len(gpus) > 1:
        raise CompileError(f"a file has one GPU target, not {' and '.join(gpus)}")
    if cpus and host is not None:
        raise CompileError("name the CPU in target_host or in the list of targets, not in both")
    if is_gpu_target(host):
        raise CompileError(f"target_host is a CPU, not {host!r}")
    return Platform(
        find_targets(cpus or ("host" if host is None else host)), find_gpu_target(*gpus)
    )
