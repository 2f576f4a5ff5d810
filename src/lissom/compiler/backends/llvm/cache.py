"""Keeps kernels' machine code between compilations.

The key covers the kernel's whole LLVM IR, the target, LLVM's version and the source that drives
LLVM and links. The cache only saves time: a damaged entry is a miss, and one that cannot be
written is left out.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import tempfile
from pathlib import Path

import llvmlite

from lissom.compiler.backends.llvm import link, relocations, toolchain
from lissom.compiler.backends.llvm.link import MachineCode
from lissom.compiler.backends.llvm.toolchain import Job
from lissom.runtime.paths import cache_folder

_DIGEST_BYTES = 32
_ENTRY_BYTES = 8


def read(job: Job) -> MachineCode | None:
    path = _path(job)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if digest != _digest(path, payload):
        return None
    return MachineCode(payload[_ENTRY_BYTES:], int.from_bytes(payload[:_ENTRY_BYTES], "little"))


def write(job: Job, code: MachineCode) -> None:
    path = _path(job)
    payload = code.entry.to_bytes(_ENTRY_BYTES, "little") + code.image
    with contextlib.suppress(OSError):
        # Entries become executable code, so no one else may write them.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_digest(path, payload) + payload)
            draft.replace(path)


def _digest(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _path(job: Job) -> Path:
    key = hashlib.sha256(_toolchain() + repr(job).encode())
    return Path(cache_folder(), "kernels", key.hexdigest())


@functools.cache
def _toolchain() -> bytes:
    versions = f"{toolchain.llvm_version()} {llvmlite.__version__}".encode()
    sources = (Path(str(module.__file__)).read_bytes() for module in (toolchain, link, relocations))
    return hashlib.sha256(b"".join((versions, *sources))).digest()
