"""A product in a loop reads its weights backward in every other step."""

import numpy as np
import pytest

import lissom
from lissom.compiler import sym
from lissom.compiler.backends.cpu.task_order import with_reversed_tasks
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.text import module_text
from lissom.compiler.loop.scalar import F32, Buffer
from lissom.compiler.loop.stage import THREADS
from lissom.compiler.loop.statements import Parallel, Procedure
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse


def recurrent(operator, gates, hidden):
    rng = np.random.default_rng(hidden)
    w, r = (rng.normal(0, 0.04, (2, gates * hidden, n)).astype(np.float32) for n in (8, hidden))
    attributes = f'hidden_size = {hidden}, direction = "bidirectional"'
    return parse(f"(float[n, b, 8] x) => (y) {{ y = {operator}<{attributes}>(x, w, r) }}", w=w, r=r)


def reversed_kernels(model):
    nodes = compilation(model).graph()["main"].body.walk()
    return [node for node in nodes if isinstance(node.op, Fused) and node.op.backward != 0]


def order(extents, threads, when):
    """The indices of each task, in the order of the tasks."""
    symbols = tuple(sym.index_symbol(f"i{n}", extent) for n, extent in enumerate(extents))
    condition = sym.Symbol("when", 0, 1)
    procedure = Procedure((), Buffer("y", F32, (1,)), (), (), (Parallel(symbols, extents, 1, ()),))
    [step] = with_reversed_tasks(procedure, condition).steps
    for task in range(*step.extents):
        values, body = {step.symbols[0]: task, THREADS: threads, condition: when}, step.body
        while body:
            values[body[0].symbol], body = sym.evaluate(body[0].value, values), body[0].body
        yield tuple(values[symbol] for symbol in symbols)


@pytest.mark.parametrize("threads", [1, 2, 3, 5, 64])
def test_every_task_runs_once(threads):
    for extents in [(2,), (7,), (32,), (3, 11)]:
        assert list(order(extents, threads, 0)) == list(np.ndindex(extents))
        assert sorted(order(extents, threads, 1)) == list(np.ndindex(extents))


def test_each_thread_keeps_its_tasks():
    assert [task for (task,) in order((7,), 2, 1)] == [3, 2, 1, 0, 6, 5, 4]


def test_weights_that_stay_cached_are_read_forward():
    assert reversed_kernels(recurrent("LSTM", 4, 64)) == []


@pytest.mark.parametrize("layer", [("LSTM", 4, 203), ("GRU", 3, 300)])
def test_results_are_those_of_onnx_runtime(layer, tmp_path):
    model, path = recurrent(*layer), tmp_path / "fused.lir"
    assert len(reversed_kernels(model)) == 2
    path.write_text(module_text(compilation(model).graph()))
    engines = [engine_of(lissom.compile(source)) for source in (model, path)]
    for batch in (1, 3, 7):
        feed = {"x": np.random.default_rng(batch).standard_normal((4, batch, 8), np.float32)}
        for engine in engines:
            assert_same(engine(feed), onnx_runtime(model)(feed))
