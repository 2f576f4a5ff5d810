import errno
import os
import platform
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import lissom
from lissom import _core
from lissom.runtime.assembler import assemble
from runtime.programs import F32, build, lookup, resealed
from support.onnx_models import parse

TABLE = np.arange(10, dtype=F32)


@pytest.fixture
def path(tmp_path):
    lissom.save(assemble(lookup(TABLE)), tmp_path / "model.lsm")
    return tmp_path / "model.lsm"


def refusal(path, contents=None):
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(lissom.LoadError) as caught:
        lissom.load(path)
    assert str(path) in str(caught.value)
    return str(caught.value)


def test_a_file_round_trips_and_is_deterministic(path):
    loaded = lissom.load(path)
    assert lissom.VirtualMachine(loaded).run([7, 2]).numpy().tolist() == [7, 2]
    lissom.save(loaded, path)
    assert path.read_bytes() == assemble(lookup(TABLE))._image


def test_every_changed_byte_is_noticed(path):
    original = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for offset, byte in enumerate(original):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)
            assert "checksum" in refusal(path) or offset < 24  # the header has its own messages
            os.pwrite(file.fileno(), bytes([byte]), offset)
    assert lissom.load(path).globals == ["main"]


def test_a_wrong_length_is_named(path):
    original = path.read_bytes()
    assert "trailing bytes" in refusal(path, original + b"\0")
    for size in range(len(original) - 1, 0, -1):
        os.truncate(path, size)
        assert "cut short" in refusal(path)


def test_large_weights_are_aligned_mapped_and_checked(path):
    table = np.arange(5_000_001, dtype=F32)
    lissom.save(assemble(lookup(table)), path)
    assert path.stat().st_size == _core.HUGE_PAGE + table.nbytes
    vm = lissom.VirtualMachine(lissom.load(path))
    assert vm.run([5_000_000]).numpy() == 5_000_000
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    assert {fields[1] for fields in maps if fields[-1] == str(path)} == {"r--p"}

    for offset in (1 << 20, 9_000_000, -1):
        damaged = bytearray(path.read_bytes())
        damaged[offset] ^= 0x10
        assert "checksum" in refusal(path.with_name("damaged.lsm"), damaged)


def test_foreign_files_are_named(tmp_path):
    model = helper.make_model(helper.make_graph([], "graph", [], []))
    assert "looks like an ONNX model" in refusal(tmp_path / "a", model.SerializeToString())
    assert "is empty" in refusal(tmp_path / "b", b"")
    assert "not a .lsm file" in refusal(tmp_path / "c", b"hello, world" * 10)
    assert "is a directory" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "missing")
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")


@pytest.mark.parametrize("bad_path", [None, 3, "", "a\0b"])
def test_what_is_no_path_is_an_error(bad_path):
    with pytest.raises(lissom.LoadError):
        lissom.load(bad_path)
    with pytest.raises(lissom.Error):
        lissom.save(assemble(lookup(TABLE)), bad_path)


@pytest.mark.parametrize(("offset", "what"), [(12, "format"), (24, "kernel calling convention")])
def test_other_versions_are_refused(path, offset, what):
    image = bytearray(path.read_bytes())
    for version, age in ((99, "a newer"), (0, "an older")):
        struct.pack_into("<I", image, offset, version)
        expected = f"{age} version of Lissom ({what} version {version},"
        assert expected in refusal(path, resealed(image))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"features": ("warp", "teleport")}, "lacks: warp, teleport"),
        ({"architecture": "vax"}, "compiled for vax, but this machine is"),
    ],
)
def test_a_file_for_another_cpu_loads_but_does_not_run(path, fields, expected):
    lissom.save(assemble(replace(lookup(TABLE), builds=(build(**fields),))), path)
    exe = lissom.load(path)
    assert "gather" in exe.bytecode
    with pytest.raises(lissom.LoadError, match=expected):
        lissom.VirtualMachine(exe)


def test_the_first_build_that_the_cpu_runs_is_chosen():
    junk = bytes(len(build().code))
    builds = (
        build(target="foreign", architecture="vax", code=junk),
        build(target="future", features=("warp",), code=junk),
        build(target="best"),
        build(target="older", code=junk),
    )
    exe = assemble(replace(lookup(TABLE), builds=builds))
    for each in (exe, lissom.Executable.load_exec(*exe.save())):
        assert (each.target, each.targets) == ("best", ["foreign", "future", "best", "older"])
        assert lissom.VirtualMachine(each).run([7]).numpy() == 7
    with pytest.raises(lissom.LoadError, match=r"compiled for future .* lacks: warp"):
        lissom.VirtualMachine(assemble(replace(lookup(TABLE), builds=builds[:2])))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compares x86 feature names")
def test_feature_detection_agrees_with_llvm():
    from llvmlite import binding

    names = """sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe
        xsave avx512f avx512bw avx512cd avx512dq avx512vl avx512vnni avx512bf16 avxvnni"""
    expected = binding.get_host_cpu_features()
    for name in names.split():
        assert _core.host_has_feature(name) == expected[name], name


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_an_older_cpu_refuses_by_name(path):
    demanding = build(features=("sse4.2", "avx2", "fma"))
    lissom.save(assemble(replace(lookup(TABLE), builds=(demanding,))), path)
    script = "import lissom, sys; lissom.VirtualMachine(lissom.load(sys.argv[1]))"
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script, path]
    # An inherited value would make NumPy's BLAS use instructions that the emulated CPU lacks.
    env = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    finished = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert finished.returncode == 1
    assert "this machine lacks: avx2, fma." in finished.stderr


def test_running_a_file_imports_numpy_alone(path):
    script = (
        "import sys, numpy; before = set(sys.modules); import lissom;"
        "lissom.VirtualMachine(lissom.load(sys.argv[1])).run([1]).numpy();"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before}"
        " - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "lissom\n"


def test_saving_over_a_loaded_file_leaves_its_users_alone(path):
    old = lissom.VirtualMachine(lissom.load(path))
    lissom.save(assemble(lookup(TABLE + 100)), path)
    assert old.run([1]).numpy() == 1
    assert lissom.VirtualMachine(lissom.load(path)).run([1]).numpy() == 101


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original, exe = path.read_bytes(), assemble(lookup(TABLE + 1))
    for target in (path.parent, path.parent / "missing" / "model.lsm"):
        with pytest.raises(lissom.Error, match="cannot save"):
            lissom.save(exe, target)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(lissom.Error, match="No space left"):
        lissom.save(exe, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == original


def test_saving_honours_the_umask_and_symbolic_links(path):
    link = path.with_name("link.lsm")
    link.symlink_to(path)
    exe = lissom.load(path)
    path.unlink()
    previous = os.umask(0o027)
    try:
        lissom.save(exe, link)
    finally:
        os.umask(previous)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_checksum_is_crc32c_by_every_method():
    assert _core.crc32c(b"123456789") == _core.crc32c(b"123456789", portable=True) == 0xE3069283
    data = memoryview(np.random.default_rng(0).bytes(7_000_003))
    for size in [*range(80), 4099, _core.HUGE_PAGE, 2 * _core.HUGE_PAGE + 1, len(data) - 1]:
        assert _core.crc32c(data[1 : size + 1]) == _core.crc32c(data[1 : size + 1], portable=True)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.unsanitized
@pytest.mark.parametrize("is_late", [False, True])
def test_rows_from_all_over_a_table_bring_little_of_it_into_memory(tmp_path, is_late):
    table = np.arange(16 << 20, dtype=F32).reshape(-1, 256)
    exe = lissom.compile(parse("(int64[n] rows) => (y) { y = Gather(table, rows) }", table=table))
    if is_late:
        exe.move_late_bound_consts(tmp_path / "table", 1 << 20)
    lissom.save(exe, tmp_path / "model.lsm")
    loaded = lissom.load(tmp_path / "model.lsm")
    if is_late:
        loaded.load_late_bound_consts(tmp_path / "table")
    vm, rows = lissom.VirtualMachine(loaded), np.arange(0, len(table), 1000)
    before = resident()
    np.testing.assert_array_equal(vm.run(rows), table[rows])
    assert resident() - before < table.nbytes / 4


@pytest.mark.unsanitized
def test_a_loaded_file_holds_only_the_weights_that_are_used(tmp_path):
    table = np.arange(16 << 20, dtype=F32)
    lissom.save(assemble(lookup(table)), tmp_path / "large.lsm")
    before = resident()
    vm = lissom.VirtualMachine(lissom.load(tmp_path / "large.lsm"))
    assert resident() - before < table.nbytes / 2
    rows = np.array([0, len(table) // 2, len(table) - 1])
    np.testing.assert_array_equal(vm.run(rows), table[rows])
