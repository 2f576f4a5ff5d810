"""The CPUs that code can be generated for."""

from __future__ import annotations

import dataclasses
import functools
import platform
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding as llvm

from lissom.compiler.schedule.machine import Machine
from lissom.errors import CompileError


@dataclass(frozen=True)
class Target:
    name: str
    cpu: str
    """LLVM's name for the instruction set, which `features` spells out for the loader to check."""
    features: tuple[str, ...]
    machine: Machine
    tuning: str = "generic"
    """The processor whose instruction timings LLVM should assume."""
    architecture: str = "x86_64"

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def llvm_attributes(self) -> str:
        bits = 8 * self.machine.vector_bytes
        return (
            f'"target-cpu"="{self.cpu}" "tune-cpu"="{self.tuning}" "no-builtins" '
            f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        )


_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

TARGETS = {
    name: Target(name, name, features, machine)
    for name, features, machine in (
        ("x86-64-v2", _V2, Machine(16, 16, l2_bytes=256 << 10)),
        ("x86-64-v3", _V3, Machine(32, 16, l2_bytes=512 << 10)),
        ("x86-64-v4", _V4, Machine(64, 32, l2_bytes=1 << 20)),
    )
}


def find_target(name: str) -> Target:
    if name == "host":
        return _host()
    if name not in TARGETS:
        raise CompileError(f"unknown target {name!r}: choose from host, {', '.join(TARGETS)}")
    return TARGETS[name]


@functools.cache
def _host() -> Target:
    """The best level that this CPU has, tuned for it. The file runs on any CPU of that level."""
    present = llvm.get_host_cpu_features()
    usable = [t for t in TARGETS.values() if all(present.get(name) for name in t.features)]
    if not usable:
        raise CompileError(f"this {platform.machine()} CPU is none of {', '.join(TARGETS)}")
    best = max(usable, key=lambda target: len(target.features))
    machine = dataclasses.replace(best.machine, l2_bytes=_l2_bytes() or best.machine.l2_bytes)
    return dataclasses.replace(best, machine=machine, tuning=llvm.get_host_cpu_name())


def _l2_bytes() -> int | None:
    try:
        for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            if (cache / "level").read_text().strip() == "2":
                return int((cache / "size").read_text().strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        pass
    return None
