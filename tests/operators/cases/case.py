"""How a case is written: a model as text, and the sizes and values to run it with."""

import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.reference
import pytest

from support.onnx_models import Engine, assert_same, onnx_runtime, parse

Values = Callable[[np.random.Generator, tuple[int, ...], np.dtype], np.ndarray]
Run = Mapping[str, object]
"""Sizes by dimension name, and perhaps some inputs' elements by input name."""

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
EDGE_SIZES = (0, 1, 3, 7, 8, 9, 15, 16, 17, 63, 64, 65, 131)


def ordinary(rng, shape, dtype):
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape)


def extreme(rng, shape, dtype):
    """Half ordinary values, and half from the edges of the dtype."""
    if dtype.kind == "f":
        edges = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2.5, 80, -80, 1e30, -1e30])
    else:
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 1], dtype)
    usual = ordinary(rng, shape, dtype).astype(dtype)
    return np.where(rng.random(shape) < 0.5, rng.choice(edges, shape), usual)


def between(low, high) -> Values:
    """Integers from `low` to `high` inclusive, or floats."""

    def values(rng, shape, dtype):
        if dtype.kind == "f":
            return rng.uniform(low, high, shape)
        return rng.integers(low, high, shape, endpoint=True)

    return values


def one_of(*choices) -> Values:
    return lambda rng, shape, dtype: rng.choice(np.array(choices, dtype), shape)


def grid(**options: Sequence[object]) -> list[Run]:
    return [dict(zip(options, row, strict=True)) for row in itertools.product(*options.values())]


def rows(names: str, *table: Sequence[object]) -> list[Run]:
    return [dict(zip(names.split(), row, strict=True)) for row in table]


def same_as(text: str, opset: int = 21) -> Callable[..., Sequence[np.ndarray]]:
    """A reference: ONNX Runtime on another model with the same meaning."""
    return lambda **feed: onnx_runtime(parse(text, opset))(feed)


@dataclass(frozen=True)
class Case:
    """An input whose name is in upper case is a weight: a constant with random elements."""

    name: str
    text: str
    runs: Sequence[Run] = ({},)
    failures: Sequence[tuple[Run, str]] = ()
    """Runs that must end in an error, and a pattern for its message."""
    constants: Mapping[str, object] = field(default_factory=dict)
    values: Values | Mapping[str, Values] = ordinary
    opset: int = 21
    reference: Callable[..., Sequence[np.ndarray]] | None = None
    """NumPy, where ONNX Runtime lacks the operator or departs from the specification."""
    tolerance: float = 2e-5

    def model(self) -> onnx.ModelProto:
        weights = {
            info.name: self._weight(info)
            for info in parse(self.text, self.opset).graph.input
            if info.name.isupper()
        }
        return parse(self.text, self.opset, **self.constants, **weights)

    def oracle(self, model: onnx.ModelProto) -> Engine:
        if self.reference is None:
            return onnx_runtime(model)
        return lambda feed: list(np.errstate(all="ignore")(self.reference)(**feed))

    def feed(self, model: onnx.ModelProto, run: Run) -> dict[str, np.ndarray]:
        return {info.name: self._input(info, run) for info in model.graph.input}

    def _input(self, info: onnx.ValueInfoProto, run: Run) -> np.ndarray:
        tensor = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if info.name in run:
            return np.array(run[info.name], dtype)
        shape = tuple(run[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim)
        rng = np.random.default_rng([zlib.crc32(info.name.encode()), *shape])
        values = self.values if callable(self.values) else self.values.get(info.name, ordinary)
        return np.array(values(rng, shape, dtype), dtype)

    def _weight(self, info: onnx.ValueInfoProto) -> np.ndarray:
        """Scaled as in a trained network, so that sums of products stay near 1."""
        array = self._input(info, {})
        if array.ndim < 2 or array.dtype.kind != "f":
            return array
        return array / array.dtype.type(max(array.size // array.shape[0], array.shape[0]) ** 0.25)


def check(case, model, engine, error):
    # Failures come first, so the runs also show that the engine works after one.
    for run, pattern in case.failures:
        with pytest.raises(error, match=pattern):
            engine(case.feed(model, run))
    oracle = case.oracle(model)
    for run in case.runs:
        feed = case.feed(model, run)
        assert_same(engine(feed), oracle(feed), case.tolerance, f"with {run}")


def specified(name, text, *more, opset=29, **options):
    """A case for ONNX's own evaluator, as ONNX Runtime lacks the operator or the mode."""

    def reference(**feed):
        return onnx.reference.ReferenceEvaluator(parse(text, opset)).run(None, feed)

    return Case(name, text, *more, opset=opset, reference=reference, **options)
