"""Exported programs: their signatures, sizes, control flow, files and refusals."""

import dataclasses
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves

import lissom
from lissom.cli.main import main
from lissom.frontend.torch import graphs
from lissom.frontend.torch.releases import recurrent_layers_as_loops
from lissom.runtime.signature import signature
from support.torch_programs import (
    as_torch,
    assert_like_eager,
    assert_same,
    exported,
    needs_torch,
    vm_for,
)

Pair = namedtuple("Pair", "left right")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def derived(x, longer, odd):
    return x + longer[1:], odd[1:].view(-1, 2).sum(1)


@pytest.fixture(scope="module")
def program():
    batch = Dim("batch", min=3, max=9)
    dynamic = [{0: batch}, {0: batch + 1}, {0: 2 * Dim("half") + 1}]
    return exported(derived, torch.ones(4), torch.ones(5), torch.ones(7), dynamic=dynamic)


@pytest.fixture(scope="module")
def saved(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "the model.pt2"
    torch.export.save(program, path)
    return path


def test_dimensions_keep_their_names_and_relations(program):
    exe = lissom.compile(program)
    assert signature(exe).params[0].shape == ("batch",)
    vm = lissom.VirtualMachine(exe)
    for sizes in [(3, 4, 5), (9, 10, 21)]:
        assert_like_eager(vm, derived, *map(torch.randn, sizes))
    for sizes, message in {
        (4, 6, 5): r"input 'longer': axis 0 is 6, but must be batch \+ 1, which is 5",
        (4, 5, 6): r"input 'odd': axis 0 is 6, but must be 2\*half \+ 1",
        (2, 3, 5): "batch is 2, but the program was exported for at least 3",
        (10, 11, 5): "batch is 10, but the program was exported for at most 9",
    }.items():
        with pytest.raises(lissom.Error, match=message):
            vm.run(*map(torch.randn, sizes))


def test_params_and_shapes(program):
    longer, odd = torch.randn(6), torch.randn(5)
    exe = lissom.compile(program, params={"longer": longer}, shapes={"x": ["n"]})
    assert [(p.name, p.shape) for p in signature(exe).params] == [("x", ("n",)), ("odd", (None,))]
    x = torch.randn(5)
    assert_same(as_torch(lissom.VirtualMachine(exe).run(x, odd)), derived(x, longer, odd))
    for options, message in [
        ({"shapes": {"x": [20]}}, "at most 9"),
        ({"shapes": {"x": [3, 3]}}, "rank 1, not 2"),
        ({"params": {"z": 1}}, "inputs are \\['x', 'longer', 'odd'\\]"),
        ({"params": {"x": np.ones(4), "longer": np.ones(4)}}, "must be"),
    ]:
        with pytest.raises(lissom.CompileError, match=message):
            lissom.compile(program, **options)


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_that_python_took_on_a_size_is_checked(strict):
    class Model(torch.nn.Module):
        def forward(self, pair):
            return pair[1] * 2 if pair[1].shape[0] % 3 == 0 else pair[1]

    x = torch.ones(6)
    dynamic = [(None, {0: Dim.AUTO})]
    vm = vm_for(
        torch.export.export(Model(), ((x.clone(), x),), dynamic_shapes=dynamic, strict=strict)
    )
    assert_like_eager(vm, Model(), (x, torch.ones(9)))
    with pytest.raises(lissom.Error, match=r"exported for .*% 3 == 0"):
        vm.run(x, torch.ones(10))


def test_nested_and_keyword_values_are_flattened():
    def model(parts, count, *, Bias, absent, factor, mode):  # noqa: N803
        total = parts["a"].left + parts["a"].right * parts["b"][0] + Bias
        return {"sum": total * factor, "more": (None, total[:count], count * 2, count / 4 > 0.6)}

    parts = {"a": Pair(torch.randn(5), torch.randn(5)), "b": [torch.randn(5)]}
    keywords = {"Bias": torch.randn(5), "absent": None, "factor": 1.5, "mode": "fast"}
    dynamic = [{"a": Pair(None, None), "b": [None]}, Dim.DYNAMIC, *[None] * 4]
    exe = lissom.compile(exported(model, parts, 3, dynamic=dynamic, **keywords))
    names = ["parts_a_left", "parts_a_right", "parts_b_0", "count", "Bias", "factor"]
    assert list(exe.get_function_params("main")) == names
    assert [result.name for result in signature(exe).results] == [
        "sum",
        "more_1",
        "more_2",
        "more_3",
    ]
    vm, given = lissom.VirtualMachine(exe), [*parts["a"], *parts["b"]]
    results = vm.run(*given, 4, factor=1.5, Bias=keywords["Bias"])
    assert_same(as_torch(results), model(parts, 4, **keywords))
    with pytest.raises(lissom.Error, match=r"input 'factor': .* exported for the value 1\.5"):
        vm.run(*given, 4, factor=2.0, Bias=keywords["Bias"])


def test_numbers_that_come_from_data():
    def model(x, n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= 5)
        return torch.ones(count) * x.max().item(), x[:count]

    vm = vm_for(exported(model, torch.randn(8), torch.tensor(3)))
    for count in (0, 5):
        assert_like_eager(vm, model, torch.randn(8), torch.tensor(count))
    with pytest.raises(lissom.ExecutionError, match="<= 5"):
        vm.run(torch.randn(8), 6)


def test_a_negative_id_is_an_error():
    vm = vm_for(exported(torch.nn.Embedding(4, 2), torch.tensor([1, 2])))
    with pytest.raises(lissom.ExecutionError, match="out of range"):
        vm.run([1, -1])


@needs_torch("2.11", "exports scan and map only for a fixed length")
def test_control_flow():
    def model(x, limit):
        chosen = torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x[:1] * limit, (x,))
        by_size = torch.cond(x.shape[0] > 4, lambda x: x + 1, lambda x: x - 1, (x,))
        steps, grown = torch.while_loop(
            lambda n, x: x.abs().sum() < limit, lambda n, x: (n + 1, x * 2), (0, x)
        )
        total, totals = scan(lambda total, row: (total + row, total * row), torch.zeros(3), x)
        return chosen, by_size, steps, grown, total, totals, map_rows(lambda row: row.flip(0), x)

    vm = vm_for(
        exported(model, torch.randn(5, 3), torch.tensor(50.0), dynamic=[{0: Dim("n")}, None])
    )
    for x, limit in [(torch.rand(2, 3), 100.0), (-torch.rand(7, 3), 0.5)]:
        steps = int(max(0, torch.log2(limit / x.abs().sum()).ceil()))
        expected = [
            x.cos() if x.sum() > 0 else x[:1] * limit,
            x + 1 if len(x) > 4 else x - 1,
            *(steps, x * 2**steps),
            *(x.sum(0), (x.cumsum(0) - x) * x, x.flip(1)),
        ]
        assert_same(as_torch(vm.run(x, limit)), expected)


@needs_torch("2.11", "exports an LSTM only for a fixed length")
def test_an_lstm_of_any_length_survives_rewriting():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(3, 4)

        def forward(self, x):
            return self.lstm(x)[0].lerp(x[..., :1], 0.5)

    model = Model().eval()
    torch.ops.aten.lstm.input._dispatch_cache.clear()  # Of the kernel that earlier tests used.
    with recurrent_layers_as_loops():
        program = exported(model, torch.randn(5, 2, 3), dynamic=[{0: Dim("steps")}])
    assert_like_eager(vm_for(program), model, torch.randn(8, 2, 3))


def test_writes_to_inputs_and_buffers_are_refused():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            self.calls += 1
            x.view(-1)[0] = 0
            return x + 1

    with pytest.raises(lissom.CompileError, match="writes to the buffer 'calls', the input 'x'"):
        lissom.compile(exported(Counter(), torch.ones(2, 2)))
    with pytest.raises(lissom.CompileError, match=r"running statistics.*eval\(\)"):
        lissom.compile(
            exported(torch.nn.InstanceNorm1d(2, track_running_stats=True), torch.ones(1, 2, 3))
        )


def test_all_that_is_unsupported_is_listed_at_once():
    def model(x):
        pixels = x.digamma().digamma().to(torch.uint8)[None, None]
        resized = torch.nn.functional.interpolate(pixels, (4, 4), mode="bilinear")
        return resized, torch.cond(x.sum() > 0, torch.special.bessel_j0, torch.cos, (x,))

    with pytest.raises(lissom.UnsupportedError) as refusal:
        lissom.compile(exported(model, torch.ones(2, 2)))
    assert str(refusal.value).splitlines() == [
        "the model uses operators that are not supported:",
        "  digamma: 2 nodes",
        "  special_bessel_j0: 1 node",
        (
            "  upsample_bilinear2d.vec: interpolation of uint8 is not supported, "
            "only mode='nearest': 1 node"
        ),
    ]


def test_weights_without_plain_memory_are_read_rightly_or_refused():
    class Model(torch.nn.Module):
        def __init__(self, buffer, constant):
            super().__init__()
            self.register_buffer("buffer", buffer)
            self.constant = constant

        def forward(self, x):
            return (x * self.buffer + self.constant).real

    x, z = torch.randn(3), torch.randn(3, dtype=torch.complex64)
    for pair in [
        (z.conj().imag, torch._neg_view(x)),
        (z.conj(), z),
        (torch._neg_view(z), z.conj()),
    ]:
        assert_like_eager(vm_for(exported(Model(*pair), x)), Model(*pair), x)
    with pytest.raises(lissom.CompileError, match=r"plain memory.*TwoTensor"):
        lissom.compile(exported(Model(TwoTensor(x, x), x), x))
    with pytest.raises(lissom.CompileError, match=r"params\['input'\].*plain memory"):
        lissom.compile(exported(torch.nn.ReLU(), x), params={"input": TwoTensor(x, x)})


def test_squeeze_refuses_a_dynamic_size_of_1_where_the_rank_matters():
    x, dynamic = torch.ones(3, 1), [{0: Dim("n")}]
    vm = vm_for(exported(lambda x: x.squeeze(), x, dynamic=dynamic))
    assert vm.run(torch.ones(5, 1)).shape == (5,)
    with pytest.raises(lissom.Error, match="axis 0 has size 1"):
        vm.run(torch.ones(1, 1))
    vm = vm_for(exported(lambda x: x.squeeze().view(-1, 1), x, dynamic=dynamic))
    assert vm.run(torch.ones(1, 1)).shape == (1, 1)


def test_a_size_of_1_is_refused_only_where_it_would_make_a_write_shared():
    def model(a, b):
        seen, unseen = (a + 1).T, (b + 1).T
        copies = seen.contiguous(), unseen.flatten()
        for copy in copies:
            copy[0] += 1
        return seen, *copies

    dynamic = [{0: Dim("rows")}, {0: Dim("others")}]
    vm = vm_for(exported(model, torch.ones(2, 3), torch.ones(4, 3), dynamic=dynamic))
    assert_like_eager(vm, model, torch.randn(5, 3), torch.randn(1, 3))
    with pytest.raises(lissom.Error, match=r"exported for \w+ != 1"):
        vm.run(torch.randn(1, 3), torch.randn(5, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scalars_beside_narrow_floats_are_rounded_as_in_eager_mode(dtype):
    def model(x, big):
        kept = x * big, x / big, x * 0.3337, x // 0.3337, x.div(0.3337, rounding_mode="trunc")
        rounded = big * x, x + 0.3337, 0.3337 - x, x % 0.3337, x.fmod(0.3337)
        return kept, rounded, x.float().mul(1.0001).to(dtype).float()

    given = (torch.randn(64) * 0.2).to(dtype), torch.tensor(123456.0)
    results = as_torch(vm_for(exported(model, *given)).run(*given))
    torch.testing.assert_close(results, tree_leaves(model(*given)), rtol=0, atol=0)


def test_every_norm_of_equal_values_is_0():
    def model(x):
        nn, tiny = torch.nn.functional, {"eps": 1e-12}
        return (
            nn.layer_norm(x, x.shape[-1:], **tiny),
            nn.group_norm(x, 3, **tiny),
            nn.instance_norm(x, **tiny),
            nn.batch_norm(x, None, None, training=True, **tiny),
            x.var(2),
            x.std(),
            torch.std_mean(x, [0, 2])[0],
        )

    vm = vm_for(exported(model, torch.ones(5, 3, 77)))
    for value in torch.randn(8) * 1000:
        assert not any(y.any() for y in as_torch(vm.run(value.repeat(5, 3, 77))))


def test_a_long_float16_loss_does_not_overflow():
    def model(x, labels):
        return torch.nn.functional.cross_entropy(x, labels)

    x, labels = (torch.randn(3000, 4) * 100).half(), torch.randint(4, [3000])
    results = as_torch(vm_for(exported(model, x, labels)).run(x, labels))
    assert_same(results, model(x.float(), labels).half())


@pytest.mark.parametrize("channels_last", [False, True])
def test_nearest_pixels_are_those_of_the_kernel_that_pytorch_would_choose(channels_last):
    def model(x):
        return torch.nn.functional.interpolate(x, scale_factor=(1.004, 2.2))

    def image(height):
        x = torch.randn(2, height, 4, 5).movedim(-1, 1)
        return x if channels_last else x.contiguous()

    vm = vm_for(exported(model, image(9), dynamic=[{2: Dim.AUTO}]))
    for height in (7, 120, 121, 300):
        assert_like_eager(vm, model, image(height))


def test_mistaken_models():
    with pytest.raises(lissom.CompileError, match="export the module first"):
        lissom.compile(torch.nn.ReLU())
    with pytest.raises(lissom.CompileError, match="the weight 'p_weight': it has no data"):
        lissom.compile(exported(torch.nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta")))


def test_a_file_keeps_relations_and_can_be_rewritten(tmp_path):
    def model(x, longer):
        y = x.clone()
        y[1:] = longer[2:]
        return y[y > 0]

    n = Dim("n", min=3)
    program = exported(model, torch.ones(4), torch.ones(5), dynamic=[{0: n}, {0: n + 1}])
    torch.export.save(program, tmp_path / "model.pt2")
    vm = vm_for(tmp_path / "model.pt2")
    assert_like_eager(vm, model, torch.randn(7), torch.randn(8))
    with pytest.raises(lissom.Error, match="input 'longer': axis 0 is 9"):
        vm.run(torch.randn(7), torch.randn(9))


def test_a_file_needs_no_class_of_its_results(tmp_path):
    @dataclasses.dataclass
    class Outcome:
        logits: torch.Tensor

    torch.export.register_dataclass(Outcome, serialized_type_name="elsewhere.Outcome")
    program = exported(lambda x: Outcome(x.lerp(-x, 0.25)), torch.ones(2))
    torch.export.save(program, tmp_path / "model.pt2")
    torch.utils._pytree._deregister_pytree_node(Outcome)
    exe = lissom.compile(tmp_path / "model.pt2")
    assert [result.name for result in signature(exe).results] == ["logits"]
    assert lissom.VirtualMachine(exe).run([2, 4]).numpy().tolist() == [1, 2]


def test_the_command_line_compiles_a_file(saved, tmp_path):
    output = tmp_path / "model.lsm"
    with pytest.raises(SystemExit) as outcome:
        main(["compile", str(saved), "-o", str(output), "--shape", "x=n"])
    assert not outcome.value.code
    vm = lissom.VirtualMachine(lissom.load(output))
    assert_like_eager(vm, derived, *map(torch.randn, (5, 6, 9)))


def test_broken_files_are_explained(saved, tmp_path, capfd):
    content, path = saved.read_bytes(), tmp_path / "broken.pt2"
    torch.save({"weight": torch.ones(2)}, tmp_path / "checkpoint")
    np.savez(tmp_path / "arrays.npz", x=np.ones(2))
    for broken, message in {
        b"": "is empty",
        b"version https://git-lfs.github.com/spec/v1": "Git LFS pointer",
        b"\x08\x07": "not a zip archive",
        content[: len(content) // 2]: "cut short",
        content.replace(b"aten.add", b"aten.sub"): "fails its checksum",
        (tmp_path / "checkpoint").read_bytes(): "written by torch.save",
        (tmp_path / "arrays.npz").read_bytes(): "PyTorch cannot load",
    }.items():
        path.write_bytes(broken)
        with pytest.raises(lissom.CompileError, match=message):
            lissom.compile(path)
    with pytest.raises(lissom.CompileError, match="does not exist"):
        lissom.compile(tmp_path / "absent.pt2")
    assert "Traceback" not in capfd.readouterr().err


def test_pytorch_is_only_loaded_when_it_is_needed(saved):
    script = (
        "import sys, lissom; lissom.compile; assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None; lissom.compile(sys.argv[1])"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, saved], capture_output=True, text=True, check=False
    )
    assert "needs PyTorch: install lissom[torch]" in run.stderr


def test_the_parts_of_a_split_are_each_examined_a_few_times(monkeypatch):
    parts, examined, flatten = 200, [], graphs.tree_leaves
    monkeypatch.setattr(graphs, "tree_leaves", lambda x: examined.extend(flatten(x)) or flatten(x))
    x = torch.arange(float(parts))
    vm = vm_for(exported(lambda x: x.split(1)[7] * 2, x))
    assert vm.run(x).numpy().tolist() == [14]
    assert parts < len(examined) < 20 * parts
