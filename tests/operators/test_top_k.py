"""Top-k in each of its algorithms, on rows that favour none of them, against Python's `sorted`."""

import numpy as np
import pytest

import lissom
from support.onnx_models import engine_of, parse


def kinds_of_rows(rng, length, dtype):
    """Scores, ties, slopes, a period of whole vectors, and the ends of the dtype's order."""
    if np.dtype(dtype).kind == "f":
        ends = np.array([-np.inf, np.nan, 0, -0.0, np.inf], dtype)
    else:
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    noise, steps = rng.uniform(0, 100, length), np.arange(length)
    rows = [noise, noise // 40, steps / 9 % 120, steps[::-1] / 9 % 120, steps % 32 + noise / 200]
    rows = [row.astype(dtype) for row in (*rows, (noise - 50).astype(np.int8))]
    for end in ends[:2]:
        rows.append(np.full(length, end, dtype))
        rows.append(np.where(rng.random(length) < 3 / length, rows[0], end))
    return np.stack([*rows, rng.choice(ends, length)])


def positions(rows, count, largest):
    def order(row):
        keys = [(v != v, v if v == v else 0) for v in row.tolist()]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=largest)[:count]

    return np.array([order(row) for row in rows])


def assert_selects(outputs, rows, count, largest):
    values, indices = outputs
    np.testing.assert_array_equal(indices, positions(rows, count, largest))
    np.testing.assert_array_equal(values, np.take_along_axis(rows, indices, 1))


@pytest.mark.parametrize(
    ("name", "dtype", "largest"),
    [("float", np.float32, True), ("int64", np.int64, False), ("uint8", np.uint8, True)],
)
def test_any_count_of_any_length(name, dtype, largest):
    node = f"TopK<largest = {int(largest)}>(x, k)"
    model = parse(f"({name}[b, n] x, int64[1] k) => (y, i) {{ y, i = {node} }}")
    run, rng = engine_of(lissom.compile(model)), np.random.default_rng(0)
    for length in (47, 48, 64, 255, 256, 1031, 4099):
        rows = kinds_of_rows(rng, length, dtype)
        for count in (1, 3, 17, length // 16, length // 2, 2 * length // 3 + 1):
            assert_selects(run({"x": rows, "k": np.array([count])}), rows, count, largest)


@pytest.mark.parametrize("shape", ["b, n", "2, 70001"])
def test_threads_share_a_long_row(shape):
    model = parse(f"(float[{shape}] x) => (y, i) {{ y, i = TopK(x, k) }}", k=np.array([50]))
    run = engine_of(lissom.compile(model))
    kinds = kinds_of_rows(np.random.default_rng(1), 70_001, np.float32)
    for rows in (kinds[:2], kinds[3:5], kinds[7:9]):
        assert_selects(run({"x": rows}), rows, 50, True)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("int64", np.int64)])
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_known_count_of_many_rows(name, dtype, count, axis):
    largest = count > 1
    node = f"TopK<axis = {axis}, largest = {int(largest)}>(x, k)"
    model = parse(f"({name}[a, b, c] x) => (y, i) {{ y, i = {node} }}", k=np.array([count]))
    run, rng = engine_of(lissom.compile(model)), np.random.default_rng(2)
    for height in (1, 7, 8, 16, 37):
        for length in (5, 33, 600):
            kinds = kinds_of_rows(rng, length, dtype)
            rows = kinds[rng.permutation(2 * height + len(kinds))[: 2 * height] % len(kinds)]
            x = np.moveaxis(rows.reshape(2, height, length), 2, axis).copy()
            outputs = [np.moveaxis(y, axis, 2).reshape(-1, count) for y in run({"x": x})]
            assert_selects(outputs, rows, count, largest)
