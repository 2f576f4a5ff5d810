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

    def serialize(self, **fields: object) -> list[memoryview]:
        """The pieces to send, with `fields` added to the header. No buffer is copied."""
        sizes = [len(buffer) for buffer in self.buffers]
        text = json.dumps(self.header | fields | {"sizes": sizes}, separators=(",", ":")).encode()
        return [memoryview(_PREFIX.pack(len(text)) + text), *(x.data for x in self.buffers)]


def chunks(pieces: Sequence[memoryview]) -> Iterator[bytes]:
    """Joins small pieces to save calls, and splits large ones to bound the memory for copies."""
    pending = bytearray()
    for piece in pieces:
        while piece:
            space = CHUNK_BYTES - len(pending)
            pending += piece[:space]
            piece = piece[space:]
            if len(pending) == CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    if pending:
        yield bytes(pending)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RemoteError(f"a message of {size:,} bytes is over the server's limit of {limit:,}")


def read(stream: io.BufferedIOBase, limit: int | None = None) -> Message | None:
    """The next message, or None if the stream has ended, even in the middle of one."""
    try:
        (size,) = _PREFIX.unpack(_read_aligned(stream, _PREFIX.size).data)
        check_size(size, limit or size)
        header = json.loads(_read_aligned(stream, size).tobytes())
        total = size + sum(map(abs, header["sizes"]))
        check_size(total, limit or total)
        return Message(header, [_read_aligned(stream, each) for each in header.pop("sizes")])
    except EOFError:
        return None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise RemoteError(f"a message is malformed: {error}") from None


def _read_aligned(stream: io.BufferedIOBase, size: int) -> NDArray[np.uint8]:
    """Aligned as the VM's own tensors are, so that kernels run as fast on it."""
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    buffer = block[start : start + size]
    if stream.readinto(buffer.data) != size:
        raise EOFError
    return buffer
