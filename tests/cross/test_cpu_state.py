"""The floating-point mode and the detection of features, on emulated CPUs."""

import subprocess
from pathlib import Path

import pytest

from support.c_programs import ROOT, need_tools


def checks_for(architecture, folder):
    compiler, program = f"{architecture}-linux-gnu-g++", folder / "checks"
    need_tools(compiler, f"qemu-{architecture}")
    sources = [Path(__file__).with_name("cpu_checks.cpp"), ROOT / "native/system/cpu_features.cpp"]
    flags = ["-std=c++17", "-O2", "-static", "-Wl,--wrap=syscall", f"-I{ROOT / 'native'}"]
    subprocess.run([compiler, *flags, *sources, "-o", program], check=True)

    def run(cpu, *arguments):
        command = [f"qemu-{architecture}", "-cpu", cpu, program, *arguments]
        lines = subprocess.check_output(command, text=True).splitlines()
        return dict(line.split(": ") for line in lines)

    return run


@pytest.fixture(scope="module")
def riscv(tmp_path_factory):
    return checks_for("riscv64", tmp_path_factory.mktemp("riscv"))


def test_aarch64_leaves_the_callers_mode_for_a_call(tmp_path):
    seen = checks_for("aarch64", tmp_path)("cortex-a53")
    assert (seen["call"], seen["callback"], seen["caller"]) == ("1 1", "0 0", "0 0")


def test_riscv_leaves_the_callers_rounding_for_a_call(riscv):
    seen = riscv("rv64")
    assert (seen["call"], seen["callback"], seen["caller"]) == ("1 1", "0 1", "0 1")


def test_riscv_has_vectors_only_if_the_kernel_confirms_their_version(riscv):
    with_vectors = "rv64,v=true,vext_spec=v1.0"
    assert riscv(with_vectors, "7")["v"] == "1"
    assert riscv(with_vectors, "3")["v"] == "0"
    assert riscv(with_vectors)["v"] == "1"  # an older kernel leaves the answer to the CPU
    assert riscv("rv64,v=false", "7")["v"] == "0"
