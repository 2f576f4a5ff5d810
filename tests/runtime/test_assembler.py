"""The assembler, the verifier and the text forms of an executable."""

import json
import re
import struct
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom import _core
from lissom.runtime.assembler import assemble
from lissom.runtime.program import Const, Constant, Label, Reg
from lissom.runtime.signature import signature
from runtime.programs import (
    F32,
    I64,
    SITE,
    N,
    R,
    adder,
    build,
    constant,
    function,
    lookup,
    machine,
    op,
    param,
    program,
    resealed,
)

TABLE = np.arange(10, dtype=F32)
RETURN = op("return", [R[0]], [])


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (op("halt"), "no such instruction"),
        (op("move", R[0]), "takes 2 operands, not 1"),
        (op("move", Const(0), R[0]), "not a valid operand of kind 'reg'"),
        (op("move", R[0], Reg(-1)), "not a valid operand of kind 'obj'"),
        (op("move_int", N[0], 2**63), "not a valid operand of kind 'int'"),
        (op("release", R[0]), "expected a tuple"),
        (op("jump", Label(2)), "not a valid operand of kind 'label'"),
        (op("move", R[0], Const(1)), "constant 1 is out of range [0, 1)"),
        (op("dim", N[0], R[0], -1), "index -1 is out of range"),
        (op("alloc_storage", R[0], 1, 1), "device 1 is out of range [0, 1)"),
        (op("kernel", 99, [], [], []), "call site 99 is out of range"),
        (op("kernel", SITE["add"], [R[0]], [R[0]], [1]), "1 inputs in place of 2"),
        (op("kernel", SITE["add"], [R[0], R[0]], [R[0]], []), "0 sizes in place of 1"),
        (op("kernel", SITE["add"], [R[0], R[0]], [Const(0)], [1]), "writes to constant 0"),
        (op("call", 2, [], [], [], []), "function 2 is out of range [0, 2)"),
        (op("call", 0, [], [], [R[0]], []), "0 arguments in place of 1"),
        (op("call", 0, [R[0]], [], [R[0]], [N[0]]), "1 integer results in place of 0"),
        (op("tail_call", 1, [], []), "0 results in place of 1"),
        (op("closure", R[0], 0, [], [1]), "captures more than 'main' takes"),
        (op("return", [], []), "0 results in place of 1"),
    ],
)
def test_a_bad_instruction_is_refused_with_its_place(instruction, expected):
    main = function("main", [param("x")], [instruction, RETURN])
    other = function("other", [], [op("return", [], [])], results=0)
    with pytest.raises(lissom.CompileError) as caught:
        assemble(program(main, other, constants=[constant(TABLE)]))
    assert f"function 'main': instruction 0 ({instruction.opcode})" in str(caught.value)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"functions": (replace(adder(), code=()),)}, "falls off the end"),
        ({"functions": (replace(adder(), code=adder().code[:-1]),)}, "falls off the end"),
        ({"functions": (replace(adder(), int_params=1),)}, "public function cannot take"),
        ({"functions": (replace(adder(), params=(param("a"),) * 2),)}, "two parameters"),
        ({"functions": (adder(), adder())}, "another function has this name"),
        ({"builds": (build(offsets=(10**6,) * len(SITE)),)}, "code offset 1000000 is out of range"),
        ({"builds": ()}, "it has no target"),
        ({"kernels": (), "builds": (build(offsets=()),)}, "kernel 0 is out of range"),
        ({"constants": (Constant(I64, (10,), lambda: TABLE),)}, "came out as float32"),
    ],
)
def test_a_bad_program_is_refused(fields, expected):
    with pytest.raises(lissom.CompileError, match=expected):
        assemble(replace(program(adder()), **fields))


@pytest.mark.parametrize(
    ("position", "word", "expected"),
    [
        (0, 999, "unknown opcode 999"),
        (1, 1, "integer register 1 is out of range"),
        (1, -5, "literal 4 is out of range"),
        (2, 3, "no instruction starts"),
        (5, 50, "runs past the end"),
        (6, 1, "register 1 is out of range"),
    ],
)
def test_the_verifier_does_not_trust_the_assembler(tmp_path, position, word, expected):
    main = function("main", [param("x")], [op("branch", N[0], Label(1), Label(1)), RETURN])
    image = bytearray(assemble(program(main))._image)
    _, offset, size = struct.unpack_from("<3Q", image, 32 + 24 * _core.SECTIONS.index("functions"))
    struct.pack_into("<i", image, offset + size - 4 * 8 + 4 * position, word)  # of eight words
    (tmp_path / "model.lsm").write_bytes(resealed(image))
    with pytest.raises(lissom.LoadError, match=expected):
        lissom.load(tmp_path / "model.lsm")


def test_the_reader_survives_any_resealed_change():
    original = bytes(assemble(lookup(TABLE))._image)
    refused = 0
    for offset in range(12, len(original)):
        changed = bytearray(original)
        changed[offset] ^= 0x81
        image = _core.Image.of_size(len(changed))
        with memoryview(image) as view:
            view[:] = resealed(changed)
        try:
            assert "function" in lissom.Executable(_core.Module.from_image(image)).bytecode
        except lissom.LoadError:
            refused += 1
    assert refused > 1000


def test_constants_are_produced_one_at_a_time_in_any_layout():
    produced = []

    def produce():
        assert all(reference() is None for reference in produced)
        array = np.arange(6, dtype=F32).reshape(2, 3).T
        produced.append(weakref.ref(array))
        return array

    constants = [Constant(F32, (3, 2), produce)] * 2 + [constant(np.zeros((0, 2), I64))]
    code = [op("return", [Const(1), Const(2)], [])]
    second, empty = machine(function("main", [], code, 2), constants=constants).run()
    assert len(produced) == 2
    assert second.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert empty.shape == (0, 2)


def test_the_disassembly_is_readable():
    code = [
        op("dim", N[0], R[0], 0),
        op("branch", N[0], Label(3), Label(2)),
        op("fail", "no rows\n", [N[0], -1]),
        op("tail_call", 1, [Const(0)], [2**40]),
    ]
    main = function("main", [param("x", I64, "n", 3, None)], code)
    helper = function("helper", [param("y")], [RETURN], int_params=1, public=False)
    assert assemble(program(main, helper, constants=[constant(TABLE)])).bytecode == (
        "function main(x: int64[n, 3, ?]) -> (out0: float32[])\n"
        "  ; 1 object registers, 1 integer registers, 4 instructions\n"
        "     0  dim           i0, r0, 0\n"
        "     1  branch        i0, @3, @2\n"
        '     2  fail          "no rows\\x0a", [i0, -1]\n'
        "     3  tail_call     helper, [c0], [1099511627776]\n"
        "\n"
        "private function helper(y, int) -> (out0)\n"
        "  ; 1 object registers, 1 integer registers, 1 instructions\n"
        "     0  return        [r0], []\n"
    )


def test_an_executable_describes_itself():
    source = lookup(TABLE)
    exe = assemble(source)
    assert (exe.globals, exe.get_function_params("main")) == (["main"], ["ids"])
    assert exe.primitive_ops == list(SITE)
    assert exe.constants == "c0: float32[10], 40 B, 'table'\n"
    assert "gather: inputs 2, outputs 1, sizes 2, call sites 1\n" in exe.primitives
    assert exe.virtual_devices == "device0: cpu(0), test\n"
    assert "functions:  1 (6 instructions)\n" in exe.stats
    assert signature(exe).params == source.functions[0].params
    [only] = source.builds
    assert only.code[only.offsets[SITE["gather"]] :].startswith(exe.lib["gather"].machine_code)
    assert json.loads(exe.graph_json)["functions"][0]["calls"] == [
        {
            "instruction": 4,
            "kernel": "gather",
            "device": 0,
            "inputs": ["c0", "r0"],
            "outputs": ["r1"],
            "sizes": ["10", "i0"],
            "nodes": ["/embed/Gather"],
            "details": {"flops": SITE["gather"]},
        }
    ]
    with pytest.raises(lissom.InputError, match="no function 'other'"):
        exe.get_function_params("other")


def test_the_reference_lists_every_instruction():
    reference = (Path(__file__).parents[2] / "docs/internals/bytecode.md").read_text()
    for mnemonic, _ in _core.INSTRUCTIONS:
        assert re.search(rf"^\|[^|]*`{mnemonic}`", reference, re.MULTILINE), mnemonic
