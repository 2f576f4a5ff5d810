"""What `lissom exec --compare` measures in each process, and the report on all of them."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from lissom.reporting.tables import Table, document

_HEADER = ("calls", "largest difference", "speed-up", "Lissom's start", "ONNX Runtime's", "model")
"""Paths can be long, so they come last."""


@dataclass
class ModelRecord:
    """One model in one process."""

    model: str
    calls: int = 0
    difference: float | None = None
    """The largest `result_error` of any call that both engines completed."""
    original_seconds: float = 0
    """ONNX Runtime's time in all calls."""
    lissom_seconds: float = 0
    """The same calls' time in Lissom, estimated from the latest race before each."""
    lissom_start: float | None = None
    original_start: float | None = None
    remark: str = ""
    """Why an engine did not run the model, or a call."""
    example: str = ""
    """The output and the values with the largest difference, if that is more than rounding."""
    compiling_calls: int = 0
    """The calls for which Lissom first had to compile a variant, or read one from the cache."""


class RecordFile:
    """Always holds the latest record, since a process may end without running its exit handlers."""

    def __init__(self, folder: str) -> None:
        self._folder, self._path, self._length = folder, "", 0

    def write(self, record: ModelRecord) -> None:
        text = json.dumps(asdict(record)).encode().ljust(self._length)
        self._length = len(text)
        with suppress(FileNotFoundError):  # this process has outlived `lissom exec`
            if self._path:
                descriptor = os.open(self._path, os.O_WRONLY)
            else:
                descriptor, self._path = tempfile.mkstemp(dir=self._folder)
            with open(descriptor, "wb") as file:
                file.write(text)


def read_records(folder: str) -> list[ModelRecord]:
    records = []
    for entry in os.scandir(folder):
        # A process that is still running may not have written its new file yet.
        with open(entry, "rb") as file, suppress(json.JSONDecodeError):
            records.append(ModelRecord(**json.load(file)))
    return records


def report(records: Sequence[ModelRecord], here: str) -> str:
    """Models in the folder `here` are named relative to it."""
    if not records:
        return "The program opened no model through the Python package onnxruntime."
    by_model: dict[str, list[ModelRecord]] = {}
    for record in sorted(records, key=lambda record: record.model):
        by_model.setdefault(record.model.removeprefix(here + os.sep), []).append(record)
    rows = [_row(model, parts) for model, parts in by_model.items()]
    remarks = [f"{name}: {text}" for name, parts in by_model.items() for text in _remarks(parts)]
    return document([Table(_HEADER, rows, [len(_HEADER) - 1]), *remarks])


def _row(model: str, records: Sequence[ModelRecord]) -> list[str]:
    lissom, original = (
        math.fsum(x.lissom_seconds for x in records),
        math.fsum(x.original_seconds for x in records),
    )
    return [
        f"{sum(x.calls for x in records):,}",
        _largest("{:.1e}", (x.difference for x in records)),
        f"{original / lissom:.2f}×" if lissom else "-",
        _largest("{:.2f} s", (x.lissom_start for x in records)),
        _largest("{:.2f} s", (x.original_start for x in records)),
        model,
    ]


def _remarks(records: Sequence[ModelRecord]) -> list[str]:
    worst = max(records, key=lambda record: record.difference or 0)
    remarks = [f"at the largest difference, {worst.example}"] if worst.example else []
    if count := sum(x.compiling_calls for x in records):
        remarks.append(f"{count:,} of the calls compiled a variant, which the speed-up leaves out")
    return remarks + sorted({x.remark for x in records if x.remark})


def _largest(template: str, values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    return template.format(max(known)) if known else "-"
