"""Targets, the compile cache, and determinism."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import lissom
from lissom.compiler.backends.cpu.schedule.rules import default_schedule
from lissom.compiler.loop.schedule import Schedule
from lissom.frontend.tensors import norms
from support.graphs import assert_matches_interpreter, compiled, tensor_type, trace
from support.onnx_models import compilation, parse

needs_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is missing")
X = np.ones((7, 64), np.float32)


def dense(scale=2.0):
    text = "(float[n, 64] x) => (float[n, 256] y) { t = MatMul(x, w) y = Mul(t, scale) }"
    return parse(text, w=np.ones((64, 256), np.float32), scale=scale)


def run(exe):
    return lissom.VirtualMachine(exe).run(X).numpy()


def test_an_optional_feature_is_needed_only_where_a_kernel_uses_it(tmp_path):
    def needs(precision):
        exe = lissom.compile(dense(), "aarch64+dotprod?+bf16?", precision=precision)
        with pytest.raises(lissom.LoadError):
            lissom.VirtualMachine(exe)
        return exe.targets

    assert needs("f32") == ["aarch64"]
    assert needs("int8") == ["aarch64+dotprod"]
    assert needs("bf16") == ["aarch64+bf16"]


@pytest.mark.parametrize(
    ("level", "register", "accumulators"), [("x86-64-v3", "ymm", 12), ("x86-64-v4", "zmm", 24)]
)
def test_the_inner_loop_is_multiply_adds_without_spills(level, register, accumulators):
    [kernel] = lissom.compile(dense(), level).primitive_ops
    blocks = re.split(r"\n\.LBB\w+:", compilation(dense(), level).assembly(kernel))
    loop = re.split(r"\tj\w+\t", max(blocks, key=lambda block: block.count("vfmadd")))[0]
    assert len(set(re.findall(rf"vfmadd231ps\t.*(%{register}\d+)\n", loop))) >= accumulators
    assert not re.search(rf"%{register}\d+.*%rsp|%rsp.*%{register}", loop)


@pytest.mark.parametrize(("size", "inputs", "outputs"), [(14, 128, 160), (27, 32, 128)])
def test_the_fallback_of_winograd_takes_no_registers_from_its_product(size, inputs, outputs):
    model = parse(
        f"(float[1, {inputs}, {size}, {size}] x) => (y) "
        "{ c = Conv<pads = [1, 1, 1, 1]>(x, w, b) y = Relu(c) }",
        w=np.ones((outputs, inputs, 3, 3), np.float32),
        b=np.ones(outputs, np.float32),
    )
    assembly = compilation(model, "x86-64-v4").assembly("winogradconv_add_max_0")
    blocks = re.split(r"\n\.LBB\w+:", assembly)
    loop = re.split(r"\tj\w+\t", max(blocks, key=lambda block: block.count("vfmadd231")))[0]
    assert "prefetch" in loop
    assert not re.search(r"%zmm\d+.*%rsp|%rsp.*%zmm", loop)


@pytest.mark.parametrize("rows", ["n", 48])
def test_the_inner_loop_on_aarch64_is_vector_multiply_adds_without_spills(rows):
    shapes = {"x": (rows, 64)}
    [kernel] = lissom.compile(dense(), "aarch64", shapes=shapes).primitive_ops
    assembly = compilation(dense(), "aarch64", shapes=shapes).assembly(kernel)
    blocks = re.split(r"\n\.LBB\w+:", assembly)
    loop = re.split(r"\tb\.\w+\t", max(blocks, key=lambda block: block.count("fmla")))[0]
    assert len(set(re.findall(r"fmla\t(v\d+)\.4s", loop))) >= 24
    assert not re.search(r"\b(sp|x29|st[rp])\b", loop)
    assert loop.count("fmla") > 0.6 * len(loop.strip().splitlines())


def test_several_targets_share_the_weights_and_the_best_one_runs():
    levels = ["x86-64-v2", "aarch64", "x86-64-v4", "x86-64-v3", "x86-64-v2"]
    exe, alone = lissom.compile(dense(), levels), lissom.compile(dense())
    assert exe.targets == ["aarch64", "x86-64-v4", "x86-64-v3", "x86-64-v2"]
    assert (exe.target, exe.constants) == (alone.target, alone.constants)
    assert (run(exe) == 128).all()
    assert bytes(exe._image) == bytes(lissom.compile(dense(), levels[::-1])._image)


def test_targets_whose_schedules_need_other_workspaces_share_one_bytecode():
    def scheduler(backend, definition, target):
        machine = target.machine
        is_narrow = machine.vector_bytes == 16
        return Schedule.plain(definition) if is_narrow else default_schedule(definition, machine)

    module = trace(lambda x: norms.softmax(x, 1), tensor_type("n", 40))
    for targets in (["x86-64-v2", "riscv64"], ["aarch64", "x86-64-v3"]):
        assert_matches_interpreter(module, compiled(module, targets, scheduler), n=9)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("aarch64+sve9", "no feature 'sve9': choose from bf16, dotprod"),
        ("x86-64-v2+avxvnni", "it takes none"),
        ([], "empty"),
        (["host", 3], "a name or a list of names"),
        (["host", "z80"], "unknown target 'z80'"),
    ],
)
def test_a_wrong_target_is_explained(target, message):
    with pytest.raises(lissom.CompileError, match=message):
        lissom.compile(dense(), target)


@needs_qemu
@pytest.mark.parametrize(("level", "output"), [("x86-64-v2", "128.0"), ("x86-64-v3", "avx2")])
def test_on_a_cpu_without_avx(tmp_path, level, output):
    lissom.save(lissom.compile(dense(), level), tmp_path / "model.lsm")
    script = (
        "import lissom, numpy\n"
        "try: vm = lissom.VirtualMachine(lissom.load('model.lsm'))\n"
        "except lissom.LoadError as error: print(error)\n"
        "else: print(vm.run(numpy.ones((7, 64), 'f4')).numpy().min())"
    )
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    environment = {"PATH": "/usr/bin:/bin:/usr/local/bin"}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert output in done.stdout


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(lissom.CompileError, match=r"'z80'.*x86-64-v3"):
        lissom.compile(dense(), "z80")
