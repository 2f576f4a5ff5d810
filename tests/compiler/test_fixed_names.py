"""A call refuses a value for what was compiled in, and ignores a name that the model never had."""

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.text import module_text
from support.onnx_models import imported, parse

X = np.ones(2, np.float32)
MODEL = parse("(float[2] x, float[2] k) => (y) { t = Mul(x, w) y = Add(t, k) }", w=2 * X)


def assert_refuses(exe, *names):
    vm = lissom.VirtualMachine(exe)
    for name in names:
        for entry in (vm.invoke, vm.set_input, vm.invoke_stateful):
            for args, kwargs in [((X,), {name: X}), ([{"x": X, name: X}], {})]:
                with pytest.raises(lissom.InputError, match=f"'{name}' is not an input: its value"):
                    entry("main", *args, **kwargs)
    assert vm.run(X, unrelated=X, **dict.fromkeys(names)).numpy().tolist() == [3, 3]


def test_of_onnx_after_saving_splitting_and_printing(tmp_path):
    exe = lissom.compile(MODEL, params={"k": X})
    lissom.save(exe, tmp_path / "model.lsm")
    (tmp_path / "model.lir").write_text(module_text(imported(MODEL, params={"k": X})))
    assert_refuses(lissom.load(tmp_path / "model.lsm"), "w", "k")
    assert_refuses(lissom.Executable.load_exec(*exe.save()), "w", "k")
    assert_refuses(lissom.compile(tmp_path / "model.lir"), "w", "k")


def test_of_the_language():
    @lissom.function
    def main(x: lissom.f32[2], k: lissom.f32[2]):
        return 2 * x + k

    assert_refuses(lissom.compile(main, params={"k": X}), "k")


def test_of_pytorch():
    torch = pytest.importorskip("torch")

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.full((2,), 3.0))

        def forward(self, x, mask):
            return x * self.weight if mask is None else x * mask

    program = torch.export.export(Scaled(), (torch.ones(2), None))
    assert_refuses(lissom.compile(program), "weight", "mask")
