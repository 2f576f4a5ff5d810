"""Inputs that are hard on floating point: outliers, NaN, equal values and one-sided sums."""

import numpy as np

from lissom.compiler.loop.narrow import F16, is_float


def harsh_feed(rng: np.random.Generator, feed):
    """With the shapes and dtypes of `feed`."""
    return {name: _harsh(rng, x) if is_float(x.dtype) and x.size else x for name, x in feed.items()}


def spoiled_feed(rng: np.random.Generator, feed):
    """`feed` with one bad element, which a mask may hide."""
    names = [name for name, x in feed.items() if is_float(x.dtype) and x.size]
    x = feed[name := rng.choice(names)].copy()
    x.flat[rng.integers(x.size)] = rng.choice([np.nan, np.nan, np.inf, -np.inf, 3e4])
    return feed | {name: x}


def _harsh(rng, like):
    x = np.array(rng.standard_normal(like.shape))
    largest = 4.5 if like.dtype == F16 else 18
    for change in rng.choice([_positive, _flat, _flat, _outliers, _outliers, _specials], 2):
        x = np.array(change(rng, x, largest))
    with np.errstate(over="ignore"):
        return x.astype(like.dtype)


def _positive(rng, x, _largest):
    """Sums of these never cancel, so their rounding errors pile up."""
    return np.abs(x) + rng.choice([0, 1, 30])


def _flat(rng, x, _largest):
    """Equal along the last axis, some other, or all."""
    axes = [[-1], [-1], [rng.integers(max(x.ndim, 1))], range(x.ndim)][rng.integers(4)]
    for axis in axes if x.ndim else ():
        x = x.take([0], axis).repeat(x.shape[axis], axis)
    return x * rng.choice([1, 1, 1e-3, 100])


def _outliers(rng, x, largest):
    for _ in range(rng.integers(1, 4)):
        x[_place(rng, x)] = rng.choice([-1, 1]) * 10 ** rng.uniform(2, largest)
    return x


def _specials(rng, x, _largest):
    x[_place(rng, x)] = rng.choice([np.nan, np.nan, np.inf, -np.inf])
    return x


def _place(rng, x):
    """An element, or a whole pixel of an image."""
    place = [rng.integers(size) for size in x.shape]
    if x.ndim > 2 and rng.random() < 0.5:
        place[1] = slice(None)
    return tuple(place)
