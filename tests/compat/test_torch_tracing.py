"""How `torch.compile` avoids tracing: by templates within a graph, and by the cache after it."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from lissom.compat.torch_backend import compile_graph, templates, traced, tracing

# Otherwise a graph that fell back on PyTorch would pass.
pytestmark = pytest.mark.filterwarnings("error:.*Lissom")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE", str(tmp_path))
    monkeypatch.delenv("LISSOM_CACHE_SIZE", raising=False)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *xs, **kw: calls.append(name) or function(*xs, **kw))
    return calls


@pytest.fixture
def traces(monkeypatch):
    return counted(monkeypatch, tracing, "trace")


@pytest.fixture
def whole_traces(monkeypatch):
    return counted(monkeypatch, tracing, "aot_autograd")


def restarted(model, **options):
    """As in a new process, but for the cache."""
    torch.compiler.reset()
    return torch.compile(model, backend=compile_graph, **options)


def check(model, *inputs, **options):
    assert_close(restarted(model, **options)(*inputs), model(*inputs), check_stride=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.slope = torch.nn.Linear(4, 4), 2

    def forward(self, x):
        y = nn.leaky_relu(self.layer(x), self.slope)[None, None]
        return nn.scaled_dot_product_attention(y, y, y)[0], x.T[1:] + torch.ones(1)


def test_layers_are_traced_once(monkeypatch, whole_traces):
    def layers(count):
        blocks = [(torch.nn.Linear(4, 4), torch.nn.ReLU(inplace=True)) for _ in range(count)]
        return torch.nn.Sequential(*(x for block in blocks for x in block))

    calls, counts = counted(monkeypatch, templates, "make_fx"), []
    for count in (1, 5):
        check(layers(count), torch.randn(2, 3, 4))
        counts.append(len(calls))
        calls.clear()
    assert counts == [2, 2]
    assert not whole_traces


def test_calls_that_differ_slightly_share_no_template(whole_traces):
    def model(a, b, count):
        numbers = count * 1, count * 1.0, count * True, 1 / (a * 0.0), 1 / (a * -0.0)
        operands = a - a, a - b, b - a, a.T - b.T, a[:1], a[1:][:1], a.T.reshape(-1), a.reshape(-1)
        return numbers, operands, a.max(0).indices, a.split(1)[1] * 2, a + torch.tensor(2.0)

    check(model, torch.rand(3, 3), torch.rand(3, 3), torch.arange(3))
    assert not whole_traces


def test_known_elements_do_not_leak_into_a_template():
    def model(x):
        return x[torch.tensor(0)] + 1, x[torch.tensor(1)] + 1

    check(model, torch.rand(3, 2))


@pytest.mark.parametrize(
    "alias", [lambda y: y, lambda y: y.contiguous(), lambda y: y.T, lambda y: y.unbind()[1]]
)
def test_a_write_reaches_the_aliases_that_are_read_later(alias):
    def model(x):
        y = x + 1
        other = alias(y)
        return y.mul_(2) + 1, other * 3

    check(model, torch.rand(2, 3))


def test_a_size_that_is_passed_as_a_number_leaves_other_sizes_static(monkeypatch):
    """Dynamo passes each dynamic size beside its tensor. The heads must not depend on it."""
    modules, as_module = [], traced.as_module
    monkeypatch.setattr(
        traced, "as_module", lambda *xs: modules.append(as_module(*xs)) or modules[0]
    )
    x = torch.rand(5, 12)
    torch._dynamo.mark_dynamic(x, 0)
    check(lambda x: x.view(x.shape[0], -1, 4) + 1, x)
    [result] = modules[0]["main"].body.results
    assert result.type.shape[1:] == (3, 4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_second_start_traces_nothing(dynamic, traces):
    model = Model()
    for _ in range(2):
        check(model, torch.randn(5, 4), dynamic=dynamic)
    assert len(traces) == 1


def test_results_keep_their_aliases_and_dynamic_axes_after_a_hit(traces):
    def model(x):
        y = x + 1
        return y, y[1:, ::2], x.T[1]

    for _ in range(2):
        x = torch.rand(4, 6)
        whole, part, column = restarted(model, dynamic=True)(x)
        assert part._base is whole._base or part._base is whole
        assert column.data_ptr() == x[0, 1].data_ptr()
    assert len(traces) == 1
    double = torch.compile(lambda y: y * 2, backend=compile_graph)
    for y in (whole, torch.rand(5, 7)):
        assert_close(double(y), y * 2)
    assert len(traces) == 2


def test_a_graph_that_needs_the_whole_trace_is_cached_too(traces, whole_traces):
    layer = torch.nn.Linear(3, 3)

    def model(x):
        y = layer(x)
        y[0] += 1
        return y

    for _ in range(2):
        check(model, torch.rand(2, 3))
    assert len(traces) == len(whole_traces) == 1
    layer.bias.add_(1)
    check(model, torch.rand(2, 3))


@contextlib.contextmanager
def _float64_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def _another_release():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.version, "git_version", "another")
        yield


CHANGES = {
    "weight": lambda model, x: model.layer.weight.data[1, 2].add_(1),
    "constant": lambda model, x: setattr(model, "slope", 3),
    "size": lambda model, x: x.resize_(4, 4),
    "strides": lambda model, x: x.as_strided_((5, 4), (1, 5)),
}
SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default dtype": _float64_by_default,
    "attention": lambda: sdpa_kernel(SDPBackend.MATH),
    "release": _another_release,
}


@pytest.mark.parametrize("change", [*CHANGES, *SETTINGS])
def test_each_change_is_a_miss(change, traces):
    model, x = Model(), torch.randn(5, 4)
    check(model, x)
    if change in CHANGES:
        CHANGES[change](model, x)
    with SETTINGS.get(change, contextlib.nullcontext)():
        tolerance = {"atol": 2e-2, "rtol": 2e-2} if change == "autocast" else {}
        assert_close(restarted(model)(x), model(x), check_stride=True, **tolerance)
    assert len(traces) == 2


@pytest.mark.parametrize(
    ("dynamic", "mode"), [(False, torch.no_grad), (True, torch.inference_mode)]
)
def test_a_weight_changes_after_a_hit(dynamic, mode, traces):
    model, x = Model(), torch.randn(5, 4)
    check(model, x, dynamic=dynamic)
    fast = restarted(model, dynamic=dynamic)
    for count in (1, 2, 2):
        with mode():
            assert_close(fast(x), model(x))
        assert len(traces) == count
        model.layer.bias.add_(1)


def test_a_users_function_or_operator_is_traced_each_time():
    factors = [2]

    @torch.compiler.allow_in_graph
    def scaled(x):
        return x * factors[0]

    with torch.library._scoped_library("lissom_test", "FRAGMENT") as library:
        library.define("scaled(Tensor x) -> Tensor")
        library.impl("scaled", lambda x: x * factors[0], "CompositeImplicitAutograd")
        for factors[0] in (2, 3):
            check(lambda x: scaled(x) + 1, torch.ones(2))
            check(lambda x: torch.ops.lissom_test.scaled(x) + 1, torch.ones(2))


def test_the_guards_of_tracing_hold_after_a_hit(traces, monkeypatch):
    """Dynamo does not see the decomposition, whose trace is only right for half of the sizes."""
    rules = tracing.decompositions()
    monkeypatch.setitem(
        rules, torch.ops.aten.neg.default, lambda x: x * (-1 if x.shape[0] % 2 else 1)
    )
    for sizes in ((4,), (6, 5), (7, 8)):
        fast = restarted(lambda x: -x, dynamic=True)
        for size in sizes:
            assert fast(torch.ones(size)).tolist() == [(-1) ** size] * size
    assert len(traces) == 2


@pytest.mark.slow
def test_another_process_imports_no_compiler():
    program = """if True:
        import sys, torch
        torch.manual_seed(0)
        model, x = torch.nn.Linear(4, 3), torch.rand(2, 5, 4)
        with torch.no_grad():
            y = torch.compile(model, backend="lissom", dynamic=True)(x)
            torch.testing.assert_close(y, model(x))
        print("lissom.compilation" in sys.modules, "lissom.frontend.torch.graphs" in sys.modules)
    """
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    ]
    assert outputs == ["True True\n", "False False\n"]
