"""Encodes instructions as 32-bit words, following the native core's instruction table."""

from array import array
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar

import numpy as np

from lissom import _core
from lissom.errors import CompileError
from lissom.runtime import dtypes
from lissom.runtime.program import BytecodeFunction, Const, Instruction, IntReg, Label, Operand, Reg

_INSTRUCTIONS = {
    mnemonic: (opcode, operands) for opcode, (mnemonic, operands) in enumerate(_core.INSTRUCTIONS)
}

T = TypeVar("T", bound=Hashable)


class InternTable(Generic[T]):
    """Numbers distinct values in the order that they first appear."""

    def __init__(self) -> None:
        self._indices: dict[T, int] = {}

    def index(self, value: T) -> int:
        return self._indices.setdefault(value, len(self._indices))

    def values(self) -> list[T]:
        return list(self._indices)


@dataclass(frozen=True, slots=True)
class EncodedFunction:
    code: bytes
    registers: int
    int_registers: int


def encode(
    function: BytecodeFunction, strings: InternTable[str], literals: InternTable[int]
) -> EncodedFunction:
    """Encodes a function, adding to the tables. The native verifier checks operand ranges."""
    return _Encoder(function, strings, literals).run()


class _Encoder:
    def __init__(
        self, function: BytecodeFunction, strings: InternTable[str], literals: InternTable[int]
    ) -> None:
        self._function = function
        self._strings = strings
        self._literals = literals
        self._offsets = list(accumulate(map(_word_count, function.code), initial=0))
        self._registers = len(function.params)
        self._int_registers = function.int_params

    def run(self) -> EncodedFunction:
        words = array("i")
        for index, instruction in enumerate(self._function.code):
            try:
                words.extend(self._instruction(instruction))
            except (CompileError, OverflowError) as error:
                raise CompileError(
                    f"invalid bytecode in function {self._function.name!r}: "
                    f"instruction {index} ({instruction.opcode}): {error}"
                ) from None
        return EncodedFunction(words.tobytes(), self._registers, self._int_registers)

    def _instruction(self, instruction: Instruction) -> list[int]:
        if instruction.opcode not in _INSTRUCTIONS:
            raise CompileError("there is no such instruction")
        opcode, types = _INSTRUCTIONS[instruction.opcode]
        if len(instruction.operands) != len(types):
            raise CompileError(f"it takes {len(types)} operands, not {len(instruction.operands)}")
        words = [opcode]
        for (kind, is_list), operand in zip(types, instruction.operands, strict=True):
            if not is_list:
                words.append(self._word(kind, operand))
            elif isinstance(operand, tuple):
                words += [len(operand), *(self._word(kind, item) for item in operand)]
            else:
                raise CompileError(f"expected a tuple of kind '{kind}', not {operand!r}")
        return words

    def _word(self, kind: str, operand: Operand) -> int:
        match kind, operand:
            case "reg" | "obj", Reg(index) if index >= 0:
                self._registers = max(self._registers, index + 1)
                return index
            case "int_reg" | "int", IntReg(index) if index >= 0:
                self._int_registers = max(self._int_registers, index + 1)
                return index
            case "obj", Const(index) if index >= 0:
                return ~index
            case "int", int(value) if -(2**63) <= value < 2**63:
                return ~self._literals.index(int(value))
            case "label", Label(index) if 0 <= index < len(self._function.code):
                return self._offsets[index]
            case "string", str(text):
                return self._strings.index(text)
            case "dtype", np.dtype() as dtype:
                return dtypes.to_code(dtype)
            case "index" | "function" | "site" | "device", int(index):
                return index
        raise CompileError(f"{operand!r} is not a valid operand of kind '{kind}'")


def _word_count(instruction: Instruction) -> int:
    items = sum(len(operand) for operand in instruction.operands if isinstance(operand, tuple))
    return 1 + len(instruction.operands) + items
