"""Saves a run's results after each step, so that an interrupted run can resume."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime as dt
import hashlib
import itertools
import platform
import stat
import threading
from collections.abc import Callable, Container, Iterator
from importlib import metadata
from pathlib import Path

from lissom import _core
from lissom._version import __version__
from lissom.errors import Error
from lissom.runtime.cpus import describe_host
from lissom.runtime.paths import cache_folder, write_atomically
from lissom.suite.executors import hardware_of
from lissom.suite.results import ModuleResult, Results, RunResult, load_results, save_results
from lissom.suite.scratch import claimed_folder, clear

_PACKAGES = ("numpy", "llvmlite", "onnx", "onnxruntime", "openvino", "torch")


@contextlib.contextmanager
def open_journal(path: Path, say: Callable[[str], None]) -> Iterator[Journal]:
    """Locks the results file, so that only one run at a time writes it."""
    if not path.parent.is_dir():
        raise Error(f"cannot write '{path}': there is no folder '{path.parent}'")
    resolved = path.resolve()
    folder = Path(cache_folder(), "suite", hashlib.sha256(bytes(resolved)).hexdigest()[:16])
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(claimed_folder(folder, kept_for=resolved))
        except BlockingIOError:
            raise Error(f"another run is writing '{path}': wait, or name another file") from None
        yield Journal(path, folder, say)


class Journal:
    """The results so far. It resumes an unfinished file from the same build and machine.

    It backs the file up before it drops any measurement there. Any thread may call `save`.
    """

    def __init__(self, path: Path, folder: Path, say: Callable[[str], None]) -> None:
        now = dt.datetime.now(dt.UTC).isoformat(timespec="seconds")
        self._header = Results(
            started=now, versions=_versions(), hardware=hardware_of(describe_host())
        )
        self._path, self._say, self._lock = path, say, threading.Lock()
        self.folder = folder
        """It holds the compiled modules and the inputs until the run is complete."""
        self._not_backed_up = found = self._existing()
        self.earlier = found if found and self._can_resume(found) else None
        if self.earlier:
            self._header = dataclasses.replace(self._header, started=self.earlier.started)
        else:
            clear(folder)
        self.modules: dict[str, ModuleResult] = {}
        self.runs: dict[str, RunResult] = {}

    def check_selection(self, keys: Container[str]) -> None:
        """Refuses a selection of runs that would discard an interrupted run's measurements."""
        for key, run in self.earlier.runs.items() if self.earlier else ():
            if run.turns and run.status == "pending" and key not in keys:
                raise Error(
                    f"'{self._path}' is unfinished, and has turns of {run.title}, which is not "
                    "selected now: finish that run, remove the file, or name another"
                )

    def save(self, *, is_complete: bool = False) -> Results:
        with self._lock:
            parts = {"modules": dict(self.modules), "runs": dict(self.runs)}
            results = dataclasses.replace(self._header, is_complete=is_complete, **parts)  # type: ignore[arg-type]
            if self._not_backed_up and not (
                self.earlier and _retains(results, self._not_backed_up)
            ):
                self._say(f"the earlier results are kept in {_back_up(self._path)}")
                self._not_backed_up = None
            save_results(results, self._path)
        return results

    def _existing(self) -> Results | None:
        if not self._path.exists() or (self._path.is_file() and not self._path.stat().st_size):
            return None
        try:
            return load_results(self._path)
        except Error as error:
            raise Error(f"refusing to overwrite {error}") from None

    def _can_resume(self, old: Results) -> bool:
        is_same = (old.versions, old.hardware) == (self._header.versions, self._header.hardware)
        return is_same and not old.is_complete


def _retains(new: Results, old: Results) -> bool:
    """Whether `new` has all the measurements of `old`."""
    turns = {key: list(run.turns) for key, run in new.runs.items()}
    return all(
        turns.get(key, [])[: len(run.turns)] == list(run.turns) for key, run in old.runs.items()
    ) and all(new.modules.get(key) == x for key, x in old.modules.items() if x.status == "ok")


def _back_up(path: Path) -> Path:
    """Copies the file to the first free name of `results.1.json`, `results.2.json`..."""
    for number in itertools.count(1):
        copy = path.with_stem(f"{path.stem}.{number}")
        try:
            copy.touch(stat.S_IMODE(path.stat().st_mode), exist_ok=False)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise Error(f"cannot keep '{path}' as '{copy}': {error.strerror}") from None
    write_atomically(copy, memoryview(path.read_bytes()))
    return copy


def _versions() -> dict[str, str]:
    """`build` is a hash of Lissom's files, which tells apart two commits of one version."""
    digest = hashlib.sha256()
    for file in [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(_core.__file__)]:
        digest.update(file.read_bytes())
    versions = {"lissom": __version__, "build": digest.hexdigest()[:16]}
    versions["python"] = platform.python_version()
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
