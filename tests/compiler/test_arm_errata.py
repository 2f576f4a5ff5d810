"""Cortex-A53's errata, which qemu does not have. GNU ld, which can repair both, is the oracle."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.compiler.backends.llvm.link import link
from support.c_programs import need_tools

RELEASED = Path(__file__).parents[1] / "released/1254bec"
FIXES = ["--fix-cortex-a53-835769", "--fix-cortex-a53-843419"]
EXIT_WITH_42 = """
.globl start
start: .fill {nops}, 4, 0xd503201f
    adrp x1, answer
    str xzr, [sp, -16]
    ldr x0, [x1, :lo12:answer]
    mov x8, 93
    svc 0
.section .rodata
.balign 8
answer: .quad 42
"""


def binutils(tool, *arguments):
    need_tools(name := f"aarch64-linux-gnu-{tool}")
    subprocess.run([name, *arguments], check=True)


def assembled(text, folder):
    (folder / "code.s").write_text(text)
    binutils("as", folder / "code.s", "-o", folder / "code.o")
    return folder / "code.o"


def program_of(code, folder, *options):
    words = "".join(f".inst {word}\n" for word in np.frombuffer(code, "<u4", len(code) // 4))
    unit = assembled(f".balign 4096\n.globl _start\n_start:\n{words}", folder)
    binutils("ld", "-s", *options, unit, "-o", folder / "program")
    return folder / "program"


def needs_repair(code, folder):
    """Whether ld changes any of it. It may add room for veneers in any case."""
    return code[: len(code) // 4 * 4] not in program_of(code, folder, *FIXES).read_bytes()


def test_no_kernel_needs_repair(tmp_path):
    new = lissom.compile(RELEASED / "net.onnx", "aarch64")
    assert not any(needs_repair(kernel.machine_code, tmp_path) for kernel in new.lib.values())
    # The oracle does see a multiply-add after a store.
    assert needs_repair(np.array([0xF90003E0, 0x9B020C20], "<u4").tobytes(), tmp_path)


@pytest.mark.parametrize("offset", [0xFF4, 0xFF8, 0xFFC])
def test_a_constant_is_found_from_the_end_of_a_page(offset, tmp_path):
    unit = assembled(EXIT_WITH_42.format(nops=offset // 4), tmp_path)
    binutils("objcopy", "--remove-section=.data", "--remove-section=.bss", unit)
    code = link(unit.read_bytes(), "start").image
    assert not needs_repair(code, tmp_path)
    need_tools("qemu-aarch64")
    command = ["qemu-aarch64", program_of(code, tmp_path)]
    assert subprocess.run(command, check=False).returncode == 42
