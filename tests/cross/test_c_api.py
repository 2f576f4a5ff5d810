"""`export_c` and the C API, on this machine."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lissom
from support.c_programs import build_with_cmake, need_tools
from support.onnx_models import parse

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(checks LANGUAGES C CXX)
add_compile_options(-fsanitize=undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=undefined)
add_subdirectory("my lookup")
add_subdirectory(spin)
add_executable(checks api_checks.c)
target_compile_options(checks PRIVATE -Wall -Wextra -Wpedantic)
target_link_libraries(checks PRIVATE lookup spin)
"""


@lissom.function
def spin(x: lissom.f32[()]):
    while x > 0:
        x = x + 1
    return x


@lissom.function
def pair(both: tuple[lissom.f32[2], lissom.f32[2]]):
    return both[0] + both[1]


def lookup():
    text = "(int64[n] rows, float[n, 2] x) => (y) { t = Gather(table, rows) y = Add(t, x) }"
    return lissom.compile(parse(text, table=np.arange(8, dtype=np.float32).reshape(4, 2)))


@pytest.mark.slow
def test_a_c_program_links_two_models_and_uses_every_function(tmp_path):
    exe = lookup()
    exe.export_c(tmp_path / "my lookup", "lookup")
    lissom.compile([spin, pair]).export_c(tmp_path / "spin", name="spin")
    exe.move_late_bound_consts(tmp_path / "late.constants", 1)
    lissom.save(exe, tmp_path / "late.lsm")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    shutil.copy(Path(__file__).with_name("api_checks.c"), tmp_path)
    build_with_cmake(tmp_path, tmp_path / "build")
    shutil.rmtree(tmp_path / "my lookup")
    done = subprocess.run(
        ["build/checks"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.stdout, done.stderr) == ("all checks hold\n", "")


def test_an_export_replaces_only_an_earlier_one(tmp_path):
    exe = lookup()
    exe.export_c(tmp_path / "ours")
    exe.export_c(tmp_path / "ours")
    assert lissom.load(tmp_path / "ours/model.lsm").constants == exe.constants
    with pytest.raises(lissom.Error, match="refusing to overwrite"):
        exe.export_c(tmp_path / "ours", "other")
    for name in ("CMakeLists.txt", "model.c", "model.lsm"):
        (folder := tmp_path / name).mkdir()
        (folder / name).write_text("mine")
        with pytest.raises(lissom.Error, match=f"refusing to overwrite .*{name}"):
            exe.export_c(folder)
        assert [file.read_text() for file in folder.iterdir()] == ["mine"]


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["CMakeLists.txt", "model.c", "model.lsm", "lissom/vm/heap.h"])
def test_an_export_keeps_what_the_user_has_changed_or_linked(tmp_path, name):
    exe, file = lookup(), tmp_path / "ours" / name
    exe.export_c(tmp_path / "ours")
    exported = file.read_bytes()
    file.write_bytes(exported + b"mine")
    before = contents_of(tmp_path)
    with pytest.raises(lissom.Error, match=f"refusing to overwrite .*{name}"):
        exe.export_c(tmp_path / "ours")
    assert contents_of(tmp_path) == before

    file.write_bytes(exported)
    file.symlink_to(file.rename(tmp_path / "elsewhere"))
    with pytest.raises(lissom.Error, match=f"refusing to overwrite .*{name}"):
        exe.export_c(tmp_path / "ours")


def test_another_model_replaces_an_export_and_leaves_other_files(tmp_path):
    lookup().export_c(tmp_path)
    for name in ("main.c", "lissom/notes.txt"):
        (tmp_path / name).write_text("mine")
    lissom.compile(pair).export_c(tmp_path)
    assert lissom.load(tmp_path / "model.lsm").get_function_params("main") == ["both"]
    assert list(contents_of(tmp_path).values()).count(b"mine") == 2


def test_what_cannot_be_exported_is_explained(tmp_path):
    exe = lookup()
    for name in ("my-model", "lissom", "9", None):
        with pytest.raises(lissom.Error, match="C identifier"):
            exe.export_c(tmp_path, name)
    (tmp_path / "file").touch()
    with pytest.raises(lissom.Error, match="cannot export to"):
        exe.export_c(tmp_path / "file")
    exe.move_late_bound_consts(tmp_path / "constants", 1)
    with pytest.raises(lissom.LoadError, match="load_late_bound_consts"):
        exe.export_c(tmp_path / "late")


@pytest.mark.slow
def test_the_library_builds_installs_and_links_as_documented(tmp_path):
    need_tools("cmake")
    root = Path(__file__).parents[2]
    sources = " ".join(f"'{file}'" for file in (root / "examples/c").glob("*.c"))
    lissom.save(lookup(), tmp_path / "model.lsm")
    np.save(tmp_path / "rows.npy", np.array([3]))
    np.save(tmp_path / "x.npy", np.ones((1, 2), np.float32))
    script = f"""
        cmake -S '{root}/native' -B build -DCMAKE_INSTALL_PREFIX=usr -DCMAKE_INSTALL_LIBDIR=lib
        cmake --build build -j 2
        cmake --install build
        cc {sources} -Iusr/include -Lusr/lib -llissom -lstdc++ -lm -pthread -o run_model
        ./run_model model.lsm . rows=rows.npy x=x.npy
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    [output] = {*tmp_path.glob("*.npy")} - {tmp_path / "rows.npy", tmp_path / "x.npy"}
    assert np.load(output).tolist() == [[7, 8]]
