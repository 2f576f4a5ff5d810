"""Writes generated files into a folder where the user may also keep, or have edited, files."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from lissom.errors import Error
from lissom.runtime.paths import write_atomically


def write_generated(manifest: Path, files: Mapping[str, memoryview]) -> None:
    """Replaces only files that an earlier call wrote, and that are unchanged since.

    If any other is in the way, nothing is written. The manifest lies in the same folder, and
    records what was written, in the format of `sha256sum`.
    """
    root = manifest.parent
    digests = {name: hashlib.sha256(contents).hexdigest() for name, contents in files.items()}
    new = {f"{digest}  {name}" for name, digest in digests.items()}
    known = new | _read_manifest(manifest)
    for name in files:
        if obstacle := _obstacle(root, name, known):
            raise Error(
                f"refusing to overwrite '{obstacle}', which has been changed or is no part of this "
                "model's last export: delete it if you do not need it, or export to another folder"
            )
    root.mkdir(parents=True, exist_ok=True)
    _write_manifest(manifest, known)  # an interrupted export leaves old and new files
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(root / name, contents)
    _write_manifest(manifest, new)


def _obstacle(root: Path, name: str, known: set[str]) -> Path | None:
    # A write through a link would change a file elsewhere.
    for part in (Path(name), *Path(name).parents[:-1]):
        if (root / part).is_symlink():
            return root / part
    path = root / name
    if not path.is_file():
        return path if path.exists() else None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return None if f"{digest}  {name}" in known else path


def _read_manifest(manifest: Path) -> set[str]:
    try:
        return set(manifest.read_text(errors="replace").splitlines())
    except FileNotFoundError:
        return set()


def _write_manifest(manifest: Path, lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in sorted(lines))
    write_atomically(manifest, memoryview(text.encode()))
