"""The CPU targets that executables are built for, and the best one for this machine.

It needs no compiler, so a device that only runs models can say what to compile for.
"""

import contextlib
import functools
import itertools
from typing import Any, NamedTuple

from lissom import _core
from lissom._version import __version__


class Level(NamedTuple):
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
    """The first CPU's value in /proc/cpuinfo under any of those keys, or "unknown"."""
    return next((value for key, value in _first_cpuinfo() if key in keys), "unknown")


@functools.cache
def _first_cpuinfo() -> list[tuple[str, str]]:
    # Linux describes each CPU only as the file is read, which is slow for hundreds.
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        fields = (line.partition(":") for line in itertools.takewhile(str.strip, file))
        return [(key.strip(), value.strip()) for key, _, value in fields]
    return []


def l2_bytes() -> int | None:
    def read(index: int, name: str) -> str:
        with open(f"/sys/devices/system/cpu/cpu0/cache/index{index}/{name}") as file:
            return file.read().strip()

    with contextlib.suppress(OSError, ValueError):
        index = next(index for index in itertools.count() if read(index, "level") == "2")
        return int(read(index, "size").removesuffix("K")) << 10
    return None
