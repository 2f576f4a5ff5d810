"""A graph with its feeds, and whether Lissom computes it rightly.

On plain feeds, small multiples of a quarter, a float32 graph must simply agree with ONNX Runtime.
That also vouches for the interpreter, which gives the float64 reference for all other runs. There
Lissom may be at most ten times as far from the reference as ONNX Runtime is.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto

import lissom
from fuzz.dtypes import HALVES, cast_feed, element_types, widened
from lissom.compiler.loop.narrow import is_float
from support.onnx_models import Feed, assert_same, engine_of, interpreter, onnx_runtime

_PLAIN_TOLERANCE = 3e-4
_FACTOR = 10
_FLOOR = 2e-5
"""ONNX Runtime is often exact, and no float32 result need be nearer than a long sum's bound."""
_NOISE = float(np.finfo(np.float32).eps)
_NOISY_RUNS = 4


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    plain: list[Feed]
    harsh: list[Feed]

    def save(self, stem: Path):
        """As text and arrays, which stay valid when the generator changes."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".onnxtxt").write_text(onnx.printer.to_text(self.model) + "\n")
        arrays = {
            f"{kind} {number}/{name}": x.astype(np.float32) if x.dtype.kind == "V" else x
            for kind in ("plain", "harsh")
            for number, feed in enumerate(getattr(self, kind))
            for name, x in feed.items()
        }
        np.savez_compressed(stem.with_suffix(".npz"), **arrays)

    @classmethod
    def load(cls, stem: Path):
        model, feeds = onnx.parser.parse_model(stem.with_suffix(".onnxtxt").read_text()), {}
        for key, x in np.load(stem.with_suffix(".npz")).items():
            feed, name = key.split("/")
            feeds.setdefault(feed, {})[name] = x
        plain, harsh = (
            [cast_feed(feed, model) for key, feed in feeds.items() if key.startswith(kind)]
            for kind in ("plain", "harsh")
        )
        return cls(model, plain, harsh)


def judge(case: Case, target):
    model = case.model
    compiled = _leaving_inputs_alone(engine_of(lissom.compile(model, target)))
    types = set(element_types(model).values())
    peer, reference = _peer(model, types), _reference(model)
    has_halves = not types.isdisjoint(HALVES)
    interpreted = None if has_halves else interpreter(model)
    for feed in [] if has_halves else case.plain:
        note = f"for shapes {[array.shape for array in feed.values()]}"
        expected = interpreted(feed)
        assert_same(
            expected, peer(feed), _PLAIN_TOLERANCE, f"interpreted, against the peer, {note}"
        )
        assert_same(compiled(feed), expected, _PLAIN_TOLERANCE, f"compiled, {note}")
    for number, feed in enumerate(case.harsh + case.plain * has_halves):
        try:
            exact, theirs = reference(feed), peer(feed)
        except Exception:
            if number >= len(case.harsh):
                raise
            continue  # Where data decides a shape, harsh data can make the graph invalid.
        noisy = functools.cache(functools.partial(_noisy_results, model, feed))
        ours = compiled(feed)
        for index, results in enumerate(zip(ours, theirs, exact, strict=True)):
            _compare(*results, noisy, index, f"output {index} of feed {number}")


def _leaving_inputs_alone(engine):
    """Also checks that no input changes, and that donating the inputs changes no result."""

    def run(feed):
        given = {name: x.copy() for name, x in feed.items()}
        results = engine(given)
        again = engine({name: lissom.donate(x.copy()) for name, x in feed.items()})
        for name, x in feed.items():
            assert given[name].tobytes() == x.tobytes(), f"the input {name} has changed"
        for number, (x, y) in enumerate(zip(results, again, strict=True)):
            assert x.tobytes() == y.tobytes(), f"donated inputs change output {number}"
        return results

    return run


def _peer(model, types):
    """ONNX Runtime lacks most bfloat16 kernels, so it runs such a graph in float32."""
    if TensorProto.BFLOAT16 not in types:
        return onnx_runtime(model)
    wide = widened(model, TensorProto.FLOAT)
    run = onnx_runtime(wide)
    return lambda feed: run(cast_feed(feed, wide))


def _reference(model, noise=None):
    wide = widened(model, TensorProto.DOUBLE, noise)
    run = interpreter(wide)
    return lambda feed: run(cast_feed(feed, wide))


def _noisy_results(model, feed):
    """What mere rounding may make of the results. ONNX Runtime can be nearer than that by luck."""
    return [_reference(model, (seed, _NOISE))(feed) for seed in range(_NOISY_RUNS)]


def _compare(ours, theirs, exact, noisy, index, note):
    if theirs.shape != exact.shape:
        return
    distances = functools.partial(_distances, exact, ours.dtype)
    their_distances = distances(theirs)
    # Where ONNX Runtime has lost a NaN or has overflowed, it sets no standard.
    counts = np.isfinite(their_distances)
    floor = max(_FLOOR, float(ml_dtypes.finfo(ours.dtype).eps)) if is_float(ours.dtype) else 0
    allowed = _FACTOR * their_distances[counts].max(initial=0) + floor
    ours_are = np.where(counts, distances(ours), 0)
    if (ours_are <= allowed).all():
        return
    spreads = [distances(results[index]) for results in noisy()]
    counts &= np.isfinite(spreads).all(0)
    allowed += _FACTOR * max(spread[counts].max(initial=0) for spread in spreads)
    worst = np.unravel_index(np.where(counts, ours_are, 0).argmax(), exact.shape)
    assert ours.shape == exact.shape or not counts.any(), f"{note} has the shape {ours.shape}"
    assert not counts[worst] or ours_are[worst] <= allowed, (
        f"{note} is {ours_are[worst]:.2g} off, where {allowed:.2g} is allowed. At "
        f"{list(map(int, worst))} of {exact.shape} it is {ours[worst]}, ONNX Runtime's is "
        f"{theirs[worst]}, and float64 gives {exact[worst]}"
    )


def _distances(exact, dtype, actual):
    """Each error over its own plus the median magnitude. Integers must be equal."""
    if actual.shape != exact.shape:
        return np.full(exact.shape, np.inf)
    if not is_float(dtype):
        return np.where(actual == exact, 0, np.inf)
    with np.errstate(all="ignore"):
        actual = actual.astype(dtype).astype(np.float64)
        # A last bit decides whether a number overflows, and Clip's default bounds follow the dtype.
        largest = float(ml_dtypes.finfo(dtype).max)
        is_extreme = np.isfinite(exact) & (np.abs(exact) > largest / 2)
        actual, exact = (
            np.where(is_extreme, x.clip(-largest, largest), x) for x in (actual, exact)
        )
        rounded = exact.astype(dtype).astype(np.float64)
        sizes = np.abs(exact[np.isfinite(exact) & (exact != 0)])
        typical = max(np.median(sizes) if sizes.size else 1, _least_size(dtype))
        errors = np.abs(actual - exact) / (np.abs(exact) + typical)
    is_equal = (actual == rounded) | (np.isnan(actual) & np.isnan(exact))
    return np.where(is_equal, 0, np.where(np.isfinite(errors), errors, np.inf))


def _least_size(dtype):
    return float(ml_dtypes.finfo(dtype).smallest_normal)
