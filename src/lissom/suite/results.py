"""What a run of a suite leaves in its file. docs/guides/suites.md describes the format."""

import json
import os
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from lissom.errors import Error
from lissom.runtime.paths import PathLike, write_atomically
from lissom.suite.files import read_text
from lissom.suite.validation import (
    ByName,
    Choice,
    Flag,
    FrozenMap,
    Integer,
    Many,
    Number,
    Record,
    Text,
    check_version,
    to_json,
    within,
)

FORMAT_VERSION = 2
_FORMAT = "lissom suite results"


class Hardware(Record, kw_only=True):
    processor: Text
    architecture: Text
    target: Text | None
    cpus: Integer
    version: Text
    """The version of Lissom that ran there."""
    accelerator: Text | None = None
    """The name of the accelerator that a run used."""


class ModuleResult(Record, kw_only=True):
    name: Text
    status: Choice[Literal["ok", "failed", "skipped"]]
    detail: Text = ""
    source_checksum: Text | None = None
    fingerprint: Text | None = None
    compile_seconds: Number | None = None
    compile_peak_bytes: Integer | None = None
    file_bytes: Integer | None = None
    kernels: Integer | None = None


class Turn(Record, kw_only=True):
    """The measurements of one process. A run takes several turns, each in a new process."""

    samples: Many[Number]
    fastest_seconds: Number
    stolen_share: Number = 0.0
    """The share of CPU time that a hypervisor withheld (Linux's steal time)."""
    peak_bytes: Integer
    first_result_seconds: Number | None = None
    share_of_limit: Number | None = None
    first_start_seconds: Number | None = None
    """For a run that measures starts. The other fields are then those of the second start."""
    first_start_peak_bytes: Integer | None = None

    def __post_init__(self) -> None:
        if min([*(self.samples or [0]), self.fastest_seconds]) <= 0:
            raise Error("a turn's times must be positive")


class RunResult(Record, kw_only=True):
    name: Text
    tool: Text
    device: Text
    status: Choice[Literal["pending", "ok", "wrong", "failed", "skipped"]] = "pending"
    detail: Text = ""
    case: Text = ""
    """The same for the runs that do the same work, whatever their tools."""
    start: Text | None = None
    """The interface, for a run that measures starts."""
    fingerprint: Text | None = None
    module: Text | None = None
    hardware: Hardware | None = None
    threads: Integer | None = None
    reference: Text | None = None
    error: Number | None = None
    activation_bytes: Integer | None = None
    share_of_limit: Number | None = None
    """The turns' median, since a machine's speed can change between a profile and its limits."""
    turns: Many[Turn] = ()

    @property
    def title(self) -> str:
        by_tool = "" if self.tool == "lissom" else f", {self.tool}"
        return self.name + by_tool + ("" if self.device == "host" else f" on {self.device}")

    @property
    def seconds(self) -> float | None:
        """The median of the best turn. Noise can last through most of the other turns."""
        return min((statistics.median(turn.samples) for turn in self.turns), default=None)

    @property
    def peak_bytes(self) -> float | None:
        return statistics.median(turn.peak_bytes for turn in self.turns) if self.turns else None

    @property
    def first_result_seconds(self) -> float | None:
        times = [turn.first_result_seconds for turn in self.turns if turn.first_result_seconds]
        return statistics.median(times) if times else None

    @property
    def first_start_seconds(self) -> float | None:
        return min(filter(None, (turn.first_start_seconds for turn in self.turns)), default=None)

    def _with_turn(self, turn: Turn) -> Self:
        turns = [*self.turns, turn]
        shares = [x.share_of_limit for x in turns if x.share_of_limit is not None]
        share = statistics.median(shares) if shares else self.share_of_limit
        return replace(self, turns=turns, share_of_limit=share)


class Results(Record, kw_only=True):
    """What a run of a suite measured. `modules` and `runs` are keyed by their configs' ids."""

    started: Text
    is_complete: Flag = False
    versions: ByName[Text]
    hardware: Hardware
    """The machine that compiled the modules."""
    modules: ByName[ModuleResult] = FrozenMap()
    runs: ByName[RunResult] = FrozenMap()

    @property
    def failures(self) -> list[str]:
        """A line for each module and run that failed or gave a wrong result."""
        modules = [(x.name, x) for x in self.modules.values()]
        named: list[tuple[str, ModuleResult | RunResult]]
        named = [*modules, *((x.title, x) for x in self.runs.values())]
        return [f"{name}: {x.detail}" for name, x in named if x.status in ("failed", "wrong")]

    def json(self) -> str:
        """The text of a results file."""
        return json.dumps({"format": _FORMAT, "version": FORMAT_VERSION} | to_json(self), indent=1)


def load_results(path: PathLike) -> Results:
    """Reads the file that `run_suite` wrote, even if that run was interrupted.

    Raises:
        Error: The file does not hold results, or is of a later version of the format.
    """
    file = Path(os.fsdecode(path))
    text = read_text(file)
    with within(str(file)):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
            raise Error("it does not hold the results of `lissom suite run`")
        check_version(document.pop("version", None), FORMAT_VERSION)
        return Results._parse(document)


def save_results(results: Results, path: Path) -> None:
    write_atomically(path, memoryview(f"{results.json()}\n".encode()))
