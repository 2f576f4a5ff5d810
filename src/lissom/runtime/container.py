"""Writes each file's outer layer, and finds its sections. See docs/reference/file-format.md."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from lissom import _core

Kind: TypeAlias = Literal["executable", "code", "library", "constants"]
Sections: TypeAlias = Mapping[str, bytes | memoryview]

_PREAMBLE = struct.Struct("<8sI")  # magic, checksum of all that follows
_HEADER = struct.Struct("<IQII")  # format version, file size, kernel ABI version, section count
_SECTION = struct.Struct("<QQQ")  # kind, offset, size
_SECTION_TABLE = _PREAMBLE.size + _HEADER.size
_PAIR = struct.Struct("<QQ")

# Weights of this size start on a huge page, which adds at most an eighth to the file.
_LARGE_WEIGHTS = 8 * _core.HUGE_PAGE


class WeightBlock(NamedTuple):
    """A part of the weights. `read` is called once, and its result is dropped before the next's."""

    size: int
    read: Callable[[], memoryview]

    @staticmethod
    def of(data: memoryview) -> "WeightBlock":
        return WeightBlock(len(data), lambda: data)


def write(kind: Kind, tables: Sections, weights: Sequence[WeightBlock] = ()) -> _core.Image:
    """The image of a file. Sections that are not given are empty."""
    header, blocks, size = _layout(tables, weights)
    image = _core.Image.of_size(size)
    with memoryview(image) as view:
        view[_PREAMBLE.size : _PREAMBLE.size + len(header)] = header
        for offset, block in blocks:
            view[offset : offset + block.size] = block.read()
        _PREAMBLE.pack_into(view, 0, _core.MAGICS[kind], _core.crc32c(view[_PREAMBLE.size :]))
    return image


def pieces(kind: Kind, tables: Sections, weights: Sequence[WeightBlock]) -> list[memoryview]:
    """The same bytes as `write` gives, as views of the blocks and of what lies between them."""
    header, blocks, size = _layout(tables, weights)
    views, end = [memoryview(header)], _PREAMBLE.size + len(header)
    for offset, block in (*blocks, (size, WeightBlock.of(memoryview(b"")))):
        views += memoryview(bytes(offset - end)), block.read()
        end = offset + block.size
    checksum = 0
    for view in views:
        checksum = _core.crc32c(view, checksum)
    return [memoryview(_PREAMBLE.pack(_core.MAGICS[kind], checksum)), *views]


def file_size(tables: Sections, weights: Sequence[WeightBlock]) -> int:
    return _layout(tables, weights)[2]


def image_of(contents: bytes | memoryview) -> _core.Image:
    image = _core.Image.of_size(len(contents))
    with memoryview(image) as view:
        view[:] = contents
    return image


def read(image: memoryview) -> tuple[dict[str, memoryview], memoryview]:
    """The tables and the weights of a file that the native core has checked."""
    sections = {}
    for index, name in enumerate(_core.SECTIONS):
        _, offset, size = _SECTION.unpack_from(image, _SECTION_TABLE + index * _SECTION.size)
        sections[name] = image[offset : offset + size]
    return sections, sections.pop("weights")


def placement(
    own: Mapping[int, WeightBlock], late: Mapping[int, WeightBlock], late_file: _core.Image | None
) -> bytes:
    """The section that gives each constant's file and offset. The keys are constants' indices."""
    fingerprint = (0, 0)
    if late_file is not None:
        view = memoryview(late_file)
        fingerprint = len(view), _PREAMBLE.unpack_from(view)[1]
    locations: dict[int, tuple[int, int]] = {}
    for is_late, blocks in enumerate((own, late)):
        offsets, _ = _pack(block.size for block in blocks.values())
        locations |= {
            index: (is_late, offset) for index, offset in zip(blocks, offsets, strict=True)
        }
    entries = [fingerprint, *(locations[index] for index in sorted(locations))]
    return b"".join(_PAIR.pack(*entry) for entry in entries)


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _pack(sizes: Iterable[int], start: int = 0) -> tuple[list[int], int]:
    """The aligned offsets of consecutive blocks, and where the last one ends."""
    offsets, end = [], start
    for size in sizes:
        offsets.append(_round_up(end, _core.ALIGNMENT))
        end = offsets[-1] + size
    return offsets, end


def _section_offsets(sizes: dict[str, int]) -> dict[str, int]:
    start = _SECTION_TABLE + _SECTION.size * len(_core.SECTIONS)
    packed, _ = _pack((sizes[name] for name in _core.SECTIONS), start)
    offsets = dict(zip(_core.SECTIONS, packed, strict=True))
    if sizes["weights"] >= _LARGE_WEIGHTS:
        offsets["weights"] = _round_up(offsets["weights"], _core.HUGE_PAGE)
    return offsets


def _layout(
    tables: Sections, weights: Sequence[WeightBlock]
) -> tuple[bytes, list[tuple[int, WeightBlock]], int]:
    """What follows the preamble, the tables and the weights by offset, and the file's size."""
    block_offsets, weights_size = _pack(block.size for block in weights)
    sizes = {name: len(tables.get(name, b"")) for name in _core.SECTIONS}
    sizes["weights"] = weights_size
    offsets = _section_offsets(sizes)
    size = offsets["weights"] + weights_size
    header = _HEADER.pack(_core.FORMAT_VERSION, size, _core.KERNEL_ABI_VERSION, len(_core.SECTIONS))
    for index, name in enumerate(_core.SECTIONS):
        header += _SECTION.pack(index, offsets[name], sizes[name])
    blocks = [(offsets[x], WeightBlock.of(memoryview(tables[x]))) for x in offsets if x in tables]
    blocks += [(offsets["weights"] + at, x) for at, x in zip(block_offsets, weights, strict=True)]
    return header, blocks, size
