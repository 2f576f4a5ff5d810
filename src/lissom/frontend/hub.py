"""Turns a model's location, a path or `hf://owner/repo[@revision]/file`, into a local file."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lissom.errors import CompileError

SCHEME = "hf://"
_URL = re.compile(
    rf"{SCHEME}(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<path>.*[^/])"
)
_PROBE_TIMEOUT_SECONDS = 15


class HubUnreachableError(CompileError):
    """The hub gave no answer, and its local cache lacks the file."""


@dataclass(frozen=True)
class _HubFile:
    repository: str
    revision: str
    path: str

    def __str__(self) -> str:
        return f"'{self.path}' of '{self.repository}'"


def resolve(source: str | os.PathLike[str]) -> Path:
    """The local file for `source`. A model from the hub has its external data beside it."""
    if not (isinstance(source, str) and source.startswith(SCHEME)):
        return Path(source)
    file = _parse(source)
    with _without_telemetry():
        local = _download(file)
        data_paths = external_data_paths(local) if file.path.endswith(".onnx") else []
        return _download_with_data(file, local, data_paths) if data_paths else local


def _parse(url: str) -> _HubFile:
    match = _URL.fullmatch(url)
    if match is None or not _stays_inside(match["path"]):
        raise CompileError(
            f"'{url}' names no file on the hub: "
            f"write {SCHEME}owner/repo/model.onnx or {SCHEME}owner/repo@revision/model.onnx"
        )
    return _HubFile(match["repository"], unquote(match["revision"] or "main"), match["path"])


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/")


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
    import huggingface_hub

    def fetch(*, offline: bool) -> Path:
        return Path(
            huggingface_hub.hf_hub_download(
                file.repository,
                file.path,
                revision=file.revision,
                local_dir=folder,
                local_files_only=offline,
            )
        )

    try:
        # With no network a download retries for half a minute, so ask once before starting it.
        url = huggingface_hub.hf_hub_url(file.repository, file.path, revision=file.revision)
        huggingface_hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_SECONDS)
        return fetch(offline=False)
    except Exception as error:  # the client also lets its HTTP library's exceptions through
        failure = _explain(file, error)
        if isinstance(failure, HubUnreachableError):
            try:
                return fetch(offline=True)
            except huggingface_hub.errors.LocalEntryNotFoundError:
                pass
        raise failure from error


def _explain(file: _HubFile, error: Exception) -> CompileError:
    from huggingface_hub import errors

    match error:
        case errors.HFValidationError():
            return CompileError(f"'{file.repository}' is not a valid name for a hub repository")
        case errors.GatedRepoError():
            return CompileError(
                f"the repository '{file.repository}' is gated: "
                "accept its terms on the hub, and set HF_TOKEN"
            )
        case errors.RepositoryNotFoundError():
            return CompileError(
                f"the hub has no repository '{file.repository}' (for a private one, set HF_TOKEN)"
            )
        case errors.RevisionNotFoundError():
            return CompileError(
                f"the repository '{file.repository}' has no revision '{file.revision}'"
            )
        case errors.RemoteEntryNotFoundError():
            return CompileError(f"the repository '{file.repository}' has no file '{file.path}'")
        case errors.HfHubHTTPError():
            status = error.response.status_code
            if status == 404:  # from a mirror that does not say which part is missing
                return CompileError(f"the hub has no {file}")
            if status < 500 and status not in (408, 429):
                return CompileError(f"the hub refused {file} with HTTP status {status}")
            reason = f"HTTP status {status}"
        case errors.OfflineModeIsEnabled():
            reason = "HF_HUB_OFFLINE is set"
        case OSError(errno=int()):  # a full disk, say; network failures are not `OSError`s
            return CompileError(f"cannot store {file}: {error}")
        case _:
            reason = str(error).partition("\n")[0] or type(error).__name__
    return HubUnreachableError(
        f"the Hugging Face hub is out of reach ({reason}), and {file} is not in its local cache"
    )


def _download_with_data(file: _HubFile, cached: Path, data_paths: list[str]) -> Path:
    """Gathers a model and its external data, all of one commit, in a folder of plain files.

    The hub's cache is made of symbolic links, which ONNX loaders refuse for external data.
    """
    import huggingface_hub

    if escaping := [path for path in data_paths if not _stays_inside(path)]:
        raise CompileError(f"{file} refers to data outside its folder: '{escaping[0]}'")
    commit = cached.parents[file.path.count("/")].name  # snapshots/<commit>/<path>
    folder = huggingface_hub.cached_assets_path("lissom", file.repository, commit)
    pinned = replace(file, revision=commit)
    for data_path in data_paths:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(file.path), data_path))
        _download(replace(pinned, path=path), folder)
    return _download(pinned, folder)


def external_data_paths(model_file: Path) -> list[str]:
    """The files that hold an ONNX model's external data, relative to the model's folder."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return data_locations(onnx.load(model_file, "protobuf", load_external_data=False))
    except DecodeError:
        return []  # the importer says what is wrong with the file


def data_locations(model: Any) -> list[str]:
    """`external_data_paths` of an `onnx.ModelProto`."""
    import onnx
    from google.protobuf.message import Message

    def locations(message: Any) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL:
                yield from (item.value for item in message.external_data if item.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type is not None:
                for child in [value] if isinstance(value, Message) else value:
                    yield from locations(child)

    return sorted(set(locations(model)))
