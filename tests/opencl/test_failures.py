import dataclasses
import os

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from lissom.runtime.device import describe_accelerator
from lissom.runtime.program import Instruction
from support.onnx_models import compilation, parse

MODEL = parse("(float[1] x, int64[1] size) => (y) { y = Expand(x, size) }")
ONE = np.ones(1, np.float32)


@pytest.fixture(scope="module")
def program():
    return compilation(MODEL, "opencl").program()


def with_source(program, change):
    build = dataclasses.replace(program.device_build, code=change(program.device_build.code))
    return assemble(dataclasses.replace(program, device_build=build))


def test_no_such_device(gpu):
    for index in (99, -1, "0"):
        with pytest.raises(lissom.Error, match=r"there is no device .* offer opencl\(0\), \w"):
            lissom.opencl(index)


def test_a_device_and_an_executable_that_do_not_match(program, gpu):
    with pytest.raises(lissom.LoadError, match=r"compiled for opencl, and needs .* opencl\(0\)"):
        lissom.VirtualMachine(assemble(program), lissom.cpu())
    on_cpu = lissom.compile(MODEL)
    with pytest.raises(lissom.LoadError, match="compile it with target='opencl'"):
        lissom.VirtualMachine(on_cpu, gpu)
    with pytest.raises(lissom.Error, match=r"the VM runs on cpu\(0\), not on opencl\(0\)"):
        lissom.VirtualMachine(on_cpu).benchmark(gpu, ONE, [1])


def test_a_failed_build_gives_the_log(program):
    with pytest.raises(lissom.LoadError, match=r"(?s)cannot build the kernels.*no_such_name"):
        lissom.VirtualMachine(
            with_source(program, lambda code: code + b"constant int x = no_such_name;")
        )


@pytest.mark.parametrize(
    ("need", "message"),
    [
        ({"items": 1 << 23}, "work-groups of 8388608 items"),
        ({"local_bytes": 16 * 10**6}, "local memory"),
    ],
)
def test_kernels_beyond_the_limits_of_the_device(program, need, message):
    [kernel] = program.kernels
    steps = tuple(dataclasses.replace(step, **need) for step in kernel.steps)
    greedy = dataclasses.replace(program, kernels=(dataclasses.replace(kernel, steps=steps),))
    with pytest.raises(lissom.LoadError, match=f"{message}.*`lissom devices`"):
        lissom.VirtualMachine(assemble(greedy))


def test_a_full_device(program):
    vm, info = lissom.VirtualMachine(assemble(program)), describe_accelerator(lissom.opencl())
    with pytest.raises(
        lissom.ExecutionError,
        match=rf"out of memory.* opencl\(0\), which has {info['memory_bytes']}",
    ):
        vm.run(ONE, [info["block_bytes"] // 4 + 1])
    assert vm.run(ONE, [3]).numpy().tolist() == [1, 1, 1]


def test_bytecode_that_mixes_the_devices_up_is_stopped(program):
    [main] = program.functions
    code = [
        Instruction("move", x.operands[:2]) if x.opcode == "device_copy" else x for x in main.code
    ]
    broken = dataclasses.replace(program, functions=(dataclasses.replace(main, code=tuple(code)),))
    vm = lissom.VirtualMachine(assemble(broken))
    with pytest.raises(lissom.ExecutionError, match="is on device0, not on device1"):
        vm.run(ONE, [3])
    with pytest.raises(lissom.ExecutionError, match="is on device1, not on device0"):
        vm.run(ONE, lissom.to_device([3], lissom.opencl(0)))


def test_built_programs_are_cached_and_a_damaged_entry_is_replaced(program, tmp_path, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE", str(tmp_path))
    exe = assemble(program)

    def run_and_list():
        assert lissom.VirtualMachine(exe).run(ONE, [2]).numpy().tolist() == [1, 1]
        return {file: file.stat().st_ino for file in (tmp_path / "compiled/opencl").iterdir()}

    [file] = written = run_and_list()
    assert run_and_list() == written
    whole = file.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-100] + b"\xaa" * 50 + whole[-50:]):
        file.write_bytes(damaged)
        run_and_list()
        assert file.read_bytes() != damaged


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_instead_of_hanging(program):
    vm = lissom.VirtualMachine(assemble(program))
    held = vm.run(ONE, [3])
    if (child := os.fork()) == 0:
        status = 1
        try:
            for use in (held.numpy, lambda: vm.run(ONE, [3])):
                with pytest.raises(lissom.Error, match="cannot be used after fork"):
                    use()
            del vm, held
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
