"""The CPUs that code can be generated for."""

from __future__ import annotations

import dataclasses
import functools
import platform
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.llvm.dots import INSTRUCTIONS
from lissom.compiler.backends.llvm.toolchain import host_cpu_name
from lissom.compiler.loop.scalar import Fn
from lissom.errors import CompileError
from lissom.runtime.cpus import (
    EXTENSIONS,
    LEVELS,
    OPTIONAL,
    describe_host,
    host_target,
    l2_bytes,
    optional_host_features,
    read_cpuinfo,
)

_VECTORS_OF_RISCV = Machine(16, 32, l2_bytes=256 << 10)
"""The minimum that the V extension guarantees. The same code runs on longer vectors."""


@dataclass(frozen=True)
class CpuTarget:
    name: str
    architecture: str
    cpu: str
    """LLVM's name for the instruction set, which `features` spells out for the loader to check."""
    features: tuple[str, ...]
    machine: Machine
    tune_cpu: str = "generic"
    """The processor whose instruction timings LLVM should assume."""
    processor: str | None = None
    """The name of this machine's CPU, if the target is `host`."""
    optional_features: tuple[str, ...] = ()
    """Features that a file only requires if one of its kernels uses them."""

    def for_functions(self, functions: Collection[Fn]) -> CpuTarget:
        """This target, with the optional features that those functions use."""
        return self.with_features(x.feature for x in INSTRUCTIONS if x.fn in functions)

    def with_features(self, wanted: Iterable[str]) -> CpuTarget:
        added = sorted(set(wanted).intersection(self.optional_features).difference(self.features))
        name = "+".join([self.name, *added])
        return dataclasses.replace(self, name=name, features=(*self.features, *added))

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def llvm_features(self) -> str:
        # The erratum is a wrong 64-bit multiply-add straight after a load or a store.
        fixes = ["fix-cortex-a53-835769"] if self.architecture == "aarch64" else []
        # An x86-64 CPU that lacks the prefetch for writing ignores it.
        hints = ["prfchw"] if self.architecture == "x86_64" else []
        return ",".join(f"+{name}" for name in (*self.features, *fixes, *hints))

    @property
    def llvm_attributes(self) -> str:
        bits = 8 * self.machine.vector_bytes
        return (
            f'"target-cpu"="{self.cpu}" "tune-cpu"="{self.tune_cpu}" "no-builtins" '
            f'"target-features"="{self.llvm_features}" '
            f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        )


TARGETS = {
    name: CpuTarget(name, LEVELS[name].architecture, cpu, LEVELS[name].features, machine)
    for name, cpu, machine in (
        ("x86-64-v2", "x86-64-v2", Machine(16, 16, l2_bytes=256 << 10)),
        ("x86-64-v3", "x86-64-v3", Machine(32, 16, l2_bytes=512 << 10)),
        ("x86-64-v4", "x86-64-v4", Machine(64, 32, l2_bytes=1 << 20)),
        ("aarch64", "generic", Machine(16, 32, l2_bytes=512 << 10)),
        # Base RISC-V has no vectors, so pairs of its 32 scalar registers stand in for them.
        ("riscv64", "generic-rv64", Machine(8, 16, l2_bytes=256 << 10)),
    )
}


def find_targets(names: Sequence[str]) -> tuple[CpuTarget, ...]:
    """The best first, since the loader takes the first that the CPU can run."""
    # Where `host` is also named by its level, it is the better tuned of the two.
    found = map(find_target, sorted(names, key=lambda name: name == "host"))
    unique = {target.name: target for target in found}.values()
    return tuple(sorted(unique, key=lambda t: (t.architecture, -len(t.features), t.name)))


def find_target(name: str) -> CpuTarget:
    if name == "host":
        return _host()
    level, *additions = name.split("+")
    if level not in TARGETS:
        raise CompileError(f"unknown target {name!r}: choose from host, {', '.join(TARGETS)}")
    if not additions:
        return TARGETS[level]
    allowed = EXTENSIONS.get(level, ())
    if unknown := [
        feature for feature in additions if feature.removesuffix(OPTIONAL) not in allowed
    ]:
        choices = f"choose from {', '.join(allowed)}" if allowed else "it takes none"
        raise CompileError(f"target {level} has no feature {unknown[0]!r}: {choices}")
    optional_features = sorted({name.removesuffix(OPTIONAL) for name in additions} - set(additions))
    base, added = TARGETS[level], sorted({x for x in additions if not x.endswith(OPTIONAL)})
    dots = frozenset(x.fn for x in INSTRUCTIONS if x.feature in (*added, *optional_features))
    return dataclasses.replace(
        base,
        name="+".join([level, *added]),
        features=(*base.features, *added),
        machine=dataclasses.replace(_VECTORS_OF_RISCV if "v" in added else base.machine, dots=dots),
        optional_features=tuple(optional_features),
    )


@functools.cache
def _host() -> CpuTarget:
    """The best level that this CPU has, tuned for it. The file runs on any CPU of that level."""
    name = host_target()
    if name is None:
        raise CompileError(f"this {platform.machine()} CPU is none of {', '.join(TARGETS)}")
    best = find_target(name + optional_host_features())
    vendor = read_cpuinfo("vendor_id")
    machine = dataclasses.replace(
        best.machine,
        l2_bytes=l2_bytes() or best.machine.l2_bytes,
        prefetches_by_page=vendor == "GenuineIntel",
        has_slow_gathers=vendor == "AuthenticAMD",
        has_separate_adders=host_cpu_name() == "znver5" and best.machine.vector_bytes == 64,
    )
    return dataclasses.replace(
        best, machine=machine, tune_cpu=host_cpu_name(), processor=describe_host()["processor"]
    )
