"""Steps whose results the compiler may write in place, and that tempt it to do so wrongly."""

import numpy as np
import onnx.parser

from fuzz.steps import Steps, need

_ROW = """
    zero = Constant<value_ints = [0]>()  one = Constant<value_ints = [1]>()
    shape = Shape(a)  count = Gather(shape, zero)  at = Mod(i, count)  place = Unsqueeze(at, one)
    i1 = Add(i, one)  next = Mod(i1, count)  old = Gather(a, at)  other = Gather(b, next)
"""
_BODIES = [
    # The rest of a loop's body, which gives the states `a2` and `b2`, and a `row` to be stacked.
    "a2 = ScatterND(a, place, other)  b2 = Identity(b)  row = Identity(old)",
    "a2 = ScatterND(a, place, other)  b2 = ScatterND(b, place, old)  row = Max(old, other)",
    "b2 = ScatterND(a, place, other)  a2 = Identity(b)  row = Gather(b2, next)",
    "a2 = ScatterND(a, place, other)  b2 = Identity(a)  row = Gather(a, at)",
    "a2 = ScatterND(a, place, other)  b2 = Identity(a2)  row = Identity(a2)",
    "n = Neg(old)  a2 = ScatterND(a, place, n)  b2 = Max(b, a)  row = Concat<axis = -1>(n, old)",
    (
        "h = ScatterND(a, place, other)  p = Unsqueeze(next, one)  a2 = ScatterND(h, p, old) "
        "b2 = Identity(b)  row = Gather(h, next)"
    ),
    (
        "is_first = Equal(at, zero)  b2 = Identity(b)  row = Neg(old)  a2 = If(is_first) <"
        "then_branch = t () => (u) { u = ScatterND(a, place, other) },"
        "else_branch = e () => (v) { v = Identity(b) }>"
    ),
]


class WritingSteps(Steps):
    def _like(self, x):
        """An earlier value of the same type, which may be `x` itself."""
        shapes = [array.shape for array in x.arrays]
        alike = [y for y in self._values if [array.shape for array in y.arrays] == shapes]
        return self._pick([y for y in alike if y.dtype == x.dtype] or [x])

    def _rows(self, x):
        """Different positions on the first axis, and that many rows of something like `x`."""
        need(x.rank and not x.has_empty)
        length = min(x.sizes(0))
        count = self._rng.randint(1, min(length, 3))
        places, sources = (self._rng.sample(range(length), count) for _ in range(2))
        rows = self._node("Gather", self._like(x), self._constant(sources))
        if x.dtype != np.bool_ and self._rng.random() < 0.5:
            rows = self._node("Neg", rows)
        return self._constant([[n] for n in places]), rows

    def _with_old(self, old, new):
        """Often reads the old value after the write, wholly or in part."""
        self._values.append(new)
        if old.dtype == np.bool_ or self._rng.random() < 0.5:
            return new
        if self._rng.random() < 0.5:
            old = self._node("Gather", old, self._constant([-1]))
        return self._node("Sub", new, old)

    def overwrite(self, x):
        """A chain of scatters."""
        versions = [x]
        if x.rank and not x.has_empty and self._rng.random() < 0.3:
            # Unlike ScatterND, it is converted with no reshape around it.
            places = self._constant(np.full([1] * x.rank, -1))
            corner = self._node(
                "GatherElements", self._like(x), self._constant(places.arrays[0] * 0)
            )
            versions.append(self._node("ScatterElements", x, places, corner, axis=self._axis(x)))
        for _ in range(self._pick([1, 1, 2, 3])):
            versions.append(self._node("ScatterND", versions[-1], *self._rows(versions[-1])))
        return self._with_old(self._pick(versions[:-1]), versions[-1])

    def overwrite_view(self, x):
        need(x.rank > 1 and not x.has_empty)
        if self._rng.random() < 0.5:
            view = self._node("Flatten", x, axis=self._rng.randrange(1, x.rank + 1))
            new = self.overwrite(view)
            if self._rng.random() < 0.5:
                return new
            new = self._node("Reshape", new, self._node("Shape", x))
        else:
            new = self._node("Transpose", self.overwrite(self._node("Transpose", x)))
        return self._with_old(x, new)

    def overwrite_in_branch(self, x):
        (places, rows), other = self._rows(x), self._like(x)
        arms = [f"ScatterND({y.name}, {places.name}, {rows.name})" for y in (x, other)]
        arms += [f"Identity({y.name})" for y in (x, other)]
        then, otherwise = (
            onnx.parser.parse_graph(f"arm () => (y{n}) {{ y{n} = {self._pick(arms)} }}")
            for n in range(2)
        )
        length = self._size(x, self._rng.randrange(x.rank))
        is_long = self._node("Greater", length, self._constant([self._pick([1, 4, 8])]))
        [new] = self._graph.node_with(
            1,
            "If",
            is_long,
            captured=(x, other, places, rows),
            then_branch=then,
            else_branch=otherwise,
        )
        return self._with_old(x, new)

    def overwrite_in_loop(self, x):
        need(x.rank and not x.has_empty and x.dtype != np.bool_)
        ends = self._pick(["Identity(go)", "Less(i, limit)"])
        body = onnx.parser.parse_graph(
            f"body (int64 i, bool go, a, b) => (goes, a2, b2, row) {{ {_ROW} "
            f"{self._pick(_BODIES)} limit = Constant<value_int = 3>()  goes = {ends} }}"
        )
        count, goes = self._constant(self._rng.randint(1, 6)), self._constant(True, np.bool_)
        *states, rows = self._graph.node_with(3, "Loop", count, goes, x, self._like(x), body=body)
        self._values += [*states, rows]
        return self._with_old(x, self._pick(states))

    def branches(self, x):
        """Products that are concatenated, and read by each other, as in a DenseNet."""
        need(x.rank > 1 and not x.has_empty and x.dtype.kind == "f")
        pieces, joined = [], x
        for _ in range(self._rng.randint(2, 4)):
            source = self._pick([joined, *pieces[-1:], x])
            need(source.fixed(-1) < 200)
            weights = self._weights(x, source.fixed(-1), self._pick([3, 16, 16, 24, 40]))
            pieces.append(self._node("MatMul", source, weights))
            if self._rng.random() < 0.2:
                pieces.append(self._pick([x, pieces[0], self._node("Relu", pieces[-1])]))
            earlier = pieces if joined is x or self._rng.random() < 0.6 else [joined, pieces[-1]]
            joined = self._node("Concat", *earlier, axis=-1)
            self._values += [pieces[-1], joined]
        return self._pick([joined, self.softmax(joined), self.overwrite(joined)])
