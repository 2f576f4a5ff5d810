"""The ways in which a random graph grows. Each takes a value, and gives a new one."""

import math

import numpy as np
from onnx import TensorProto, helper

from fuzz.graph import MAX_ELEMENTS, Graph, RejectedError, Value

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]
"""Around the vector widths."""


def need(condition):
    if not condition:
        raise RejectedError


class Steps:
    """Every public method is a step."""

    def __init__(self, graph: Graph, values: list[Value]):
        self._graph, self._values, self._rng = graph, values, graph.rng
        self._node, self._constant, self._pick = graph.node, graph.constant, graph.rng.choice

    def _axis(self, x):
        need(x.rank)
        return self._pick([-1, self._rng.randrange(-x.rank, x.rank)])

    def _axes(self, x):
        return sorted({self._axis(x) % x.rank for _ in range(self._pick([1, 1, 2, 3]))})

    def _weights(self, like, *shape):
        array = self._graph.sample(shape, like.dtype)
        if like.dtype.kind == "f":
            array = array / 2 ** round(math.log(max(math.prod(shape), 1), 16))
        return self._constant(array, like.dtype)

    def _other(self, x):
        """Something that broadcasts with `x`: an earlier value if one turns up, or a constant."""
        others = [y for y in self._values if y.dtype == x.dtype and _broadcast(x, y)]
        if self._rng.random() < 0.7:
            return self._pick(others or [x])
        shape = [self._pick([1, n[0] if len(set(n)) == 1 else 1]) for n in _sizes(x)]
        shape = shape[self._rng.randint(0, x.rank) :]
        return self._constant(self._graph.sample(shape, x.dtype), x.dtype)

    def _with_axes(self, operator, x, axes, since, **attributes):
        if self._graph.opset >= since:
            return self._node(operator, x, self._constant(axes), **attributes)
        return self._node(operator, x, axes=axes, **attributes)

    def _size(self, x, axis):
        return self._node("Gather", self._node("Shape", x), self._constant([axis]))

    def unary(self, x):
        names = "Abs Neg Relu Tanh Sigmoid Erf Exp Sin Softplus Softsign Elu HardSigmoid HardSwish"
        return self._node(self._pick([*names.split(), "Gelu", "Identity", "Not"]), x)

    def positive(self, x):
        base = self._node("Add", self._node("Abs", x), self._constant(1, x.dtype))
        operator = self._pick(["Sqrt", "Log", "Pow", "Div", "Mod"])
        if operator in ("Div", "Mod"):
            need(x.dtype.kind == "f" or all((array > 0).all() for array in base.arrays))
            need(operator == "Div" or x.dtype.kind != "f")
            return self._node(operator, self._other(x), base)
        if operator == "Pow":
            need(x.dtype.kind == "f")
            return self._node("Pow", base, self._constant(self._pick([2, 0.5, -1, 1.5]), x.dtype))
        return self._node(operator, base)

    def binary(self, x):
        logic = x.dtype == np.bool_
        names = ["And", "Or", "Xor"] if logic else ["Add", "Add", "Sub", "Mul", "Min", "Max"]
        return self._node(self._pick(names), *self._rng.sample([x, self._other(x)], 2))

    def clip(self, x):
        low, high = (self._pick([None, self._constant(n, x.dtype)]) for n in (0, 2))
        return self._node("Clip", x, low, high)

    def choose(self, x):
        y = self._other(x)
        need(x.exact and y.exact)
        test = self._node(self._pick(["Less", "Equal", "GreaterOrEqual"]), x, y)
        return self._pick([test, self._node("Where", test, self._other(x), y)])

    def cast(self, x):
        need(x.exact)
        if x.dtype.kind == "f" and self._rng.random() < 0.4:
            return self._node(self._pick(["Floor", "Ceil", "Round", "Sign"]), x)
        kinds = ["FLOAT", "FLOAT", "DOUBLE", "INT32", "INT64", "BOOL"]
        kinds += [] if x.dtype.kind == "f" else ["UINT8", "INT8"]
        return self._node("Cast", x, to=getattr(TensorProto, self._pick(kinds)))

    def round_trip(self, x):
        need(x.exact and x.dtype == np.float32)
        half = self._node("Cast", x, to=self._pick([TensorProto.FLOAT16, TensorProto.DOUBLE]))
        return self._node("Cast", half, to=TensorProto.FLOAT)

    def transpose(self, x):
        need(x.rank > 1)
        return self._node("Transpose", x, perm=self._rng.sample(range(x.rank), x.rank))

    def reshape(self, x):
        need(not x.has_empty)
        at = self._axis(x) % x.rank
        sizes = [self._size(x, axis) for axis in range(x.rank)]
        factor = self._constant([self._pick([1, 2, 3, 4, 8])])
        new = self._pick(
            [[self._constant([-1])], self._rng.sample([factor, self._constant([-1])], 2)]
        )
        pieces = [*sizes[:at], *new, *sizes[at + self._pick([1, 2]) :]]
        return self._node("Reshape", x, self._node("Concat", *pieces, axis=0))

    def flatten(self, x):
        return self._node("Flatten", x, axis=self._rng.randint(0, x.rank))

    def squeeze(self, x):
        ones = [axis for axis, sizes in enumerate(_sizes(x)) if set(sizes) == {1}]
        if ones and self._rng.random() < 0.6:
            return self._with_axes("Squeeze", x, [self._pick(ones)], 13)
        return self._with_axes("Unsqueeze", x, [self._rng.randint(-x.rank - 1, x.rank)], 13)

    def expand(self, x):
        y = self._pick([y for y in self._values if _broadcast(x, y)] or [x])
        shape = self._node("Shape", y)
        if self._rng.random() < 0.3:
            shape = self._node("Concat", self._constant([self._pick([1, 3])]), shape, axis=0)
        return self._node("Expand", x, shape)

    def tile(self, x):
        need(x.rank)
        return self._node("Tile", x, self._constant([self._pick([1, 1, 2, 3]) for _ in _sizes(x)]))

    def slice(self, x):
        axes = self._axes(x)
        ends = [0, 1, 2, -1, -2, 8, -9, 99, -99]
        ranges = [(1, 99, 1), (0, -1, 2), (-1, -99, -1), (0, 9, 1), (1, 2**63 - 1, 3)]
        ranges.append((self._pick(ends), self._pick(ends), self._pick([1, 2, -1, -3])))
        starts, stops, steps = zip(*(self._pick(ranges) for _ in axes), strict=True)
        return self._node("Slice", x, *map(self._constant, (starts, stops, axes, steps)))

    def split(self, x):
        axis = self._axis(x)
        first = self._node("Div", self._size(x, axis), self._constant([self._pick([2, 3])]))
        sizes = self._node("Concat", first, self._node("Sub", self._size(x, axis), first), axis=0)
        parts = self._graph.node_with(2, "Split", x, sizes, axis=axis)
        self._values.append(parts[0])
        return parts[1]

    def concat(self, x):
        axis = self._axis(x) % x.rank

        def rest(y):
            return [sizes for number, sizes in enumerate(_sizes(y)) if number != axis]

        fitting = [
            y for y in self._values if (y.dtype, y.rank, rest(y)) == (x.dtype, x.rank, rest(x))
        ]
        others = self._rng.choices(fitting, k=self._pick([1, 1, 2]))
        return self._node("Concat", *self._rng.sample([x, *others], len(others) + 1), axis=axis)

    def pad(self, x):
        need(x.rank and not x.has_empty)
        mode = self._pick(["constant", "constant", "edge", "reflect"])
        amounts = [self._pick([0, 0, 0, 1, 2, 9]) for _ in range(2 * x.rank)]
        if mode == "reflect":
            amounts = [min(n, min(x.sizes(at % x.rank)) - 1) for at, n in enumerate(amounts)]
        fill = self._pick([None, self._constant(1, x.dtype)])
        return self._node("Pad", x, self._constant(amounts), fill, mode=mode)

    def gather(self, x):
        axis = self._axis(x)
        need(size := min(x.sizes(axis)))
        shape = self._pick([(), (1,), (9,), (2, 3), (17,)])
        indices = self._constant(self._graph.numbers.integers(-size, size, shape))
        return self._node("Gather", x, indices, axis=axis)

    def rank(self, x):
        need(x.exact and not x.has_empty)
        axis = self._axis(x)
        if self._rng.random() < 0.5:
            best = self._node(self._pick(["ArgMax", "ArgMin"]), x, axis=axis)
        else:
            count = self._constant([self._rng.randint(1, min(x.sizes(axis)))])
            best = self._graph.node_with(2, "TopK", x, count, axis=axis)[1]
        updates = self._node("GatherElements", x, best, axis=axis)
        scattered = self._node("ScatterElements", x, best, self._node("Neg", updates), axis=axis)
        return self._pick([best, updates, scattered])

    def select(self, x):
        need(x.exact and x.rank and not x.has_empty)
        positions = self._node("Transpose", self._node("NonZero", x))
        return self._pick([positions, self._node("GatherND", x, positions)])

    def positions(self, x):
        axis = self._axis(x) % x.rank
        size = self._node("Gather", self._node("Shape", x), self._constant(axis))
        counted = self._node("Range", self._constant(0), size, self._constant(1))
        counted = self._node("Cast", counted, to=helper.np_dtype_to_tensor_dtype(x.dtype))
        shape = [-1 if number == axis else 1 for number in range(x.rank)]
        return self._node("Sub", x, self._node("Reshape", counted, self._constant(shape)))

    def triangle(self, x):
        return self._node(
            "Trilu", x, self._constant(self._pick([0, 1, -2])), upper=self._pick([0, 1])
        )

    def reduce(self, x):
        kind = self._pick(
            ["Sum", "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]
        )
        # Of nothing the mean is undefined, and ONNX Runtime does not always drop an empty axis.
        need(not x.has_empty or kind == "Sum")
        need(x.dtype.kind == "f" or kind in ("Sum", "Max", "Min"))
        keeps = 1 if x.has_empty else self._pick([0, 1, 1])
        since = 13 if kind == "Sum" else 18
        result = self._with_axes(f"Reduce{kind}", x, self._axes(x), since, keepdims=keeps)
        return self._node("Sub", x, result) if keeps and self._rng.random() < 0.5 else result

    def accumulate(self, x):
        flags = {name: self._pick([0, 1]) for name in ("exclusive", "reverse")}
        return self._node("CumSum", x, self._constant(self._axis(x)), **flags)

    def softmax(self, x):
        return self._node(self._pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=self._axis(x))

    def normalize(self, x):
        need(x.rank and not x.has_empty)
        if x.rank > 2 and self._rng.random() < 0.5:
            scale, bias = (self._weights(x, x.fixed(1)) for _ in range(2))
            return self._node("InstanceNormalization", x, scale, bias, epsilon=self._epsilon(x))
        scale, bias = (self._weights(x, x.fixed(-1)) for _ in range(2))
        return self._node("LayerNormalization", x, scale, bias, epsilon=self._epsilon(x))

    def center(self, x):
        """A norm as exporters write it out."""
        need(x.dtype.kind == "f" and not x.has_empty)
        axes = [self._axis(x)]
        deviations = self._node("Sub", x, self._with_axes("ReduceMean", x, axes, 18))
        squares = self._node("Pow", deviations, self._constant(2, x.dtype))
        variance = self._with_axes("ReduceMean", squares, axes, 18)
        epsilon = self._constant(self._epsilon(x), x.dtype)
        return self._node(
            "Div", deviations, self._node("Sqrt", self._node("Add", variance, epsilon))
        )

    def _epsilon(self, x):
        """A small one would magnify the rounding of a row that is only nearly flat."""
        return self._pick([0.5, 2.0**-20]) if x.exact else 0.5

    def gram(self, x):
        """A product whose depth is the rows of `x`."""
        need(x.rank > 1 and x.dtype.kind == "f")
        need(all(a.size * a.shape[-1] <= MAX_ELEMENTS * a.shape[-2] for a in x.arrays))
        need(max(x.sizes(-1)) < 100)
        shrunk = self._node("Mul", x, self._constant(1 / 32, x.dtype))
        swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return self._node("MatMul", self._node("Transpose", shrunk, perm=swap), shrunk)

    def dense(self, x):
        need(x.rank)
        depth, columns = x.fixed(-1), self._pick([*WIDTHS, 70])
        need(depth * columns <= MAX_ELEMENTS)
        if x.rank == 2 and self._rng.random() < 0.5:
            weights, bias = self._weights(x, columns, depth), self._weights(x, columns)
            return self._node("Gemm", x, weights, bias, transB=1, alpha=0.5)
        return self._node("MatMul", x, self._weights(x, *self._pick([(depth, columns), (depth,)])))

    def attention(self, x):
        need(x.rank > 1 and max(x.sizes(-2)) < 1000)
        y = self._pick([y for y in self._values if (y.dtype, _sizes(y)) == (x.dtype, _sizes(x))])
        swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        scores = self._node("MatMul", x, self._node("Transpose", y, perm=swap))
        if self._rng.random() < 0.3:
            return scores
        scores = self._node("Mul", scores, self._constant(0.125, x.dtype))
        return self._node("MatMul", self._node(self._pick(["Softmax", "Tanh"]), scores), y)

    def _window(self, x):
        need(x.rank > 2 and not x.has_empty)
        taps, strides, dilations = (
            [self._pick(choices) for _ in range(x.rank - 2)]
            for choices in ([1, 2, 3, 3, 5], [1, 1, 2], [1, 1, 1, 2])
        )
        pads = [self._rng.randrange(count) for count in taps * 2]
        for axis, (count, step) in enumerate(zip(taps, dilations, strict=True)):
            need(min(x.sizes(2 + axis)) + sum(pads[axis :: len(taps)]) > (count - 1) * step)
        return {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}

    def convolve(self, x):
        window, channels = self._window(x), x.fixed(1)
        need(channels < 1000)
        groups = self._pick([1, 1, 1, channels, 2 - channels % 2])
        outputs = 1 if groups == channels > 1 else self._pick([1, 3, 8, 16, 20])
        bias = self._pick([None, self._weights(x, groups * outputs)])
        if self._rng.random() < 0.2:
            weights = self._weights(x, channels, outputs, *window["kernel_shape"])
            return self._node("ConvTranspose", x, weights, bias, group=groups, **window)
        weights = self._weights(x, groups * outputs, channels // groups, *window["kernel_shape"])
        return self._node("Conv", x, weights, bias, group=groups, **window)

    def filter(self, x):
        """A convolution of the kind that Winograd's algorithm serves."""
        need(x.rank in (3, 4) and not x.has_empty and x.fixed(1) < 1000)
        taps = [self._pick([3, 3, 3, 5])] * (x.rank - 2)
        before = [self._pick([n // 2, n // 2, n - 1]) for n in taps]
        pads = [*before, *(n - 1 - first for n, first in zip(taps, before, strict=True))]
        weights = self._weights(x, self._pick([32, 48, 70]), x.fixed(1), *taps)
        return self._node("Conv", x, weights, pads=pads)

    def pixel_shuffle(self, x):
        need(x.rank == 4 and not x.has_empty and x.fixed(1) < 1000)
        factor, mode = self._pick([2, 2, 3]), self._pick(["CRD", "DCR"])
        weights = self._weights(x, self._pick([1, 3, 8, 17]) * factor**2, x.fixed(1), 1, 1)
        wide = self._pick([self.unary, self.binary, lambda y: y])(self._node("Conv", x, weights))
        return self._node("DepthToSpace", wide, blocksize=factor, mode=mode)

    def pyramid(self, x):
        """A pointwise convolution of `x` beside an upsampled copy with more channels."""
        need(x.rank == 4 and x.dtype.kind == "f" and not x.has_empty and x.fixed(1) < 1000)
        wide = self._node("Conv", x, self._weights(x, 40, x.fixed(1), 1, 1))
        if self._rng.random() < 0.5:
            pieces = [self.resize(wide)]
        else:
            peaks = self._node("GlobalMaxPool", wide)
            pieces = [self._node("Expand", peaks, self._node("Shape", wide)), x]
        joined = self._node("Concat", *self._rng.choices(pieces, k=self._pick([1, 2, 3])), axis=1)
        return self._node("Conv", joined, self._weights(x, 5, joined.fixed(1), 1, 1))

    def pool(self, x):
        window = self._window(x)
        del window["dilations"]
        if self._rng.random() < 0.5:
            return self._node("MaxPool", x, **window)
        return self._node("AveragePool", x, count_include_pad=self._pick([0, 1]), **window)

    def resize(self, x):
        need(x.rank == 4 and x.dtype.kind == "f" and min(x.sizes(2) + x.sizes(3)) > 1)
        need(not x.has_empty)
        scales = self._constant([1, 1, self._pick([1, 2, 4]), 2], np.float32)
        return self._node("Resize", x, None, scales, mode=self._pick(["nearest", "linear"]))


def _sizes(x):
    return [x.sizes(axis) for axis in range(x.rank)]


def _broadcast(x, y):
    try:
        shapes = [
            np.broadcast_shapes(p.shape, q.shape) for p, q in zip(x.arrays, y.arrays, strict=True)
        ]
    except ValueError:
        return False
    return max(map(math.prod, shapes)) <= MAX_ELEMENTS
