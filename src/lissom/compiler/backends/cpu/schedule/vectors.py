"""The steps that the CPU's rules and its search space share. The vector loop is named `lane`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lissom.compiler.loop.schedule import Primitive, Split, Unroll, Vectorize


def split_vectors(
    stage: str, loop: str, outer: str, inner: str, factor: int, lanes: int
) -> Iterator[Primitive]:
    """Splits `loop` by `factor`, and its `inner` part into `vector` and `lane`."""
    yield Split(stage, loop, outer, inner, factor)
    yield Split(stage, inner, "vector", "lane", lanes)


def vectorize(stage: str, unrolled: Iterable[str] = ()) -> Iterator[Primitive]:
    """Unrolls those loops, and vectorises `lane`."""
    yield from (Unroll(stage, loop) for loop in unrolled)
    yield Vectorize(stage, "lane")
