"""The harness's results, as Markdown tables and as JSON."""

import platform
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

import lissom
from benchmarks.processes import CompileCost, Startup
from benchmarks.programs import Duel
from benchmarks.scaling import Ratio
from lissom.profiling.engines import LISSOM, TITLES
from lissom.profiling.race import Standing


@dataclass
class Report:
    target: str
    threads: int
    peers: Sequence[str]
    races: dict[str, dict[str, Standing]] = field(default_factory=dict)
    """By case, then by engine."""
    compiles: dict[str, CompileCost] = field(default_factory=dict)
    startups: dict[str, Startup] = field(default_factory=dict)
    programs: dict[str, Duel] = field(default_factory=dict)
    scaling: list[Ratio] = field(default_factory=list)
    remote: list[Ratio] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)
    """By case, how near Lissom comes to the machine's limits."""

    def markdown(self) -> str:
        versions = ", ".join(f"{TITLES[name]} {version}" for name, version in self._versions())
        parts = [f"{_cpu_name()}, {self.threads} threads, target {self.target}. {versions}."]
        if self.races:
            parts.append(self._speed_table())
        if self.compiles or self.startups:
            parts.append(self._process_table())
        if self.programs:
            parts.append(self._program_table())
        parts += [self._ratio_table(ratios) for ratios in (self.scaling, self.remote) if ratios]
        return "\n\n".join(parts)

    def as_json(self) -> dict[str, object]:
        return {
            "cpu": _cpu_name(),
            "target": self.target,
            "threads": self.threads,
            "versions": dict(self._versions()),
            "speed": {
                case: {engine: standing.as_json() for engine, standing in race.items()}
                for case, race in self.races.items()
            },
            "compile": {model: asdict(cost) for model, cost in self.compiles.items()},
            "share_of_limit": self.shares,
            "scaling": list(map(asdict, self.scaling)),
            "remote": list(map(asdict, self.remote)),
            "startup": {model: asdict(times) for model, times in self.startups.items()},
            "programs": {name: duel.as_json() for name, duel in self.programs.items()},
        }

    def _versions(self) -> list[tuple[str, str]]:
        peers = [(peer, metadata.version(peer)) for peer in self.peers]
        return [(LISSOM, lissom.__version__), *peers]

    def _speed_table(self) -> str:
        engines = [LISSOM, *self.peers]
        header = ["case", *(f"{TITLES[engine]}, ms" for engine in engines)]
        header += ["speed-up"] * bool(self.peers) + ["of limit"] * bool(self.shares) + ["error"]
        rows, columns = [], []
        for case, race in self.races.items():
            ours, *theirs = (race[engine].median * 1e3 for engine in engines)
            # Over the faster peer.
            columns.append([ours, *theirs, *([min(theirs) / ours] if theirs else [])])
            share = [f"{self.shares[case]:.0%}"] if self.shares else []
            figures = (f"{figure:.2f}" for figure in columns[-1])
            rows.append([case, *figures, *share, f"{race[LISSOM].error:.1e}"])
        means = [
            f"{statistics.geometric_mean(column):.2f}" for column in zip(*columns, strict=True)
        ]
        return markdown_table(
            header, [*rows, ["geometric mean", *means, *[""] * (1 + bool(self.shares))]]
        )

    def _ratio_table(self, ratios: Sequence[Ratio]) -> str:
        rows = [
            [x.name, x.baseline, x.unit]
            + [
                f"{figure:.2f}"
                for figure in (x.value, x.baseline_value, x.value / x.baseline_value)
            ]
            for x in ratios
        ]
        return markdown_table(["case", "baseline", "unit", "case", "baseline", "ratio"], rows)

    def _process_table(self) -> str:
        header = ["model"]
        rows = {model: [model] for model in self.compiles | self.startups}
        if self.compiles:
            header += ["compile, s", "peak memory, MB", "3 × weights + 500, MB"]
        for model, cost in self.compiles.items():
            megabytes = [f"{size / 1e6:.0f}" for size in (cost.peak_bytes, cost.allowed_bytes)]
            rows[model] += [f"{cost.seconds:.1f}", *megabytes]
        if self.startups:
            header += ["first result: Lissom, ms", "ONNX Runtime, ms"]
            header += ["its memory: Lissom, MB", "ONNX Runtime, MB"]
        for model, startup in self.startups.items():
            rows[model] += [f"{startup.lissom * 1e3:.0f}", f"{startup.onnxruntime * 1e3:.0f}"]
            rows[model] += [
                f"{x / 1e6:.0f}" for x in (startup.lissom_bytes, startup.onnxruntime_bytes)
            ]
        return markdown_table(header, list(rows.values()))

    def _program_table(self) -> str:
        rows = []
        for name, duel in self.programs.items():
            ours, theirs = duel.seconds()
            figures = [f"{ours * 1e6:.3f}", f"{theirs * 1e6:.3f}", f"{ours / theirs:.3f}"]
            rows.append([name, duel.peer, *figures, f"{duel.ours.error:.1e}"])
        return markdown_table(
            ["program", "peer", "Lissom, µs", "peer, µs", "Lissom / peer", "error"], rows
        )


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names on the left and figures on the right, aligned in plain text too."""
    name_width, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * name_width, *("-" * (width - 1) + ":" for width in widths)]
    return "\n".join(
        f"| {' | '.join([name.ljust(name_width), *map(str.rjust, figures, widths)])} |"
        for name, *figures in (header, rule, *rows)
    )


def _cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
