"""Resolves an ELF object into position-independent bytes that import nothing.

Every target is 64-bit and little-endian, so three of ELF's records are all that is read. Importing
pyelftools for them would take each worker process longer than linking all its kernels.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import NamedTuple

from lissom.compiler.backends.llvm.relocations import RELOCATIONS, Relocation
from lissom.errors import CompileError

_MAX_ALIGNMENT = 64
_HEADER = struct.Struct("<18xH20xQ12xHH")  # e_machine, e_shoff, e_shnum, e_shstrndx
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")  # st_name, st_shndx, st_value
_RELA = struct.Struct("<QIIq")  # r_offset, the type and symbol of r_info, r_addend
_SHT_SYMTAB, _SHT_RELA = 2, 4
_SHF_WRITE, _SHF_ALLOC = 1, 2


@dataclass(frozen=True)
class MachineCode:
    image: bytes
    entry: int


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


def link(elf: bytes, entry: str) -> MachineCode:
    machine, table, count, section_names = _HEADER.unpack_from(elf)
    sections = [
        _Section(*_SECTION.unpack_from(elf, table + n * _SECTION.size)) for n in range(count)
    ]

    def data(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    def string(strings: int, offset: int) -> str:
        start = sections[strings].offset + offset
        return elf[start : elf.index(0, start)].decode()

    image = bytearray()
    starts = {}
    for number, section in enumerate(sections):
        if section.flags & _SHF_ALLOC:
            if section.flags & _SHF_WRITE or section.alignment > _MAX_ALIGNMENT:
                name = string(section_names, section.name)
                raise CompileError(f"a kernel has a section that cannot be linked: {name}")
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[number] = len(image)
            image += data(section)
    [symbol_table] = (section for section in sections if section.kind == _SHT_SYMTAB)
    symbols = list(_SYMBOL.iter_unpack(data(symbol_table)))
    names = [string(symbol_table.link, name) for name, _, _ in symbols]

    def address(number: int) -> int:
        _, section, value = symbols[number]
        if section not in starts:
            raise CompileError(f"a kernel would need to import {names[number]!r}")
        return int(starts[section] + value)

    relocations = [
        (kind, starts[section.info] + offset, address(symbol) + addend)
        for section in sections
        if section.kind == _SHT_RELA and section.info in starts
        for offset, kind, symbol, addend in _RELA.iter_unpack(data(section))
    ]
    known = RELOCATIONS[machine]
    targets = {position: target for _, position, target in relocations}
    for kind, position, target in relocations:
        if kind not in known:
            raise CompileError(f"a kernel has a relocation that cannot be linked: type {kind}")
        known[kind](Relocation(image, position, target, targets))
    return MachineCode(bytes(image), address(names.index(entry)))
