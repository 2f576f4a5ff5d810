"""The programs' figures: their stored form, and their tables."""

import json
import statistics
from dataclasses import asdict, dataclass
from typing import Self

from benchmarks.publish import RESULTS
from lissom.reporting.tables import Table
from lissom.reporting.text import format_number

FILE = RESULTS / "programs.json"


@dataclass(frozen=True)
class Times:
    """In seconds."""

    start: float
    job: float
    in_engine: float


@dataclass(frozen=True)
class ProgramResult:
    title: str
    job: str
    onnxruntime: Times
    lissom: Times
    first_start: float
    """Lissom's, with an empty cache."""
    error: float

    @property
    def speedup(self) -> float:
        return self.onnxruntime.job / self.lissom.job

    @property
    def engine_speedup(self) -> float:
        return self.onnxruntime.in_engine / self.lissom.in_engine


@dataclass(frozen=True)
class Results:
    hardware: str
    versions: dict[str, str]
    programs: list[ProgramResult]

    @classmethod
    def load(cls) -> Self:
        stored = json.loads(FILE.read_text(encoding="utf-8"))
        programs = [
            ProgramResult(
                **x | {engine: Times(**x[engine]) for engine in ("onnxruntime", "lissom")}
            )
            for x in stored.pop("programs")
        ]
        return cls(**stored, programs=programs)

    def store(self) -> None:
        FILE.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    @property
    def speedup(self) -> float:
        return statistics.geometric_mean(x.speedup for x in self.programs)

    @property
    def engine_speedup(self) -> float:
        return statistics.geometric_mean(x.engine_speedup for x in self.programs)

    def job_table(self) -> Table:
        rows = [[x.title, x.job, f"{x.error:.1e}" if x.error else "0"] for x in self.programs]
        return Table(["program", "job", "error"], rows, text_columns=(0, 1))

    def steady_table(self) -> Table:
        def cells(ours: float, theirs: float) -> list[str]:
            return [format_number(ours, 1e3), format_number(theirs, 1e3), f"{theirs / ours:.2f}"]

        rows = [
            [
                x.title,
                *cells(x.lissom.job, x.onnxruntime.job),
                *cells(x.lissom.in_engine, x.onnxruntime.in_engine),
            ]
            for x in self.programs
        ]
        means = [f"{self.speedup:.2f}", "", "", f"{self.engine_speedup:.2f}"]
        header = ["program", "job: Lissom, ms", "ONNX Runtime, ms", "speed-up"]
        header += ["in the engine: Lissom, ms", "ONNX Runtime, ms", "speed-up"]
        return Table(header, [*rows, ["geometric mean", "", "", *means]])

    def start_table(self) -> Table:
        rows = [
            [x.title, *(f"{s:.2f}" for s in (x.first_start, x.lissom.start, x.onnxruntime.start))]
            for x in self.programs
        ]
        header = ["program", "Lissom's first start, s", "its second start, s", "ONNX Runtime, s"]
        return Table(header, rows)
