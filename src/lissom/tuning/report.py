"""The result of a tuning run."""

from __future__ import annotations

import dataclasses
import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.reporting.tables import Table
from lissom.reporting.text import format_names, printable
from lissom.rpc.errors import import_extra
from lissom.runtime.paths import PathLike, write_atomically

_PLOT_FORMATS = ("png", "svg", "pdf")
_CHART_COLUMNS, _CHART_ROWS = 60, 6
_BARS = " ▁▂▃▄▅▆▇█"
_SHOWN_LAYERS = 20


@dataclass(frozen=True)
class TuningReport:
    """The result of `lissom.tune`. Latencies are seconds per call, averaged over the samples.

    Attributes:
        before: The untuned model's latency in the final validation.
        after: The tuned model's latency in the final validation.
        trials: How many trials this run made.
        seconds: How long it searched.
        race_seconds: How long the final validation took.
        tasks: For each kernel, a dict of its `name`, `nodes`, untuned `seconds`, `trials` in the
            file by status, `best_ratio` to its default in those, and whether it `is_tuned`.
        algorithms: The algorithms that replace the compiler's own choice, by what they compute.
        layers: For each group of nodes that are computed together, a dict of those `nodes`, and of
            their time `before` and `after`.
        history: The latency that the best trials predict, at the start and after each trial.
        notes: What else the user should know.
    """

    target: str
    threads: int
    before: float
    after: float
    trials: int
    seconds: float
    race_seconds: float
    tasks: list[dict[str, Any]]
    algorithms: dict[str, str]
    layers: list[dict[str, Any]]
    history: list[float]
    notes: list[str]

    @property
    def speedup(self) -> float:
        """`before` divided by `after`. It is at least 1."""
        return self.before / self.after

    def table(self) -> str:
        """The layers that changed most, a chart of `history`, and the outcome."""
        layers = sorted(self.layers, key=lambda x: -abs(x["before"] - x["after"]))
        shown, rest = layers[:_SHOWN_LAYERS], layers[_SHOWN_LAYERS:]
        rows = [_row(x["before"], x["after"], format_names(x["nodes"])) for x in shown]
        if rest:
            before, after = (sum(x[side] for x in rest) for side in ("before", "after"))
            rows.append(_row(before, after, f"{len(rest)} other layers"))
        rows.append(_row(self.before, self.after, "the whole model"))
        tuned = sum(task["is_tuned"] for task in self.tasks)
        outcome = (
            f"{tuned} of {len(self.tasks)} kernels are tuned, for {self.target} with "
            f"{self.threads} thread{'s' * (self.threads != 1)}. {self.trials} trials took "
            f"{self.seconds:.0f} s, and the final validation {self.race_seconds:.0f} s."
        )
        remarks = [*map(": ".join, self.algorithms.items()), outcome, *self.notes]
        table = Table(["before, ms", "after, ms", "speed-up", "layer"], rows, text_columns=[3])
        return "\n".join([table.text(), "", *_chart(self.history), *map(printable, remarks)])

    def json(self) -> str:
        """All the attributes and `speedup` as JSON."""
        return json.dumps({"speedup": self.speedup} | dataclasses.asdict(self), indent=2)

    def plot(self, path: PathLike) -> None:
        """Draws `history` in a `.png`, `.svg` or `.pdf` file."""
        suffix = plot_format(path)
        figure = import_extra("matplotlib.figure", "tune").Figure((7, 4), layout="constrained")
        axes = figure.subplots()
        predicted = [seconds * 1e3 for seconds in self.history]
        axes.step(range(len(predicted)), predicted, where="post", label="by the best trials")
        axes.axhline(self.before * 1e3, color="grey", linestyle=":", label="untuned")
        axes.axhline(self.after * 1e3, color="green", linestyle="--", label="validated")
        axes.set(xlabel="trials", ylabel="latency, ms")
        axes.legend()
        image = io.BytesIO()
        figure.savefig(image, format=suffix)
        write_atomically(path, image.getbuffer())

    def __str__(self) -> str:
        return self.table()


def plot_format(path: PathLike) -> str:
    """Raises the errors that `plot` would, so that a command can check before it tunes."""
    suffix = Path(os.fsdecode(path)).suffix.lower().removeprefix(".")
    if suffix not in _PLOT_FORMATS:
        raise Error(f"cannot draw '{path}': its suffix must be one of {', '.join(_PLOT_FORMATS)}")
    import_extra("matplotlib", "tune")
    return suffix


def _row(before: float, after: float, name: str) -> tuple[str, ...]:
    speedup = f"{before / after:.2f}" if before and after else ""
    return f"{before * 1e3:.3f}", f"{after * 1e3:.3f}", speedup, name


def _chart(history: Sequence[float]) -> list[str]:
    high, low, steps = max(history), min(history), len(_BARS) - 1
    if high == low:
        return []
    points = [
        history[(len(history) - 1) * n // (_CHART_COLUMNS - 1)] for n in range(_CHART_COLUMNS)
    ]
    heights = [1 + round((x - low) / (high - low) * (_CHART_ROWS * steps - 1)) for x in points]
    labels = [f"{high * 1e3:.3f} ms", *[""] * (_CHART_ROWS - 2), f"{low * 1e3:.3f} ms"]
    width = max(map(len, labels))
    lines = [
        f"{label:>{width}} │" + "".join(_BARS[min(max(x - row * steps, 0), steps)] for x in heights)
        for label, row in zip(labels, reversed(range(_CHART_ROWS)), strict=True)
    ]
    caption = f"{'':{width}}  the best latency, by the trials, over {len(history) - 1} of them"
    return [*map(str.rstrip, lines), caption, ""]
