"""Resolves an ELF object into position-independent bytes that import nothing."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_x64
from elftools.elf.relocation import RelocationSection

from lissom.errors import CompileError

ALIGNMENT = 64
"""A kernel's bytes may be put at any multiple of this."""


@dataclass(frozen=True)
class Code:
    image: bytes
    entry: int


def _relative32(image: bytearray, place: int, target: int) -> None:
    if not -(2**31) <= target - place < 2**31:
        raise CompileError("a kernel is too large: a relocation does not fit in 32 bits")
    struct.pack_into("<i", image, place, target - place)


_RELOCATIONS: dict[tuple[str, int], Callable[[bytearray, int, int], None]] = {
    ("EM_X86_64", ENUM_RELOC_TYPE_x64["R_X86_64_PC32"]): _relative32,
    ("EM_X86_64", ENUM_RELOC_TYPE_x64["R_X86_64_PLT32"]): _relative32,
}


def link(elf_object: bytes, entry: str) -> Code:
    elf = ELFFile(io.BytesIO(elf_object))
    sections = list(elf.iter_sections())
    image = bytearray()
    starts = {}
    for number, section in enumerate(sections):
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            if section["sh_flags"] & SH_FLAGS.SHF_WRITE or section["sh_addralign"] > ALIGNMENT:
                raise CompileError(f"a kernel has a section that cannot be linked: {section.name}")
            image += bytes(-len(image) % max(section["sh_addralign"], 1))
            starts[number] = len(image)
            image += section.data()
    symbols = list(elf.get_section_by_name(".symtab").iter_symbols())

    def address(number: int) -> int:
        symbol = symbols[number]
        if symbol["st_shndx"] not in starts:
            raise CompileError(f"a kernel would need to import {symbol.name!r}")
        return int(starts[symbol["st_shndx"]] + symbol["st_value"])

    for section in sections:
        if isinstance(section, RelocationSection) and section["sh_info"] in starts:
            for relocation in section.iter_relocations():
                target = address(relocation["r_info_sym"]) + relocation["r_addend"]
                kind = (elf["e_machine"], relocation["r_info_type"])
                if kind not in _RELOCATIONS:
                    raise CompileError(f"a kernel has a relocation that cannot be linked: {kind}")
                _RELOCATIONS[kind](
                    image, starts[section["sh_info"]] + relocation["r_offset"], target
                )
    return Code(bytes(image), address([symbol.name for symbol in symbols].index(entry)))
