"""Hand-assembled programs for the runtime's tests."""

import struct
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

import lissom
from lissom import _core
from lissom.runtime.assembler import assemble
from lissom.runtime.program import (
    Build,
    BytecodeFunction,
    CallSite,
    Const,
    Constant,
    Instruction,
    IntReg,
    Kernel,
    Parameter,
    Program,
    Reg,
)

F32, I64 = np.dtype(np.float32), np.dtype(np.int64)
R = [Reg(index) for index in range(8)]
N = [IntReg(index) for index in range(8)]

# name: inputs, outputs, sizes, failures. Call site k uses kernel k.
_KERNELS = {
    "add": (2, 1, 1, ()),
    "give_status": (0, 0, 3, ("got {0} and {1}", "{node:1} saw {1} {{in}} {2}")),
    "address_of": (1, 1, 0, ()),
    "gather": (2, 1, 2, ("index {0} is out of range for {1} rows",)),
    "visit": (0, 2, 3, ()),
    "meet": (0, 1, 0, ("the other thread never came",)),
    "spin": (0, 0, 3, ()),
}
SITE = {name: index for index, name in enumerate(_KERNELS)}
_NODES = {"gather": ("/embed/Gather",), "give_status": ("a", "b", "c", "d", "e")}


@cache
def _native_code():
    """kernels.c as a flat image, and the offset of each kernel."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernels.so"
        flags = ["-O2", "-fPIC", "-shared", "-nostdlib", "-ffreestanding", "-fno-stack-protector"]
        source = Path(__file__).with_name("kernels.c")
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        with library.open("rb") as file:
            elf = ELFFile(file)
            text = elf.get_section_by_name(".text")
            # Keeps the code's place within its page, which AArch64 addresses rely on.
            lead = text["sh_addr"] % 4096
            offsets = {
                symbol.name: symbol["st_value"] - text["sh_addr"] + lead
                for symbol in elf.get_section_by_name(".dynsym").iter_symbols()
            }
            return bytes(lead) + text.data(), offsets


def op(opcode, *operands):
    return Instruction(opcode, tuple(tuple(x) if isinstance(x, list) else x for x in operands))


def param(name, dtype=F32, *shape):
    return Parameter(name, np.dtype(dtype), shape)


def function(name, params, code, results=1, **options):
    outputs = tuple(param(f"out{index}") for index in range(results))
    return BytecodeFunction(name, tuple(params), outputs, tuple(code), **options)


def constant(array, name=""):
    return Constant(array.dtype, array.shape, lambda: array, name)


def build(**fields):
    code, offsets = _native_code()
    usual = Build("test", _core.HOST_ARCHITECTURE, (), code, tuple(map(offsets.get, _KERNELS)))
    return replace(usual, **fields)


def program(*functions, constants=(), **fields):
    defaults = {
        "functions": functions,
        "constants": tuple(constants),
        "kernels": tuple(Kernel(name, *rest) for name, rest in _KERNELS.items()),
        "sites": tuple(
            CallSite(index, _NODES.get(name, ()), {"flops": index}) for name, index in SITE.items()
        ),
        "builds": (build(),),
    }
    return Program(**(defaults | fields))


def machine(*functions, constants=(), **options):
    return lissom.VirtualMachine(assemble(program(*functions, constants=constants)), **options)


def vector(target, length, dtype=F32):
    """Instructions that allocate a vector. They use N[7]."""
    return [
        op("mul", N[7], length, dtype.itemsize),
        op("alloc_storage", target, N[7], 0),
        op("alloc_tensor", target, target, 0, dtype, [length]),
    ]


def identity(dtype, *shape):
    return function("main", [param("x", dtype, *shape)], [op("return", [R[0]], [])])


def adder(name="main"):
    """a + b"""
    code = [
        op("dim", N[0], R[0], 0),
        *vector(R[2], N[0]),
        op("kernel", SITE["add"], [R[0], R[1]], [R[2]], [N[0]]),
        op("return", [R[2]], []),
    ]
    return function(name, [param("a", F32, "n"), param("b", F32, "n")], code)


def lookup(table):
    """The program `table[ids]`, with the table as a constant."""
    code = [
        op("dim", N[0], R[0], 0),
        *vector(R[1], N[0]),
        op("kernel", SITE["gather"], [Const(0), R[0]], [R[1]], [len(table), N[0]]),
        op("return", [R[1]], []),
    ]
    main = function("main", [param("ids", I64, "n")], code)
    return program(main, constants=[constant(table, "table")])


def resealed(image):
    """The bytes of a file, with the checksum made valid again."""
    return bytes(image[:8]) + struct.pack("<I", _core.crc32c(image[12:])) + bytes(image[12:])
