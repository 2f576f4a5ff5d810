"""What attention's kernels leave out: hidden keys, repeated heads, and the memory for scores."""

import math

import numpy as np
import pytest

import lissom
from lissom.compiler import sym
from lissom.compiler.backends.cpu.attention.vector_tile import VectorTile
from lissom.compiler.loop.cost import bytes_moved, operations
from lissom.compiler.loop.scalar import cast, index_value
from lissom.compiler.loop.stage import THREADS
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.attention import attend, repeat_heads
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.norms import softmax
from lissom.frontend.tensors.shaping import move_axis
from support.graphs import compiled, executable, only_kernel, tensor_type, trace

LEAST = float(np.finfo(np.float32).min)
HEADS = [tensor_type(1, "n", 16)] * 3


def masked(mask, fill):
    def body(queries, keys, values, *data):
        scores = matmul(queries, move_axis(keys, 1, 2))
        is_seen = mask(positions(scores, 1), positions(scores, 2), *data)
        return matmul(softmax(scores + where(is_seen, scores.scalar(0), fill), 2), values)

    return body


@pytest.fixture
def visited(monkeypatch, patched_compiler):
    """Runs a kernel that gives each query's number of visited keys, in the place of its result."""
    visit, start = VectorTile.visit, VectorTile.start

    def starting(tile, *args, **options):
        start(tile, *args, **options)
        tile.visited = tile.builder.variable("visited", 0)

    def counting(tile, run):
        visit(tile, run)
        tile.visited.add(index_value(run.length))

    def store(tile):
        count = cast(tile.visited.value, tile.problem.dtype)
        for row, column, _ in tile.cells(tile.rows):
            tile.builder.add(
                tile.problem.store((*tile.head, tile.first + row.offset, column), count)
            )

    for name, method in {"start": starting, "visit": counting, "store_results": store}.items():
        monkeypatch.setattr(VectorTile, name, method)

    def run(mask, fill, length, *data):
        types = [tensor_type(*x.shape, dtype=x.dtype) for x in data]
        heads = np.random.default_rng(0).standard_normal((3, 1, length, 16), np.float32)
        return compiled(trace(masked(mask, fill), *HEADS, *types))(*heads, *data)[0][0, :, 0]

    return run


@pytest.mark.parametrize("fill", [-math.inf, LEAST, -1e4])
def test_a_causal_mask_halves_the_keys(visited, fill):
    counts = visited(lambda row, key: key <= row, fill, 1000)
    assert (counts > np.arange(1000)).all()
    assert (counts <= np.arange(1000) + 64).all()


@pytest.mark.parametrize(
    "mask",
    [
        lambda row, key: (key <= row) & (row - key < 128),
        lambda row, key: abs(row.astype(np.dtype("f4")) - key.astype(np.dtype("f4"))) <= 64,
    ],
)
def test_a_window_takes_the_same_keys_at_any_length(visited, mask):
    assert visited(mask, -1e9, 10_000).max() <= 128 + 48 + 16


def test_a_mask_of_data_is_looked_at(visited):
    blocks = np.arange(480) // 96
    assert set(visited(lambda _row, _key, x: x, LEAST, 480, (blocks == blocks[:, None])[None])) == {
        96
    }
    is_token = (np.arange(480) < 100)[None, None]
    assert set(visited(lambda _row, _key, x: x, LEAST, 480, is_token)) == {112}


def test_a_mild_mask_and_a_wholly_masked_row_hide_nothing(visited):
    assert set(visited(lambda row, key: key <= row, -50, 300)) == {300}
    counts = visited(lambda row, key: (key <= row) & (key > 0), LEAST, 300)
    assert (counts[0], counts[50] < 128) == (300, True)


def test_memory_is_linear_in_the_length():
    exe, peaks = executable(trace(masked(lambda row, key: key <= row, -1e9), *HEADS)), []
    for length in (2000, 4000):
        vm = lissom.VirtualMachine(exe)
        vm.run(*np.ones((3, 1, length, 16), np.float32))
        peaks.append(vm.memory_stats()["peak_bytes"])
    assert peaks[1] < 2.2 * peaks[0]


def test_repeated_heads_are_rows_even_if_their_lengths_have_two_names():
    def body(queries, keys, values):
        return attend(queries, repeat_heads(keys, 6), repeat_heads(values, 6)).result

    types = (tensor_type("b", heads, x, 16) for heads, x in ((6, "m"), (2, "n"), (2, "k")))
    problem = only_kernel(trace(body, *types)).definition.problem
    assert (problem.batch[1], sym.common_divisor(problem.rows)) == (2, 3)


@pytest.fixture(scope="module")
def kernel():
    types = (tensor_type(1, 3, x, 64) for x in "mnn")
    return only_kernel(trace(lambda *inputs: attend(*inputs).result, *types))


def at(kernel, m, n):
    problem = kernel.definition.problem
    return {problem.rows: m, problem.length: n, THREADS: 16}


@pytest.mark.parametrize("m", [1, 1000])
def test_three_heads_give_work_to_sixteen_threads(kernel, m):
    sizes = at(kernel, m, 2000)
    step = max(kernel.procedure.steps, key=lambda x: sym.evaluate(x.cycles, sizes))
    assert sym.evaluate(sym.product(step.extents), sizes) >= 16


def test_the_profiler_s_counts(kernel):
    sizes = at(kernel, 100, 1024)
    assert sym.evaluate(operations(kernel.definition), sizes) == 2 * 2 * 3 * 100 * 1024 * 64
    assert sym.evaluate(bytes_moved(kernel.definition), sizes) == 4 * 3 * 64 * 2 * (100 + 1024)
