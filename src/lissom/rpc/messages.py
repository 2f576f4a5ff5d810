"""Messages in a stream of bytes: the size of a JSON header, the header, then raw buffers."""

import io
import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.rpc.errors import RemoteError

CHUNK_BYTES = 1 << 18
_PREFIX = struct.Struct("<Q")
_ALIGNMENT = 64


@dataclass(frozen=True)
class Message:
    header: dict[str, Any]
    buffers: Sequence[NDArray[np.uint8]] = ()

    def pieces(self) -> list[memoryview]:
        sizes = [len(buffer) for buffer in self.buffers]
        text = json.dumps({**self.header, "sizes": sizes}, separators=(",", ":")).encode()
        return [memoryview(_PREFIX.pack(len(text)) + text), *(x.data for x in self.buffers)]


def chunks(pieces: Sequence[memoryview]) -> Iterator[bytes]:
    """Few enough to be quick, and small enough that sending copies little at a time."""
    pending = bytearray()
    for piece in pieces:
        while piece:
            room = CHUNK_BYTES - len(pending)
            pending += piece[:room]
            piece = piece[room:]
            if len(pending) == CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    if pending:
        yield bytes(pending)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RemoteError(f"a message of {size:,} bytes is over the server's limit of {limit:,}")


def read(stream: io.BufferedIOBase, limit: int | None = None) -> Message | None:
    """None once the stream has ended, even within a message."""
    try:
        (size,) = _PREFIX.unpack(_take(stream, _PREFIX.size).data)
        check_size(size, limit or size)
        header = json.loads(_take(stream, size).tobytes())
        total = size + sum(map(abs, header["sizes"]))
        check_size(total, limit or total)
        return Message(header, [_take(stream, each) for each in header.pop("sizes")])
    except EOFError:
        return None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise RemoteError(f"a message is malformed: {error}") from None


def _take(stream: io.BufferedIOBase, size: int) -> NDArray[np.uint8]:
    """Aligned as the VM's own tensors are, so that kernels run as fast on it."""
    room = np.empty(size + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    buffer = room[start : start + size]
    if stream.readinto(buffer.data) != size:
        raise EOFError
    return buffer
