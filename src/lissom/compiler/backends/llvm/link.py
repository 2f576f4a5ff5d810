"""Resolves an ELF object into position-independent bytes that import nothing."""

from __future__ import annotations

import io
from dataclasses import dataclass

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from lissom.compiler.backends.llvm.relocations import RELOCATIONS, Relocation
from lissom.errors import CompileError

_MAX_ALIGNMENT = 64


@dataclass(frozen=True)
class MachineCode:
    image: bytes
    entry: int


def link(elf_object: bytes, entry: str) -> MachineCode:
    elf = ELFFile(io.BytesIO(elf_object))
    sections = list(elf.iter_sections())
    image = bytearray()
    starts = {}
    for number, section in enumerate(sections):
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            if section["sh_flags"] & SH_FLAGS.SHF_WRITE or section["sh_addralign"] > _MAX_ALIGNMENT:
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

    relocations = [
        (
            relocation["r_info_type"],
            starts[section["sh_info"]] + relocation["r_offset"],
            address(relocation["r_info_sym"]) + relocation["r_addend"],
        )
        for section in sections
        if isinstance(section, RelocationSection) and section["sh_info"] in starts
        for relocation in section.iter_relocations()
    ]
    known = RELOCATIONS[elf["e_machine"]]
    targets = {position: target for _, position, target in relocations}
    for kind, position, target in relocations:
        if kind not in known:
            raise CompileError(f"a kernel has a relocation that cannot be linked: type {kind}")
        known[kind](Relocation(image, position, target, targets))
    return MachineCode(bytes(image), address([symbol.name for symbol in symbols].index(entry)))
