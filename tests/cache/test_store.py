"""The cache may be damaged, full, unusable or shared, and compilations stay right."""

import gc
import json
import os
import pickle
import resource
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from lissom.cache import locks, packing, store
from lissom.cache.keys import digest
from lissom.cli.main import main
from lissom.runtime.assembler import constant_bytes
from support.cached_models import START, X, assert_dense, has_compiled, save_dense, start, weights
from support.onnx_models import parse


@pytest.fixture
def model(tmp_path):
    return save_dense(tmp_path / "m.onnx")


def run(model):
    gc.collect()  # Weights that are still mapped would not be read again.
    return lissom.InferenceSession(model).run(None, {"x": X})[0]


def flip_a_bit(path):
    content = bytearray(path.read_bytes() or b"0")
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda x: os.truncate(x, 7), os.unlink])
@pytest.mark.parametrize("kind", ["executables", "weights", "."])
def test_damage_is_a_miss_that_mends_it(cache, model, misses, damage, kind):
    run(model)
    for path in [x for x in (cache / kind).rglob("*") if x.is_file()]:
        damage(path)
    for _start in range(2):
        assert_dense(run(model))
    assert misses() == 2


def test_a_session_outlives_its_entries(cache, model, misses):
    session = lissom.InferenceSession(model)
    for path in (cache / "weights").iterdir():
        path.write_bytes(b"")
    shutil.rmtree(cache.parent)
    assert_dense(session.run(None, {"x": X})[0])
    assert_dense(pickle.loads(pickle.dumps(session)).run(None, {"x": X})[0])
    assert_dense(run(model))
    assert not has_compiled(start(model))


def test_a_file_in_the_place_of_a_folder(cache, model, misses):
    cache.mkdir(parents=True)
    (cache / "weights").write_text("damage")
    for _start in range(2):
        assert_dense(run(model))
    assert misses() == 1


@pytest.mark.slow
def test_many_sessions_leave_descriptors_to_the_application(model):
    program = f"""
import resource, sys, lissom
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
sessions = [lissom.InferenceSession(sys.argv[1]) for _ in range(80)]
{START}"""
    assert has_compiled(start(model, program))


def test_a_folder_that_cannot_be_made(cache, model):
    cache.parent.write_text("a file")
    assert_dense(run(model))


@pytest.mark.slow
def test_a_disk_that_fills_up(cache, model):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    assert has_compiled(start(model, preexec_fn=limit_files))
    assert not [*cache.glob("weights/*"), *cache.glob("drafts/*")]
    assert has_compiled(start(model))


def test_it_is_private(cache, model, misses, monkeypatch):
    run(model)
    assert not any(x.stat().st_mode & 0o077 for x in (cache, *cache.rglob("*")) if x.name != "size")
    for path in (cache / "executables").iterdir():
        path.chmod(0o666)
    run(model)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert_dense(run(model))
    assert misses() == 3


def test_what_was_used_longest_ago_is_dropped(monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE_SIZE", "1 MiB")
    for number in range(30):
        store.write("kernels", digest(number), bytes(100_000))
        time.sleep(0.01)
        assert store.read("kernels", digest(0))
        assert sum(entry.size for entry in store.entries()) <= 1 << 20
    kept = [n for n in range(30) if store.read("kernels", digest(n))]
    assert kept == [0, *range(31 - len(kept), 30)]
    assert len(kept) >= 8


def test_a_model_that_is_larger_than_the_cache(model, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE_SIZE", "500kB")
    assert_dense(run(model))
    assert sum(entry.size for entry in store.entries()) <= 500_000


def test_a_limit_that_is_no_size(model, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE_SIZE", "plenty")
    with pytest.raises(lissom.Error, match="LISSOM_CACHE_SIZE must be a size"):
        run(model)


def test_threads_that_start_together_compile_once(model, misses):
    with ThreadPoolExecutor(4) as threads:
        for y in threads.map(run, [model] * 4):
            assert_dense(y)
    assert misses() == 1


@pytest.mark.slow
def test_processes_that_start_together_compile_once(model):
    assert sum(map(has_compiled, [start(model) for _ in range(3)])) == 1


@pytest.mark.slow
@pytest.mark.parametrize("writes", range(8))
def test_a_process_that_is_killed_harms_no_later_one(cache, model, writes):
    program = f"""
import itertools, os
from lissom.runtime.atomic_replace import Draft
count, write = itertools.count(), Draft.write
def die_within(self, pieces):
    if next(count) == {writes}:
        write(self, [memoryview(b"".join(pieces))[:20]])
        os.kill(os.getpid(), 9)
    write(self, pieces)
Draft.write = die_within
{START}
os.kill(os.getpid(), 9)"""
    killed = start(model, program)
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    assert_dense(run(model))
    assert not has_compiled(start(model))
    assert not [*cache.glob("drafts/*"), *cache.glob("locks/*")]


def test_a_holder_that_has_stopped_loses_its_lock(monkeypatch):
    monkeypatch.setattr(locks, "_beat", lambda *_: None)
    monkeypatch.setattr(locks, "_PATIENCE_SECONDS", 0.1)
    has_passed = threading.Event()

    def wait():
        with locks.building(b"key"):
            has_passed.set()

    with locks.building(b"key"):
        threading.Thread(target=wait).start()
        assert has_passed.wait(60)


@pytest.mark.parametrize("limit", ["1GB", "0"])
def test_variants_share_their_weights(cache, monkeypatch, limit):
    monkeypatch.setenv("LISSOM_CACHE_SIZE", limit)
    text = "(float[n, 512] x, int64[k] axes) => (y) { h = MatMul(x, w) y = ReduceSum(h, axes) }"
    session = lissom.InferenceSession(parse(text, w=weights()))
    for axis in (0, 1):
        [y] = session.run(None, {"x": X, "axes": [axis]})
        np.testing.assert_allclose(y, (X @ weights()).sum(axis, keepdims=True), atol=0.1)
    first, second = (vm._weight_files for vm in session._sess.runner.engine._variants.values())
    assert len(first) == 1
    assert first == second


def test_weights_that_few_runs_read_come_last():
    text = "(float[1, 64, 32, 32] x) => (y) { h = Conv(x, a) y = Conv(h, b) }"
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64, 3, 3), np.float32)
    exe = lissom.compile(parse(text, a=a, b=b))
    assert all("winograd" in name for name in exe.primitive_ops if "conv" in name)
    [file] = exe._weight_files
    assert [*np.diff([*file.index.offsets.values(), file.index.size])[2:]] == [a.nbytes] * 2


def test_a_large_weight_that_is_mapped_already_is_never_whole_in_memory(monkeypatch):
    monkeypatch.setattr(packing, "_BYTES_IN_FLIGHT", 1 << 20)
    w, sizes = np.random.default_rng(0).standard_normal((2001, 512), np.float32), []

    def recorded(constant):
        sizes.append(constant.nbytes)
        return constant_bytes(constant)

    def compiled(rows):
        model = parse(f"(float[{rows}, 512] x) => (y) {{ y = Gemm<transB=1>(x, w) }}", w=w)
        exe, x = lissom.compile(model), np.ones((rows, 512), np.float32)
        np.testing.assert_allclose(lissom.VirtualMachine(exe).run(x).numpy(), x @ w.T, atol=1e-3)
        return exe

    first = compiled(1)
    monkeypatch.setattr(packing, "constant_bytes", recorded)
    assert compiled(2)._weight_files == first._weight_files
    assert max(sizes) <= 1 << 20
    w[-1, -1] += 1
    assert compiled(2)._weight_files != first._weight_files


def test_a_session_takes_a_saved_file(tmp_path, model):
    lissom.save(lissom.compile(model), path := tmp_path / "m.lsm")
    saved, source = lissom.InferenceSession(path), lissom.InferenceSession(model)
    assert (saved.get_inputs(), saved.get_outputs()) == (source.get_inputs(), source.get_outputs())
    assert_dense(pickle.loads(pickle.dumps(saved)).run(["y"], {"x": X})[0])
    with pytest.raises(lissom.InputError, match="has no input 'z'"):
        saved.run(None, {"x": X, "z": X})
    with pytest.raises(lissom.Error, match="needs the source model"):
        lissom.InferenceSession(path, precision="bf16")
    for disguised in (path.read_bytes(), shutil.copy(path, tmp_path / "disguised.onnx")):
        with pytest.raises(lissom.CompileError, match="is a compiled Lissom executable"):
            lissom.InferenceSession(disguised)


def test_a_saved_file_with_a_sequence_and_an_optional(tmp_path):
    text = """(seq(float[2]) s, optional(float[2]) o) => (seq(float[2]) t, bool has) {
        t = Identity(s) has = OptionalHasElement(o) }"""
    lissom.save(lissom.compile(parse(text)), tmp_path / "m.lsm")
    session = lissom.InferenceSession(tmp_path / "m.lsm")
    assert [x.type for x in session.get_inputs()] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
    ]
    [t], has = session.run(None, {"s": [X[0, :2]]})
    assert (t.tolist(), has) == (X[0, :2].tolist(), False)


def test_the_command_shows_and_clears(cache, model, capsys):
    def shown(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", *arguments])
        return capsys.readouterr().out

    run(model)
    (other := cache.parent / "tuning.db").write_text("no part of it")
    assert str(cache) in shown()
    assert json.loads(shown("--json"))["kinds"]["weights"] == {
        "entries": 1,
        "bytes": weights().nbytes,
    }
    assert json.loads(shown("--clear", "--json"))["entries"] == 0
    assert other.exists()
