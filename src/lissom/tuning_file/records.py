"""The tuning file. docs/guides/tuning.md describes its tables."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lissom.compiler.backends.backend import AnyBackend
from lissom.compiler.loop.schedule import Primitive
from lissom.compiler.loop.serialization import trace_to_json
from lissom.compiler.loop.stage import Definition
from lissom.errors import Error
from lissom.runtime.paths import PathLike
from lissom.tuning_file import schema

_LOCK_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Subject:
    """What a record is about."""

    kernel: str
    """A kernel's fingerprint, or the subject of a choice between algorithms."""
    target: str
    processor: str
    baseline: str
    """Identifies the default. A record is stale once the default has changed."""


@dataclass(frozen=True)
class Trial:
    trace: str
    """In JSON: a schedule's steps, or the name of an algorithm."""
    status: str
    ratio: float | None
    detail: str = ""
    genes: str | None = None
    seconds: float = 0
    """The time that the trial took from the budget."""


@dataclass(frozen=True)
class Verdict:
    """The outcome of a final validation, for one subject."""

    subject: Subject
    setting: str
    """The threads and sizes of the measurement, from `setting_text`."""
    trace: str | None
    """The winner, or None if the default won."""

    @property
    def threads(self) -> int:
        """0 if they are not known, as for some verdicts of the first format."""
        with contextlib.suppress(ValueError, TypeError, KeyError):
            return int(json.loads(self.setting)["threads"])
        return 0


def setting_text(threads: int | None, sizes: Iterable[Sequence[int]]) -> str:
    """`sizes` are a kernel's own, for each sample."""
    return json.dumps({"threads": threads, "sizes": sorted(map(list, sizes))})


def trace_text(trace: Iterable[Primitive]) -> str:
    return json.dumps(trace_to_json(trace), separators=(",", ":"))


def baseline_of(backend: AnyBackend, definition: Definition, target: str) -> str:
    """Hashes the default schedule for the named target, which is the same on every machine."""
    default = backend.schedule(definition, backend.parse_target(target))
    return hashlib.sha256(trace_text(default.trace).encode()).hexdigest()[:16]


class Records:
    """Each write is a transaction of its own, so any number of threads and tuners may share it.

    Without `create` it is only for reading, and leaves a file of an older format as it is.
    """

    def __init__(self, path: PathLike, *, create: bool) -> None:
        try:
            self._path = Path(os.fsdecode(path))
        except TypeError:
            raise Error(f"expected the path of a tuning file, not {type(path).__name__}") from None
        self._lock = threading.Lock()
        if self._path.is_dir() or not (
            self._path.parent.is_dir() if create else self._path.exists()
        ):
            raise self._error("it is a folder" if self._path.is_dir() else "no such file or folder")
        with self._guarded():
            # Even a reader may have to undo the write of a tuner that was killed.
            uri = f"{self._path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
            self._database = sqlite3.connect(
                uri, _LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        try:
            self._open(create)
        except BaseException:
            self._database.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def add(self, subject: Subject, setting: str, trial: Trial) -> None:
        row = dataclasses.asdict(subject) | {"setting": setting} | dataclasses.asdict(trial)
        marks = ", ".join("?" * len(row))
        self._query(f"INSERT INTO trials ({', '.join(row)}) VALUES ({marks})", *row.values())

    def trials(
        self, subject: Subject, setting: str | None = None, after: int = 0
    ) -> dict[int, Trial]:
        """The trials after an id, by their ids. `setting` selects the threads and sizes."""
        rows = self._query(
            "SELECT id, trace, status, ratio, detail, genes, seconds FROM trials WHERE kernel = ? "
            "AND target = ? AND processor = ? AND baseline = ? AND setting = coalesce(?, setting) "
            "AND id > ? ORDER BY id",
            *dataclasses.astuple(subject),
            setting,
            after,
        )
        return {number: Trial(*fields) for number, *fields in rows}

    def faulty(self, kernel: str, target: str) -> set[str]:
        """The traces that have crashed, hung or erred, at any size and on any processor."""
        rows = self._query(
            "SELECT trace FROM trials WHERE kernel = ? AND target = ? "
            "AND status IN ('wrong', 'timeout', 'crash')",
            kernel,
            target,
        )
        return {trace for (trace,) in rows}

    def subjects(self) -> list[Subject]:
        rows = self._query("SELECT DISTINCT kernel, target, processor, baseline FROM trials")
        return [Subject(*row) for row in rows]

    def verdicts(self) -> list[Verdict]:
        """The oldest first."""
        rows = self._query(
            "SELECT kernel, target, processor, baseline, setting, trace FROM verdicts "
            "ORDER BY rowid"
        )
        return [Verdict(Subject(*subject), setting, trace) for *subject, setting, trace in rows]

    def is_faulty(self, verdict: Verdict) -> bool:
        return verdict.trace in self.faulty(verdict.subject.kernel, verdict.subject.target)

    def set_verdicts(self, verdicts: Iterable[Verdict]) -> None:
        """Each replaces only the one for the same kernel, target, processor and setting."""
        with self._guarded(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany(
                "REPLACE INTO verdicts (kernel, target, processor, baseline, setting, trace) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                [(*dataclasses.astuple(x.subject), x.setting, x.trace) for x in verdicts],
            )

    def _open(self, create: bool) -> None:
        with self._guarded():
            if not create and self._version() == 1:
                with contextlib.closing(self._database) as file:
                    self._database = sqlite3.connect(
                        ":memory:", isolation_level=None, check_same_thread=False
                    )
                    file.backup(self._database)
            with self._database as database:
                database.execute("BEGIN IMMEDIATE" if create else "BEGIN")
                if create and not self._path.stat().st_size:
                    schema.create(database)
                elif self._version() == 1:
                    schema.migrate_from_1(database)

    def _version(self) -> int:
        (application,) = self._database.execute("PRAGMA application_id").fetchone()
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if application != schema.APPLICATION_ID:
            raise self._error("it was not written by `lissom tune`")
        if not 1 <= version <= schema.FORMAT_VERSION:
            raise self._error(
                f"its format has version {version}, "
                f"and this Lissom reads up to {schema.FORMAT_VERSION}"
            )
        return int(version)

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._guarded():
            return self._database.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, ValueError) as error:
            raise self._error(str(error)) from None

    def _error(self, problem: str) -> Error:
        return Error(f"cannot use '{self._path}' as a tuning file: {problem}")
