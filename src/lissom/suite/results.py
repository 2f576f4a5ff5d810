"""What a run of a suite leaves in its file. docs/suites.md describes the format."""

from __future__ import annotations

import json
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from lissom.errors import Error
from lissom.runtime.paths import PathLike, write_atomically
from lissom.suite.files import read_text
from lissom.suite.forms import Form, FrozenMap, plain, within

FORMAT_VERSION = 1
_FORMAT = "lissom suite results"


@dataclass(frozen=True, kw_only=True)
class Hardware(Form):
    processor: str
    architecture: str
    target: str | None
    cpus: int
    version: str
    """Of the Lissom that ran there."""
    accelerator: str | None = None
    """The name of the OpenCL device that a run used."""


@dataclass(frozen=True, kw_only=True)
class ModuleResult(Form):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str = ""
    source_checksum: str | None = None
    fingerprint: str | None = None
    compile_seconds: float | None = None
    compile_peak_bytes: int | None = None
    file_bytes: int | None = None
    kernels: int | None = None


@dataclass(frozen=True, kw_only=True)
class Turn(Form):
    """What one new process measured."""

    samples: Sequence[float]
    fastest_seconds: float
    stolen_share: float = 0
    """Of the CPU time that the machine wanted, the part that its hypervisor gave to others."""
    peak_bytes: int
    first_result_seconds: float | None = None
    share_of_limit: float | None = None

    def _finish(self) -> None:
        if min([*(self.samples or [0]), self.fastest_seconds]) <= 0:
            raise Error("a turn's times must be positive")


@dataclass(frozen=True, kw_only=True)
class RunResult(Form):
    name: str
    tool: str
    device: str
    status: Literal["pending", "ok", "wrong", "failed", "skipped"] = "pending"
    detail: str = ""
    case: str = ""
    """The same for the runs that do the same work, whatever their tools."""
    fingerprint: str | None = None
    module: str | None = None
    hardware: Hardware | None = None
    threads: int | None = None
    reference: str | None = None
    error: float | None = None
    activation_bytes: int | None = None
    share_of_limit: float | None = None
    """The turns' median, since a machine's speed can change between a profile and its limits."""
    turns: Sequence[Turn] = ()

    @property
    def title(self) -> str:
        by_tool = "" if self.tool == "lissom" else f", {self.tool}"
        return self.name + by_tool + ("" if self.device == "host" else f" on {self.device}")

    @property
    def seconds(self) -> float | None:
        """The median of the best turn. A slow spell can cover most of the others."""
        return min((statistics.median(turn.samples) for turn in self.turns), default=None)

    @property
    def peak_bytes(self) -> float | None:
        return statistics.median(turn.peak_bytes for turn in self.turns) if self.turns else None

    @property
    def first_result_seconds(self) -> float | None:
        times = [turn.first_result_seconds for turn in self.turns if turn.first_result_seconds]
        return statistics.median(times) if times else None

    def _with_turn(self, turn: Turn) -> RunResult:
        turns = [*self.turns, turn]
        shares = [x.share_of_limit for x in turns if x.share_of_limit is not None]
        share = statistics.median(shares) if shares else self.share_of_limit
        return replace(self, turns=turns, share_of_limit=share)


@dataclass(frozen=True, kw_only=True)
class Results(Form):
    """`modules` and `runs` are by their configurations' ids."""

    started: str
    is_complete: bool = False
    versions: Mapping[str, str]
    hardware: Hardware
    """Of the machine that compiled."""
    modules: Mapping[str, ModuleResult] = field(default_factory=FrozenMap)
    runs: Mapping[str, RunResult] = field(default_factory=FrozenMap)

    @property
    def failures(self) -> list[str]:
        """A line for each module and run that failed or gave a wrong result."""
        modules = [(x.name, x) for x in self.modules.values()]
        named: list[tuple[str, ModuleResult | RunResult]]
        named = [*modules, *((x.title, x) for x in self.runs.values())]
        return [f"{name}: {x.detail}" for name, x in named if x.status in ("failed", "wrong")]

    def json(self) -> str:
        return json.dumps({"format": _FORMAT, "version": FORMAT_VERSION} | plain(self), indent=1)


def load_results(path: PathLike) -> Results:
    """What `run_suite` wrote, even if it was interrupted."""
    file = Path(os.fsdecode(path))
    text = read_text(file)
    with within(str(file)):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
            raise Error("it does not hold the results of `lissom suite run`")
        if (version := document.pop("version", None)) != FORMAT_VERSION:
            raise Error(f"its version is {version!r}, and this Lissom reads {FORMAT_VERSION}")
        return Results._of(document)


def save_results(results: Results, path: Path) -> None:
    write_atomically(path, memoryview(f"{results.json()}\n".encode()))
