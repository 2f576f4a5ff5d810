"""The CPU targets that executables are built for, and the best one for this machine.

It needs no compiler, so a device that only runs models can say what to compile for.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lissom import _core
from lissom._version import __version__


@dataclass(frozen=True, slots=True)
class Level:
    """A baseline instruction set, such as x86-64-v3. Features have LLVM's names."""

    architecture: str
    features: tuple[str, ...]


_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

LEVELS = {
    "x86-64-v2": Level("x86_64", _V2),
    "x86-64-v3": Level("x86_64", _V3),
    "x86-64-v4": Level("x86_64", _V4),
    "aarch64": Level("aarch64", ("neon",)),
    "riscv64": Level("riscv64", ("m", "a", "f", "d", "c")),
}
"""The levels of one architecture are in ascending order."""

EXTENSIONS = {
    "x86-64-v3": ("avxvnni",),
    "x86-64-v4": ("avx512bf16", "avx512vnni"),
    "aarch64": ("bf16", "dotprod", "fullfp16", "i8mm"),
    "riscv64": ("v",),
}
"""The features that may follow a level's name, as in `aarch64+dotprod`."""

_REQUIRED_IF_PRESENT = ("v",)
"""Extensions that the host's target requires. No other one changes an f32 kernel, so requiring it
would only keep a file from running elsewhere."""
OPTIONAL = "?"
"""A suffix of a feature's name: the file needs the feature only if a kernel uses it."""


def host_target() -> str | None:
    """The name of the best target that this machine runs, if it runs any."""
    for name, level in reversed(LEVELS.items()):
        if level.architecture == _core.HOST_ARCHITECTURE and all(
            map(_core.host_has_feature, level.features)
        ):
            required = (x for x in EXTENSIONS.get(name, ()) if x in _REQUIRED_IF_PRESENT)
            return "+".join([name, *filter(_core.host_has_feature, required)])
    return None


def optional_host_features() -> str:
    """A suffix for `host_target()` that lets kernels use this machine's other extensions."""
    extensions = EXTENSIONS.get((host_target() or "").partition("+")[0], ())
    others = (name for name in extensions if name not in _REQUIRED_IF_PRESENT)
    return "".join(f"+{name}{OPTIONAL}" for name in filter(_core.host_has_feature, others))


def describe_host() -> dict[str, Any]:
    return {
        "target": host_target(),
        "offers": optional_host_features(),
        "architecture": _core.HOST_ARCHITECTURE,
        # Linux's names for it on x86-64, AArch64 and RISC-V.
        "processor": read_cpuinfo("model name", "CPU part", "uarch"),
        "cpus": _core.usable_cpus(),
        "version": __version__,
    }


def read_cpuinfo(*keys: str) -> str:
    """The first value in /proc/cpuinfo under any of those keys, or "unknown"."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines():
            key, _, value = line.partition(":")
            if key.strip() in keys:
                return value.strip()
    return "unknown"
