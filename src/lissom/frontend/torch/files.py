"""Reads a `.pt2` file, or says what the file is instead."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lissom.cache import store
from lissom.cache.files import FileSnapshot, FileVersion
from lissom.cache.keys import digest
from lissom.errors import CompileError
from lissom.frontend.file_types import HEAD_BYTES, identify_non_model

_ZIP = b"PK"
_CUSTOM_OPERATOR = re.compile(rb"torch\.ops\.(?!aten\.|prims\.|higher_order\.)")


def read_program(path: Path) -> Any:
    """The `torch.export.ExportedProgram` in the file."""
    try:
        fault = _fault(path)
    except FileNotFoundError:
        raise CompileError(f"'{path}' does not exist") from None
    except (OSError, ValueError) as error:
        raise CompileError(f"'{path}' cannot be read: {error}") from error
    if fault is not None:
        raise CompileError(f"'{path}' is not an exported PyTorch program: it {fault}")
    try:
        import torch
    except ImportError as error:
        raise CompileError(f"reading '{path}' needs PyTorch: install lissom[torch]") from error
    from lissom.frontend.torch.containers import placeholders_for_unknown_classes

    with (
        path.open("rb") as file,
        placeholders_for_unknown_classes(graph_texts(path)),
        _logged_errors() as causes,
    ):
        try:
            return torch.export.load(file)
        except Exception as error:
            cause = causes[0] if causes else error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            reason = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
            raise CompileError(f"PyTorch cannot load '{path}': {reason}") from error


def file_key(path: Path) -> Callable[[], bytes] | None:
    """None if it has custom operators, whose meaning lies outside the file, or cannot be read."""
    try:
        file = FileSnapshot(path)
        if not store.memoized(digest(file.digest, "is plain"), lambda: _is_self_contained(path)):
            return None
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        return None

    def key() -> bytes:
        with contextlib.suppress(OSError):
            if FileVersion.of(path.stat()) == file.version:
                return file.digest
        return os.urandom(32)  # What was read may not be what the digest stands for.

    return key


def graph_texts(path: Path) -> list[bytes]:
    """The parts of the archive that describe its graphs, in JSON."""
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if "/models/" in name]


def _is_self_contained(path: Path) -> bool:
    texts = graph_texts(path)
    return bool(texts) and not any(map(_CUSTOM_OPERATOR.search, texts))


def _fault(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head.startswith(_ZIP):
        return identify_non_model(head) or "is not a zip archive, as those of torch.export.save are"
    try:
        with zipfile.ZipFile(path) as archive:
            # PyTorch does not look at the checksums, and would load damaged weights.
            names, damaged = archive.namelist(), archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        return "starts like one, but is cut short or damaged; was its download interrupted?"
    if damaged is not None:
        return f"is damaged: its part '{damaged}' fails its checksum"
    if any("/aotinductor/" in name for name in names):
        return "is a package that AOTInductor has compiled: use torch.export.save"
    if any(name.endswith("data.pkl") for name in names):
        return "was written by torch.save or TorchScript: use torch.export.save"
    return None


@contextlib.contextmanager
def _logged_errors() -> Iterator[list[BaseException]]:
    """PyTorch logs the real cause with its traceback, and then raises a vague error."""
    errors: list[BaseException] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1] is not None:
            errors.append(record.exc_info[1])
        return False

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield errors
    finally:
        logger.removeFilter(keep)
