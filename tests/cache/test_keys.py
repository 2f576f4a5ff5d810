"""The same compilation is a hit, and each kind of change is a miss with the right result."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from lissom.cache import files, keys
from support.cached_models import (
    DENSE,
    START,
    X,
    assert_dense,
    has_compiled,
    save_dense,
    start,
    weights,
)
from support.onnx_models import parse

EXTERNAL = {"save_as_external_data": True, "location": "w.data"}
SCALE = 2.0
TABLE = np.arange(10_000, dtype=np.float32)


def run(model, **options):
    return lissom.VirtualMachine(lissom.compile(model, **options)).run(X)


def run_session(model, *arguments):
    return lissom.InferenceSession(model, *arguments).run(None, {"x": X})[0]


def let_the_clock_tick():
    time.sleep(2 * files._TICK_NS / 1e9)


def test_a_second_start_imports_neither_onnx_nor_llvm(tmp_path):
    path = save_dense(tmp_path / "m.onnx", **EXTERNAL)
    assert has_compiled(start(path))
    assert start(path).communicate()[0].split()[1:] == ["False", "False"]


def test_a_hit_saves_the_same_file(tmp_path, misses, monkeypatch):
    path = save_dense(tmp_path / "m.onnx")
    for name in ("miss", "hit", "uncached"):
        monkeypatch.setenv("LISSOM_CACHE_SIZE", "0" if name == "uncached" else "1GB")
        lissom.save(exe := lissom.compile(path), tmp_path / name)
        assert misses() == (name != "hit")
        assert (tmp_path / name).read_bytes() == (tmp_path / "miss").read_bytes() == exe._image
        assert exe.stats == lissom.load(tmp_path / name).stats
        assert "late" not in exe.stats + exe.constants


@pytest.mark.parametrize("engine", [run, run_session])
@pytest.mark.parametrize("options", [{}, EXTERNAL], ids=["inside", "external"])
@pytest.mark.parametrize("how", ["rewritten", "replaced", "mapped"])
def test_other_weights_of_the_same_size_and_time(tmp_path, misses, engine, options, how):
    (tmp_path / "new").mkdir()
    path = save_dense(tmp_path / "m.onnx", 0, **options)
    save_dense(tmp_path / "new/m.onnx", 1, **options)
    file = tmp_path / options.get("location", "m.onnx")
    new, before = tmp_path / "new" / file.name, file.stat()
    if how == "mapped":
        # Once a page is dirty, further writes through a mapping change no time.
        mapping = np.memmap(file, mode="r+")
        mapping[:] = mapping.copy()
    let_the_clock_tick()
    for expected in (1, 0):
        assert_dense(engine(path))
        assert misses() == expected
    if how == "mapped":
        mapping[:] = np.fromfile(new, np.uint8)
    else:
        (shutil.copyfile if how == "rewritten" else os.replace)(new, file)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_dense(engine(path), 1)
    assert misses() == 1


def test_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch):
    path = save_dense(tmp_path / "m.onnx")
    with path.open() as file:
        if not files._keeps_change_times(file.fileno()):
            pytest.skip("this file system does not show all writes")
    let_the_clock_tick()
    run(path)
    monkeypatch.delattr(files, "_chunks")
    assert_dense(run(path))


def test_a_copy_and_a_protobuf_are_the_same_model(tmp_path, misses):
    run(path := save_dense(tmp_path / "m.onnx"))
    assert_dense(run(shutil.copy(path, tmp_path / "copy.onnx")))
    assert misses() == 1
    for seed, expected in ((1, 1), (1, 0), (2, 1)):
        assert_dense(run(parse(DENSE, w=weights(seed))), seed)
        assert misses() == expected


def test_each_option_is_in_the_key(misses):
    model = parse("(float[n] x, float[n] p) => (y) { y = Add(x, p) }")
    one = np.ones(2, np.float32)
    choices = [
        {},
        {"precision": "bf16"},
        {"fuse": False},
        {"target": "aarch64"},
        {"target": ["aarch64", "riscv64"]},
        {"target": "opencl+fp64", "target_host": "aarch64"},
        {"target": "opencl+fp64", "target_host": "riscv64"},
        {"shapes": {"x": [2]}},
        {"shapes": {"x": [3]}},
        {"params": {"p": one}},
        {"params": {"p": -one}},
        {"params": {"p": [0.0, 0.0]}},
        {"params": {"p": [0.0, -0.0]}},
        {"params": {"p": memoryview(3 * one)}},
        {"params": {"p": range(2)}},
        {"params": {"p": range(1, 3)}},
    ]
    first = [lissom.compile(model, **options)._image for options in choices]
    assert misses() == len(choices)
    assert [lissom.compile(model, **options)._image for options in choices] == first
    assert misses() == 0


def test_another_cpu(misses, monkeypatch):
    run(model := parse(DENSE, w=weights()))
    monkeypatch.setattr("lissom.runtime.cpus.l2_bytes", lambda: 123)
    monkeypatch.setattr("lissom.cached_compilation.host_digest", keys.host_digest.__wrapped__)
    run(model)
    assert misses() == 2


def test_weights_in_session_options(tmp_path, misses):
    path = save_dense(tmp_path / "m.onnx")
    for seed, expected in ((1, 1), (1, 0), (2, 1), (0, 1)):
        options, value = onnxruntime.SessionOptions(), weights(seed)
        if seed:
            options.add_initializer("w", _kept := onnxruntime.OrtValue.ortvalue_from_numpy(value))
        assert_dense(run_session(path, options), seed)
        assert misses() == expected


def test_a_global_that_a_program_reads(misses, monkeypatch):
    @lissom.function
    def main(x: lissom.f32[10_000]):
        return x * SCALE + TABLE

    def check(expected_misses):
        y = lissom.VirtualMachine(lissom.compile(main)).run(TABLE)
        np.testing.assert_array_equal(y.numpy(), TABLE * SCALE + TABLE)
        assert misses() == expected_misses

    check(1)
    check(0)
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    check(1)
    TABLE[5000] += 1
    check(1)


def test_a_changed_tuning_file(tmp_path, misses):
    from lissom.tuning_file.records import Records, Subject, Verdict

    model, records = parse(DENSE, w=weights()), Records(tmp_path / "t.db", create=True)
    for note in ("holds no records", "of another model"):
        for expected in (1, 0):
            with pytest.warns(lissom.TuningWarning, match=note):
                lissom.compile(model, tuning=tmp_path / "t.db")
            assert misses() == expected
        records.set_verdicts([Verdict(Subject("kernel", "host", "cpu", ""), "{}", "[]")])
    records.close()


@pytest.mark.slow
def test_a_change_to_our_own_source(tmp_path):
    copy = shutil.copytree(Path(lissom.__file__).parent, tmp_path / "src/lissom")
    shutil.copy(lissom._core.__file__, copy)
    # An editable install has a finder of its own, which comes before the path.
    program = f"""
import sys
sys.meta_path[:] = [x for x in sys.meta_path if "editable" not in type(x).__module__]
sys.path.insert(0, {str(copy.parent)!r})
{START}"""
    path = save_dense(tmp_path / "m.onnx")
    assert [has_compiled(start(path, program)) for _ in range(2)] == [True, False]
    source = copy / "compiler/passes/simplify.py"
    original = source.read_text()
    source.write_text(f"{original}# a change\n")
    assert has_compiled(start(path, program))

    # A process that imports the compiler after an upgrade stores nothing for its old version.
    other = save_dense(tmp_path / "other.onnx", 1)
    upgrade = f"open({str(source)!r}, 'a').write('#')\nlissom.compile({str(other)!r})"
    source.write_text(original)
    assert not has_compiled(start(path, program + upgrade))
    source.write_text(original)
    assert has_compiled(start(other, program), 1)


@pytest.mark.slow
def test_a_converter_from_outside_the_package(tmp_path):
    model = parse("(uint8[1] x) => (y) { y = ImageDecoder(x) }")
    onnx.save(model, path := tmp_path / "m.onnx")
    program = """
import sys, lissom
from lissom.frontend.onnx.registry import converts
converts("ImageDecoder")(lambda node: node.input() * {})
print(lissom.InferenceSession(sys.argv[1]).run(None, dict(x=[1]))[0][0])"""
    assert [float(start(path, program.format(n)).communicate()[0]) for n in (2, 3)] == [2, 3]
    with pytest.raises(lissom.UnsupportedError):
        lissom.compile(path)


def test_new_attributes_of_external_data_are_no_change(tmp_path):
    text = "(float[n, 512] x, int64[k] axes) => (y) { h = MatMul(x, w) y = ReduceSum(h, axes) }"
    onnx.save(parse(text, w=weights()), path := tmp_path / "m.onnx", **EXTERNAL)
    session = lissom.InferenceSession(path)
    let_the_clock_tick()
    (tmp_path / "w.data").chmod(0o400)
    [y] = session.run(None, {"x": X, "axes": [0]})
    np.testing.assert_allclose(y[0], (X @ weights()).sum(0), atol=0.01)


@pytest.mark.slow
def test_an_exported_program(tmp_path, misses):
    import torch

    for seed, expected in ((0, 1), (None, 0), (1, 1)):
        if seed is not None:
            layer = torch.nn.Linear(512, 640, bias=False)
            layer.weight.data = torch.from_numpy(weights(seed).T.copy())
            torch.export.save(torch.export.export(layer, (torch.tensor(X),)), tmp_path / "m.pt2")
        assert_dense(run(tmp_path / "m.pt2"), seed or 0)
        assert misses() == expected


def test_a_variant_is_found_without_the_model(tmp_path, misses, monkeypatch):
    model = parse("(float[n, m] x, int64[k] axes) => (y) { y = ReduceSum(x, axes) }")
    onnx.save(model, path := tmp_path / "m.onnx")
    for _start in range(2):
        [y] = lissom.InferenceSession(path).run(None, {"x": X, "axes": [0]})
        np.testing.assert_allclose(y, X.sum(0, keepdims=True), atol=1e-5)
        monkeypatch.setattr("lissom.frontend.onnx.files.parse_model", None)


def test_digests_tell_similar_values_apart():
    zeros = np.zeros(4, np.float32)
    values = [
        *(
            None,
            0,
            False,
            0.0,
            -0.0,
            "0",
            b"0",
            (),
            [],
            {},
            frozenset(),
            ((),),
            ("a", "b"),
            ("a,b",),
        ),
        *(zeros, zeros.view(np.int32), zeros.reshape(2, 2), np.float64(0), {"a": 1}, [("a", 1)]),
        *(np.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2).T),
    ]
    assert len(set(map(keys.digest, values))) == len(values)
    with pytest.raises(keys.NoDigestError):
        keys.digest(np.ma.masked_array(zeros))
