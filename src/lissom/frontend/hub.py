"""Turns a model's location, a path or an `hf://` address, into a local file.

`huggingface_hub` downloads, retries and caches. This module adds a model's external data.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from lissom.errors import CompileError
from lissom.frontend.file_types import stays_inside
from lissom.frontend.onnx_source import OnnxSource

SCHEME = "hf://"
# The client's own parser is only in releases that Transformers 4 cannot be installed with.
_ADDRESS = re.compile(
    r"(?:(?P<type>model|dataset|space|kernel|bucket)s/)?+(?P<id>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]*))?(?:/(?P<path>.*))?"
)


@dataclass(frozen=True)
class _HubFile:
    type: str
    id: str
    revision: str | None
    path_in_repo: str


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


def _parse(address: str) -> _HubFile:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    def mistake(problem: str) -> CompileError:
        return CompileError(
            f"Invalid address '{address}': it {problem}. "
            f"Write {SCHEME}owner/repo/model.onnx or {SCHEME}owner/repo@revision/model.onnx"
        )

    parts = _ADDRESS.fullmatch(address.removeprefix(SCHEME).strip("/"))
    if (
        not parts
        or parts["type"] == "bucket"
        or not (parts["path"] and stays_inside(parts["path"]))
    ):
        raise mistake("names no file in a repository")
    if parts["revision"] == "":
        raise mistake("has no revision after the '@'")
    try:
        validate_repo_id(parts["id"])
    except ValueError:
        raise mistake(f"has '{parts['id']}', which no repository can be called") from None
    revision = parts["revision"] and unquote(parts["revision"])
    return _HubFile(parts["type"] or "model", parts["id"], revision, parts["path"])


def _beside(model: _HubFile, location: str) -> _HubFile:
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


def _download(file: _HubFile, folder: Path | None = None) -> Path:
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


def _explain(file: _HubFile, error: BaseException) -> CompileError:
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError(__cause__=BaseException() as cause):
            return _explain(file, cause)
        case errors.LocalEntryNotFoundError():
            reason = _first_line(error)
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
        case errors.EntryNotFoundError():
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
        case OSError(errno=int()):  # a full disk, say; network failures have no `errno`
            return CompileError(f"cannot store {_name(file)}: {error}")
        case _:
            reason = _first_line(error)
    return HubUnreachableError(
        f"the Hugging Face hub is out of reach ({reason}), "
        f"and {_name(file)} is not in its local cache"
    )


def _name(file: _HubFile) -> str:
    return f"'{file.path_in_repo}' of '{file.id}'"


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def external_data_paths(model_file: Path) -> list[str]:
    """The files that hold an ONNX model's external data, relative to the model's folder."""
    try:
        return OnnxSource(model_file).data_locations()
    except CompileError:
        return []  # the importer says what is wrong with the file
