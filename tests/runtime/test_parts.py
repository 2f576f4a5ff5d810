"""An executable in parts: `(code, lib)` and late-bound constants."""

import errno
import os
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from lissom.runtime.program import Const
from runtime.programs import F32, I64, build, constant, function, lookup, op, program, resealed

ARRAYS = [np.arange(100, dtype=F32), np.arange(3), np.zeros(0, I64), np.arange(50_000, dtype=F32)]


def constants_of(arrays):
    code = [op("return", [Const(index) for index in range(len(arrays))], [])]
    main = function("main", [], code, len(arrays))
    return assemble(program(main, constants=map(constant, arrays)))


def assert_intact(vm):
    for result, expected in zip(vm.run(), ARRAYS, strict=True):
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)


@pytest.fixture
def exe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return constants_of(ARRAYS)


def test_code_and_lib_join_into_the_same_file(tmp_path):
    exe = assemble(lookup(ARRAYS[0]))
    code, lib = exe.save()
    assert (type(code), lib) == (bytes, exe.lib)
    lib.export_library(tmp_path / "lib.so")
    joined = lissom.Executable.load_exec(bytearray(code), lissom.load_module(tmp_path / "lib.so"))
    assert joined._image == exe._image
    assert lissom.VirtualMachine(joined).run([7]).numpy() == 7
    assert lib["gather"].machine_code not in code


def test_a_library_maps_names_to_kernels(exe):
    assert list(exe.lib) == exe.primitive_ops
    kernel = exe.lib["gather"]
    assert (kernel.name, kernel.inputs, kernel.outputs, kernel.sizes) == ("gather", 2, 1, 2)
    assert "absent" not in exe.lib
    with pytest.raises(lissom.InputError, match=r"^the library has no kernel 'absent'$"):
        exe.lib["absent"]


def test_a_library_of_other_code_is_refused():
    source = lookup(ARRAYS[0])
    code, _ = assemble(source).save()
    other = assemble(replace(source, builds=(build(code=b"\x01" + build().code[1:]),)))
    with pytest.raises(lissom.LoadError, match="the library belongs to another executable"):
        lissom.Executable.load_exec(code, other.lib)
    for wrong in ((code, "lib.so"), ("text", other.lib)):
        with pytest.raises(lissom.LoadError, match="takes bytes and a Library"):
            lissom.Executable.load_exec(*wrong)


@pytest.mark.parametrize("kind", ["code", "library", "constants"])
def test_every_part_has_a_magic_a_version_and_a_checksum(exe, kind):
    exe.move_late_bound_consts("constants", 100)
    Path("code").write_bytes(exe.save()[0])
    exe.lib.export_library("library")
    lissom.save(exe, "executable")
    read = {
        "code": lambda path: lissom.Executable.load_exec(path.read_bytes(), exe.lib),
        "library": lissom.load_module,
        "constants": exe.load_late_bound_consts,
    }[kind]

    good = Path(kind).read_bytes()
    faults = {
        "it is a .lsm file, not": Path("executable").read_bytes(),
        "a newer version": resealed(good[:12] + struct.pack("<I", 99) + good[16:]),
        "checksum does not match": good[:-1] + bytes([good[-1] ^ 1]),
        "cut short": good[:-1],
        "it is empty": b"",
    }
    for expected, contents in faults.items():
        Path("bad").write_bytes(contents)
        with pytest.raises(lissom.LoadError, match=expected):
            read(Path("bad"))
    with pytest.raises(lissom.LoadError, match=r"not a \.lsm file"):
        lissom.load(kind)
    read(Path(kind))


@pytest.mark.parametrize(("byte_limit", "moved"), [(0, 4), (24, 3), (25, 2), (10**9, 0)])
def test_late_bound_constants_leave_and_come_back(exe, byte_limit, moved):
    whole, earlier = bytes(exe._image), lissom.VirtualMachine(exe)
    exe.move_late_bound_consts("weights", byte_limit)
    assert exe.constants.count("late-bound") == moved
    assert_intact(earlier)

    lissom.save(exe, "small.lsm")
    assert (Path("small.lsm").stat().st_size < 20_000) == (moved > 0)
    for small in (lissom.load("small.lsm"), lissom.Executable.load_exec(*exe.save()), exe):
        if moved:
            with pytest.raises(lissom.LoadError, match=f"lacks {moved} late-bound constants"):
                lissom.VirtualMachine(small)
        small.load_late_bound_consts("weights")
        assert_intact(lissom.VirtualMachine(small))
        assert small._image == whole
    assert lissom.Executable.load_exec(*exe.save())._image == whole


def test_late_bound_constants_are_mapped_and_can_move_again(exe):
    exe.move_late_bound_consts("weights", 1000)
    with pytest.raises(lissom.Error, match="moved already"):
        exe.move_late_bound_consts("weights", 0)
    exe.load_late_bound_consts("weights")
    assert "1 of the constants (200.0 kB), loaded" in exe.stats
    assert str(Path("weights").resolve()) in Path("/proc/self/maps").read_text()

    earlier = lissom.VirtualMachine(exe)
    exe.move_late_bound_consts("weights", 0)
    exe.load_late_bound_consts("weights")
    assert_intact(earlier)
    assert_intact(lissom.VirtualMachine(exe))


def test_the_constants_of_another_executable_are_refused(exe):
    constants_of([*ARRAYS[:3], ARRAYS[3] + 1]).move_late_bound_consts("other", 100)
    with pytest.raises(lissom.LoadError, match="has no late-bound constants"):
        exe.load_late_bound_consts("other")
    exe.move_late_bound_consts("weights", 100)
    with pytest.raises(lissom.LoadError, match=r"'other': .* constants of another executable"):
        exe.load_late_bound_consts("other")


def test_nothing_is_lost_if_moving_fails(exe, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full_disk)
    for path, byte_limit in [("weights", 0), ("missing/weights", 0), ("weights", -1), (None, 0)]:
        with pytest.raises(lissom.Error):
            exe.move_late_bound_consts(path, byte_limit)
    assert list(Path().iterdir()) == []
    assert_intact(lissom.VirtualMachine(exe))
