"""Operators that put elements at positions that data decides."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, STRING, Fn
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.onnx.widening import as_stored
from lissom.frontend.tensors import ShapeError, Tensor, scattering
from lissom.frontend.tensors.arithmetic import remainder, where
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.shaping import broadcast_to, conform, view
from lissom.frontend.tensors.sizes import size_scalar

_REDUCERS = {"none": None, "add": Fn.ADD, "mul": Fn.MUL, "max": Fn.MAX, "min": Fn.MIN}


@converts("Scatter")
@converts("ScatterElements")
def _scatter_elements(node: Node) -> Tensor:
    indices, axis = node.input(1), node.integer("axis")
    return _reduced(node, lambda x, new, fn: scattering.put_along_axis(x, indices, new, axis, fn))


@converts("ScatterND")
def _scatter_nd(node: Node) -> Tensor:
    indices = node.input(1)
    return _reduced(node, lambda x, new, fn: scattering.put_at_coordinates(x, indices, new, fn))


def _reduced(node: Node, scatter: scattering.Put) -> Tensor:
    x, updates = node.input(0), node.input(2)
    name = node.choice("reduction", {name: name for name in (*_REDUCERS, "mean")})
    if x.dtype == STRING and name != "none":
        raise UnsupportedError(f"reduction='{name}' is not supported for strings")
    if name == "none":
        return scatter(*_in_stored_dtype(x, updates), None)
    if name != "mean":
        return scatter(x, updates, _REDUCERS[name])
    if x.dtype == BOOL:
        raise CompileError("bools have no mean")
    return scattering.put_means(scatter, x, updates)


def _in_stored_dtype(x: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    return as_stored(x), as_stored(updates).astype(as_stored(x).dtype)


@converts("TensorScatter")
def _tensor_scatter(node: Node) -> Tensor:
    tracer, (cache, update) = node.tracer, _in_stored_dtype(node.input(0), node.input(1))
    axis = cache.axis(node.integer("axis"))
    if axis == 0 or update.rank != cache.rank:
        raise ShapeError(f"{update.type} cannot be written along axis {axis} of {cache.type}")
    room, length = cache.shape[axis], update.shape[axis]
    tracer.require(sym.at_least(room, length), "{0} entries do not fit in {1}", length, room)
    update = conform(update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]), "'update'")
    places = positions(update, axis)
    if (starts := node.optional(2)) is not None:
        starts = conform(starts, cache.shape[:1], "'write_indices'")
        places = places + view(starts, (cache.shape[0], *[1] * (cache.rank - 1)))
    size = size_scalar(tracer, sym.maximum(room, 1))
    if node.choice("mode", {"linear": False, "circular": True}):
        places = remainder(places, size)
    else:
        # Here a negative index is a mistake, so it is moved out of range.
        places = where(places < 0, places - size, places)
    return scattering.put_along_axis(cache, broadcast_to(places, update.shape), update, axis)
