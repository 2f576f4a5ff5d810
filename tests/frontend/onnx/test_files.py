"""Model files and their external data, good and bad."""

import gzip
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

import lissom
from lissom.errors import CompileError
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.readers import read_model
from lissom.frontend.tensors.glue import GlueBuilder
from support.onnx_models import assert_same, interpreter, parse

WEIGHTS = np.arange(1000, dtype=np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0f\nsize 4000\n"


def adder():
    return parse("(float[1] x) => (y) { y = Add(x, w) }", w=WEIGHTS)


def assert_adds(model):
    [y] = interpreter(model)({"x": np.ones(1, np.float32)})
    np.testing.assert_array_equal(y, WEIGHTS + 1)


def save_pointing_to(path, location, **fields):
    """A model whose weights are said to be at `location`."""
    model = adder()
    [tensor] = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (np.random.default_rng(0).bytes(4096), "some other format"),
        (b"Entry not found\n", "is a text file"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML page"),
        (adder().SerializeToString()[:2000], "cut short"),
        (b"\x89LSM\r\n\x1a\n" + bytes(64), "lissom.load"),
        (b"PK\x03\x04" + bytes(64), "zip archive"),
        (gzip.compress(adder().SerializeToString()), "gzip"),
    ],
    ids=["empty", "random", "text", "lfs", "html", "cut", "lsm", "zip", "gzip"],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(CompileError, match=f"model.onnx' is not an ONNX model: .*{message}"):
        read_model(path)


def test_a_directory_and_a_missing_file(tmp_path):
    with pytest.raises(CompileError, match="is a directory"):
        read_model(tmp_path)
    with pytest.raises(CompileError, match="does not exist"):
        read_model(tmp_path / "absent.onnx")


def test_a_file_cut_before_its_opsets(tmp_path):
    model = adder()
    model.ClearField("opset_import")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CompileError, match="cut short"):
        read_model(tmp_path / "model.onnx")


def test_external_data_at_an_unaligned_offset_in_a_subfolder(tmp_path):
    path = save_pointing_to(tmp_path / "mon modèle/m.onnx", "sub/w bin", offset=3, length=4000)
    (path.parent / "sub").mkdir()
    (path.parent / "sub/w bin").write_bytes(b"abc" + WEIGHTS.tobytes() + b"more")
    assert_adds(path)


def test_external_data_with_several_elements_in_a_byte(tmp_path):
    codes = (np.arange(5001) % 16 - 8).astype(ml_dtypes.int4)
    model = parse("(float s) => (y) { y = DequantizeLinear(w, s) }", w=codes)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.data")
    assert (tmp_path / "w.data").stat().st_size == 2501
    [y] = interpreter(tmp_path / "m.onnx")({"s": np.array(1, np.float32)})
    np.testing.assert_array_equal(y, codes.astype(np.float32))


def test_external_data_beyond_four_gigabytes(tmp_path):
    path = save_pointing_to(tmp_path / "m.onnx", "w.data", offset=2**32 + 8)
    with (tmp_path / "w.data").open("wb") as sparse:
        sparse.seek(2**32 + 8)
        sparse.write(WEIGHTS.tobytes())
    assert_adds(path)
    (tmp_path / "w.data").unlink()


def test_large_external_weights_are_only_read_while_the_executable_is_written(tmp_path):
    rng = np.random.default_rng(0)
    w, x = rng.standard_normal((512, 512), np.float32), rng.standard_normal((2, 512), np.float32)
    # The byte before the matrix leaves it unaligned.
    model = parse("(float[n, 512] x) => (y) { y = MatMul(x, w) }", byte=np.int8(1), w=w)
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.data", size_threshold=0)
    assert_same([lissom.VirtualMachine(lissom.compile(path)).run(x).numpy()], [x @ w])
    engine = interpreter(path)
    (tmp_path / "w.data").write_bytes(bytes(w.nbytes + 9))
    with pytest.raises(CompileError, match="changed while it was read"):
        engine({"x": x})


def test_a_weight_that_was_read_outlives_its_file(tmp_path):
    w, path = np.arange(1 << 16, dtype=np.float32), tmp_path / "m.onnx"
    model = parse("() => (y) { y = Identity(w) }", w=w)
    onnx.save(model, path, save_as_external_data=True, location="w.data")
    read = WeightReader(GlueBuilder(), tmp_path).read(model.graph.initializer[0])
    (tmp_path / "w.data").write_bytes(bytes(w.nbytes))
    np.testing.assert_array_equal(read, w)


def test_one_model_does_not_mix_two_versions_of_a_file(tmp_path):
    model = parse("() => (y) { y = Add(a, b) }", a=WEIGHTS, b=WEIGHTS)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.data")
    reader, (first, second) = WeightReader(GlueBuilder(), tmp_path), model.graph.initializer
    reader.read(first)
    (tmp_path / "new").write_bytes(bytes(2 * WEIGHTS.nbytes))
    (tmp_path / "new").replace(tmp_path / "w.data")
    with pytest.raises(CompileError, match="changed while it was read"):
        reader.read(second)


def test_external_data_behind_the_links_of_a_hub_cache(tmp_path):
    save_pointing_to(tmp_path / "blobs/1f", "model.data")
    (tmp_path / "blobs/2e").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f")
    (snapshot / "model.data").symlink_to("../../blobs/2e")
    assert_adds(snapshot / "model.onnx")


def test_external_data_cannot_be_outside_the_folder(tmp_path):
    outside = tmp_path / "outside.data"
    outside.write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model/sub").mkdir(parents=True)
    for location in (outside, "../outside.data", "sub/../../outside.data"):
        with pytest.raises(CompileError, match="outside the model's folder"):
            read_model(save_pointing_to(tmp_path / "model/m.onnx", location))


@pytest.mark.parametrize(
    ("content", "fields", "message"),
    [
        (None, {}, "w.data' is missing"),
        (WEIGHTS.tobytes()[:-1], {}, "cut short: it has 3999 bytes"),
        (LFS_POINTER, {}, "Git LFS pointer"),
        (b"<!doctype html>" + b"<p>Sign in</p>" * 500, {}, "HTML page"),
        (WEIGHTS.tobytes(), {"length": 8}, "said to have 8 bytes"),
        (WEIGHTS.tobytes(), {"offset": -4}, "at offset -4"),
    ],
    ids=["missing", "cut", "lfs", "html", "length", "offset"],
)
def test_bad_external_data(tmp_path, content, fields, message):
    if content is not None:
        (tmp_path / "w.data").write_bytes(content)
    with pytest.raises(CompileError, match=f"initializer 'w': .*{message}"):
        read_model(save_pointing_to(tmp_path / "m.onnx", "w.data", **fields))


def test_a_proto_cannot_find_its_external_data(tmp_path):
    path = save_pointing_to(tmp_path / "m.onnx", "w.data")
    with pytest.raises(CompileError, match="pass the model's path"):
        read_model(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("is_file", [False, True], ids=["proto", "file"])
def test_the_module_holds_a_weight_once_or_leaves_it_in_its_file(tmp_path, is_file):
    weights = np.ones((1024, 1024), np.float32)
    text = "(float[n, 1024] x) => (y) { t = Gemm<transB=1>(x, w)  y = MatMul(t, w) }"
    model = parse(text, w=weights)
    onnx.save(model, tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        module = read_model(tmp_path / "m.onnx" if is_file else model)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert module["main"].result_names == ("y",)
    assert round(held / weights.nbytes) == (0 if is_file else 1)
