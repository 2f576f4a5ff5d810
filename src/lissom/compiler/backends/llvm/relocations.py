"""The ELF relocation types of each architecture."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from lissom.errors import CompileError


@dataclass(frozen=True)
class Relocation:
    """A `position` in an image that must refer to `target`. Both are offsets in the image."""

    image: bytearray
    position: int
    target: int
    targets: Mapping[int, int]
    """The targets of all relocations, by position."""

    @property
    def distance(self) -> int:
        return self.target - self.position

    def word(self) -> int:
        return int.from_bytes(self.image[self.position : self.position + 4], "little")

    def insert(self, value: int, *fields: tuple[int, int, int], offset: int = 0) -> None:
        """Patches in bits of `value`. A field is a source bit, a count and a destination bit."""
        start = self.position + offset
        size = 2 if all(at + count <= 16 for _, count, at in fields) else 4
        word = int.from_bytes(self.image[start : start + size], "little")
        for first, count, at in fields:
            mask = (1 << count) - 1
            word = word & ~(mask << at) | (value >> first & mask) << at
        self.image[start : start + size] = word.to_bytes(size, "little")


_Apply = Callable[[Relocation], None]
_WHOLE_WORD = (0, 32, 0)


def _fitting(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise CompileError(f"a kernel is too large: a relocation does not fit in {bits} bits")
    return value


def _relative(bits: int, *fields: tuple[int, int, int]) -> _Apply:
    return lambda reloc: reloc.insert(_fitting(reloc.distance, bits), *fields)


_relative32 = _relative(32, _WHOLE_WORD)


_arm_branch = _relative(28, (2, 26, 0))
_ARM_BRANCH = (0x14000000).to_bytes(4, "little")


def _moved_to_veneer(reloc: Relocation) -> Relocation:
    """Puts an instruction at the image's end, between a branch to there and a branch back."""
    image = reloc.image
    image += bytes(-len(image) % 16)  # so that it is not at a page's end again
    veneer = len(image)
    image += image[reloc.position : reloc.position + 4] + _ARM_BRANCH
    image[reloc.position : reloc.position + 4] = _ARM_BRANCH
    _arm_branch(replace(reloc, target=veneer))
    _arm_branch(replace(reloc, position=veneer + 4, target=reloc.position + 4))
    return replace(reloc, position=veneer)


def _arm_page(reloc: Relocation) -> None:
    # By Cortex-A53's erratum 843419, an ADRP in the last two words of a page can misdirect a later
    # load or store. Kernels start on a page boundary wherever they are loaded.
    if reloc.position & 0xFFF >= 0xFF8:
        reloc = _moved_to_veneer(reloc)
    pages = (reloc.target >> 12) - (reloc.position >> 12)
    reloc.insert(_fitting(pages, 21), (0, 2, 29), (2, 19, 5))


def _arm_within_page(scale: int) -> _Apply:
    def apply(reloc: Relocation) -> None:
        if reloc.target % (1 << scale):
            raise CompileError("a kernel has a constant that is not aligned for its load")
        reloc.insert(reloc.target & 0xFFF, (scale, 12, 10))

    return apply


def _riscv_high(reloc: Relocation) -> None:
    # The low part is signed, so the high part rounds.
    reloc.insert(_fitting(reloc.distance + 0x800, 32), (12, 20, 12))


def _riscv_low(*fields: tuple[int, int, int]) -> _Apply:
    """Its target is the instruction that holds the high part."""
    return lambda reloc: reloc.insert(reloc.targets[reloc.target] - reloc.target, *fields)


def _riscv_call(reloc: Relocation) -> None:
    _riscv_high(reloc)
    reloc.insert(reloc.distance, (0, 12, 20), offset=4)


_EM_X86_64, _EM_AARCH64, _EM_RISCV = 62, 183, 243
RELOCATIONS: Mapping[int, Mapping[int, _Apply]] = {
    _EM_X86_64: {2: _relative32, 4: _relative32},  # PC32, PLT32
    _EM_AARCH64: {
        261: _relative32,  # PREL32
        275: _arm_page,  # ADR_PREL_PG_HI21
        277: _arm_within_page(0),  # ADD_ABS_LO12_NC
        278: _arm_within_page(0),  # LDST8_ABS_LO12_NC, and its wider kin
        284: _arm_within_page(1),
        285: _arm_within_page(2),
        286: _arm_within_page(3),
        299: _arm_within_page(4),
        282: _arm_branch,  # JUMP26
        283: _arm_branch,  # CALL26
    },
    _EM_RISCV: {
        19: _riscv_call,  # CALL_PLT
        23: _riscv_high,  # PCREL_HI20
        24: _riscv_low((0, 12, 20)),  # PCREL_LO12_I
        25: _riscv_low((0, 5, 7), (5, 7, 25)),  # PCREL_LO12_S
        35: lambda reloc: reloc.insert(reloc.word() + reloc.target, _WHOLE_WORD),  # ADD32
        39: lambda reloc: reloc.insert(reloc.word() - reloc.target, _WHOLE_WORD),  # SUB32
        57: _relative32,  # 32_PCREL
    },
}

ALIGNMENTS: Mapping[str, int] = {"x86_64": 64, "aarch64": 4096, "riscv64": 64}
"""A kernel's bytes may be put at any multiple of this. AArch64 finds constants by their page."""
