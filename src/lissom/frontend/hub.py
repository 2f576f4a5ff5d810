"""Turns a model's location, a path or an `hf://` address, into a local file.

`huggingface_hub` parses the address, retries and caches. This module adds a model's external data.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lissom.errors import CompileError
from lissom.frontend.file_types import stays_inside
from lissom.frontend.onnx_source import OnnxSource

if TYPE_CHECKING:
    from huggingface_hub import HfUri

SCHEME = "hf://"


class HubUnreachableError(CompileError):
    """The hub did not answer, and the file is not in its local cache."""


def resolve(source: str | os.PathLike[str], *, for_peers: bool = False) -> Path:
    """The local file for `source`. A model from the hub has its external data beside it.

    The hub's cache is made of symbolic links, which Lissom follows, but ONNX Runtime may refuse for
    external data. With `for_peers`, such a model is therefore copied into a folder of plain files.
    """
    if not (isinstance(source, str) and source.startswith(SCHEME)):
        return Path(source)
    from huggingface_hub import cached_assets_path

    file = _parse(source)
    cached = _download(file)
    locations = external_data_paths(cached) if cached.suffix == ".onnx" else []
    # The data must be of the model's commit, even if the branch has moved since.
    commit = cached.parents[file.path_in_repo.count("/")].name  # snapshots/<commit>/<path>
    model = replace(file, revision=commit)
    data = [_beside(model, location) for location in locations]
    if data and for_peers:
        folder = cached_assets_path("lissom", model.id, commit)
        with suppress(HubUnreachableError):  # the cache may still serve Lissom itself
            for part in data:
                _download(part, folder)
            return _download(model, folder)
    for part in data:
        _download(part)
    return cached


def _parse(address: str) -> HfUri:
    from huggingface_hub import errors, parse_hf_uri

    advice = f"Write {SCHEME}owner/repo/model.onnx or {SCHEME}owner/repo@revision/model.onnx"
    try:
        file = parse_hf_uri(address)
    except errors.HfUriError as error:
        raise CompileError(f"{_first_line(error)} {advice}") from None
    if not (file.is_repo and file.path_in_repo and stays_inside(file.path_in_repo)):
        raise CompileError(f"'{address}' names no file in a repository. {advice}")
    return file


def _beside(model: HfUri, location: str) -> HfUri:
    if not stays_inside(location):
        raise CompileError(f"{_name(model)} refers to data outside its folder: '{location}'")
    path = posixpath.join(posixpath.dirname(model.path_in_repo), location)
    return replace(model, path_in_repo=posixpath.normpath(path))


@contextmanager
def _without_telemetry() -> Iterator[None]:
    # The client reads its environment variable only on import, which may have happened already.
    from huggingface_hub import constants

    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


def _download(file: HfUri, folder: Path | None = None) -> Path:
    """Fetches one file into `folder`, or else into the hub's cache."""
    from huggingface_hub import hf_hub_download

    try:
        with _without_telemetry():
            path = hf_hub_download(
                file.id,
                file.path_in_repo,
                repo_type=file.type,
                revision=file.revision,
                local_dir=folder,
            )
    except Exception as error:  # the client also lets its HTTP library's exceptions through
        raise _explain(file, error) from error
    return Path(path)


def _explain(file: HfUri, error: BaseException) -> CompileError:
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError(__cause__=BaseException() as cause):
            return _explain(file, cause)
        case errors.GatedRepoError():
            return CompileError(
                f"the repository '{file.id}' is gated: "
                "accept its terms on the hub, and set HF_TOKEN"
            )
        case errors.RepositoryNotFoundError():
            return CompileError(
                f"the hub has no repository '{file.id}' (for a private one, set HF_TOKEN)"
            )
        case errors.RevisionNotFoundError():
            return CompileError(f"the repository '{file.id}' has no revision '{file.revision}'")
        case errors.RemoteEntryNotFoundError():
            return CompileError(f"the repository '{file.id}' has no file '{file.path_in_repo}'")
        case errors.HfHubHTTPError():
            status = error.response.status_code
            if status == 404:  # from a mirror that does not say which part is missing
                return CompileError(f"the hub has no {_name(file)}")
            if status < 500 and status not in (408, 429):
                return CompileError(f"the hub refused {_name(file)} with HTTP status {status}")
            reason = f"HTTP status {status}"
        case errors.OfflineModeIsEnabled():
            reason = "HF_HUB_OFFLINE is set"
        case OSError(errno=int()):  # a full disk, say; network failures are not `OSError`s
            return CompileError(f"cannot store {_name(file)}: {error}")
        case _:
            reason = _first_line(error)
    return HubUnreachableError(
        f"the Hugging Face hub is out of reach ({reason}), "
        f"and {_name(file)} is not in its local cache"
    )


def _name(file: HfUri) -> str:
    return f"'{file.path_in_repo}' of '{file.id}'"


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def external_data_paths(model_file: Path) -> list[str]:
    """The files that hold an ONNX model's external data, relative to the model's folder."""
    try:
        return OnnxSource(model_file).data_locations()
    except CompileError:
        return []  # the importer says what is wrong with the file
