"""The results so far, which reach their file after each step so that a run can resume."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime as dt
import hashlib
import platform
import shutil
import threading
from collections.abc import Container
from importlib import metadata
from pathlib import Path

import lissom
from lissom import _core
from lissom.errors import Error
from lissom.runtime.cpus import describe_host
from lissom.runtime.paths import cache_folder
from lissom.suite.places import hardware_of
from lissom.suite.results import ModuleResult, Results, RunResult, load_results, save_results

_PACKAGES = ("numpy", "llvmlite", "onnx", "onnxruntime", "openvino", "torch")


class Journal:
    """It takes up an unfinished file of the same build and machine. Safe for threads."""

    def __init__(self, path: Path) -> None:
        if not path.parent.is_dir():
            raise Error(f"cannot write '{path}': there is no folder '{path.parent}'")
        now = dt.datetime.now(dt.UTC).isoformat(timespec="seconds")
        self._head = Results(
            started=now, versions=_versions(), hardware=hardware_of(describe_host())
        )
        self._path, self._lock = path, threading.Lock()
        self.folder = Path(
            cache_folder(), "suite", hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
        )
        """For compiled modules and inputs, until the run is complete."""
        self.earlier = self._unfinished()
        if self.earlier:
            self._head = dataclasses.replace(self._head, started=self.earlier.started)
        else:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.modules: dict[str, ModuleResult] = {}
        self.runs: dict[str, RunResult] = {}

    def check_selection(self, keys: Container[str]) -> None:
        """Another selection must not cost an interrupted one its turns."""
        for key, run in self.earlier.runs.items() if self.earlier else ():
            if run.turns and run.status == "pending" and key not in keys:
                raise Error(
                    f"'{self._path}' is unfinished, and has turns of {run.title}, which is not "
                    "selected now: finish that run, remove the file, or name another"
                )

    def save(self, *, is_complete: bool = False) -> Results:
        with self._lock:
            parts = {"modules": dict(self.modules), "runs": dict(self.runs)}
            results = dataclasses.replace(self._head, is_complete=is_complete, **parts)  # type: ignore[arg-type]
            save_results(results, self._path)
        if is_complete:
            shutil.rmtree(self.folder, ignore_errors=True)
        return results

    def _unfinished(self) -> Results | None:
        if not self._path.exists() or (self._path.is_file() and not self._path.stat().st_size):
            return None
        try:
            old = load_results(self._path)
        except Error as error:
            raise Error(f"refusing to overwrite {error}") from None
        is_same = (old.versions, old.hardware) == (self._head.versions, self._head.hardware)
        return old if is_same and not old.is_complete else None


def _versions() -> dict[str, str]:
    """`build` tells apart two commits of one version."""
    digest = hashlib.sha256()
    for file in [*sorted(Path(lissom.__file__).parent.rglob("*.py")), Path(_core.__file__)]:
        digest.update(file.read_bytes())
    versions = {"lissom": lissom.__version__, "build": digest.hexdigest()[:16]}
    versions["python"] = platform.python_version()
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
