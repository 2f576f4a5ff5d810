"""Operators that sort or search, or whose results have a size that depends on data."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.narrow import is_float
from lissom.compiler.loop.scalar import F64, I64, Fn
from lissom.compiler.sym import Dim
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, selection
from lissom.frontend.tensors.arithmetic import is_nan, maximum, minimum, where
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.indexing import narrow, pad, take, take_along_axis, unstack
from lissom.frontend.tensors.reductions import reduce, total
from lissom.frontend.tensors.scattering import put
from lissom.frontend.tensors.searching import first_reaching
from lissom.frontend.tensors.shaping import expand, ravel, squeeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements
from lissom.frontend.tensors.sorting import positions_of_first
from lissom.frontend.torch.call import Call, Operand, common_type
from lissom.frontend.torch.operators.indexing import at_least_vector, from_front
from lissom.frontend.torch.registry import converts, converts_directly


@converts("topk")
def _top(
    call: Call, x: Tensor, count: Dim, axis: int, largest: bool, ordered: bool
) -> list[Tensor]:
    rows = at_least_vector(x)
    places = positions_of_first(call.operand(rows, x.dtype), count, axis, descending=largest)
    return [y if x.rank else view(y, ()) for y in (take_along_axis(rows, places, axis), places)]


@converts("sort")
def _sort(call: Call, x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    return _top(call, x, at_least_vector(x).shape[axis], axis, descending, True)


converts("sort.stable")(lambda call, x, stable, *order: _sort(call, x, *order))
converts("argsort")(lambda call, *arguments: _sort(call, *arguments)[1])


@converts("kthvalue")
def _kth(call: Call, x: Tensor, number: Dim, axis: int, keep: bool) -> list[Tensor]:
    found = _top(call, x, number, axis, False, True)
    if x.rank == 0:
        return found
    return [take(y, call.full([1] * keep, number - 1, I64), axis) for y in found]


@converts("median.dim")
def _median(call: Call, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    rows = at_least_vector(x)
    length = rows.shape[axis]
    gaps = total(is_nan(rows).astype(I64), [axis])
    # NaN sorts last, and the first one is the result.
    rank = where(
        gaps > 0, call.tensor(length, I64) - gaps, call.tensor(sym.floordiv(length - 1, 2), I64)
    )
    shape = (rank if keep and x.rank else squeeze(rank, [axis])).shape
    return [view(take_along_axis(y, rank, axis), shape) for y in _sort(call, rows, axis, False)]


converts("median")(lambda call, x: _median(call, ravel(x), 0, False)[0])
converts_directly(
    {
        "nonzero": lambda x: selection.nonzero(x, 1),
        "nonzero_numpy where": lambda x: unstack(
            selection.nonzero(at_least_vector(x)), 0, max(x.rank, 1)
        ),
    }
)


@converts("masked_select")
def _masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = expand(x, mask.shape), expand(mask, x.shape)
    return take(ravel(x), selection.flat_nonzero(mask), 0)


@converts("_unique2")
def _unique(call: Call, x: Tensor, ordered: bool, *wanted: bool) -> list[Tensor | None]:
    values, inverse, counts = _unique_along(call, ravel(x), 0, ordered, *wanted)
    return [values, inverse and view(inverse, x.shape), counts]


@converts("unique_dim")
def _unique_along(
    call: Call, x: Tensor, axis: int, ordered: bool, *wanted: bool
) -> list[Tensor | None]:
    found = selection.unique(call.operand(x), axis, distinct_nans=True)
    extras = zip((found.inverse, found.counts), wanted, strict=True)
    return [found.values, *(extra if is_wanted else None for extra, is_wanted in extras)]


@converts("repeat_interleave.Tensor")
def _repeated_positions(call: Call, counts: Tensor, output_size: Dim | None) -> Tensor:
    tracer, counts = call.tracer, counts.astype(I64)
    [least], [length] = (read_elements(reduce(fn, counts, [0])) for fn in (Fn.MIN, Fn.ADD))
    tracer.require(sym.at_least(least, 0), "an element cannot be repeated {0} times", least)
    length = checked_size(tracer, length)
    if output_size is not None:
        length = tracer.require_equal(output_size, length, "output_size is {0}, but must be {1}")
    # The position rises by one wherever a run ends.
    ones, steps = call.full(counts.shape, 1, I64), call.full([length + 1], 0, I64)
    return running_sum(narrow(put(steps, running_sum(counts, 0), ones, 0, Fn.ADD), 0, 0, length), 0)


@converts("searchsorted.Tensor searchsorted.Scalar")
def _search(
    call: Call,
    sequence: Tensor,
    sought: Operand,
    as_int32: bool,
    right: bool,
    side: str | None = None,
    order: Tensor | None = None,
) -> Tensor:
    dtype, length = common_type(sequence, sought), sequence.shape[-1]
    values, sequence = call.operand(sought, dtype), call.operand(sequence, dtype)
    if order is not None:
        sequence = take_along_axis(sequence, order, -1)
    # What reaches no element gets the last position, which is one more.
    rows = view(sequence, (sym.product(sequence.shape[:-1]), length))
    rows = pad(rows, [0, 0], [0, 1], rows.scalar(0))
    goals = view(values, (rows.shape[0], sym.product(values.shape[sequence.rank - 1 :])))
    found = first_reaching(rows, goals, strictly=right or side == "right")
    return view(where(is_nan(goals), call.tensor(length, I64), found), values.shape)


converts("bucketize.Tensor bucketize.Scalar")(
    lambda call, sought, boundaries, *options: _search(call, boundaries, sought, *options)
)


@converts("bincount")
def _count(call: Call, x: Tensor, weights: Tensor | None, least: Dim) -> Tensor:
    x = x.astype(I64)
    [largest] = read_elements(maximum(reduce(Fn.MAX, x, [0]), -1))
    length = checked_size(call.tracer, sym.maximum(largest + 1, least))
    shares = call.full(x.shape, 1) if weights is None else call.tensor(weights)
    return put(call.full([length], 0), from_front(x, length), shares, 0, Fn.ADD)


@converts("histc")
def _histogram(call: Call, x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        raise UnsupportedError("a range that the data decides is not supported")
    x = call.operand(ravel(x), x.dtype if is_float(x.dtype) else F64)
    # What lies outside goes to one more bin, which is then left out.
    places = minimum(((x - low) * bins / (high - low)).astype(I64), bins - 1)
    places = where((x >= low) & (x <= high), places, bins)
    counts = put(call.full([bins + 1], 0, I64), places, call.full(x.shape, 1, I64), 0, Fn.ADD)
    return narrow(counts, 0, 0, bins)
