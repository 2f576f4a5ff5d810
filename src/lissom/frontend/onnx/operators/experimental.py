"""Experimental operators that were removed from ONNX, and that ONNX Runtime still runs."""

from __future__ import annotations

from collections.abc import Callable

from lissom.compiler import sym
from lissom.errors import CompileError
from lissom.frontend.onnx.microsoft import Kind, converts_microsoft
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.indexing import sliced
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.activations import scaled_softplus, scaled_tanh
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.shaping import aligned, view
from lissom.frontend.tensors.tensor import constant


def _elementwise(
    op_type: str, operand: str, function: Callable[..., Tensor], **defaults: float
) -> None:
    """Defines an operator that is a `function` of its input and its float attributes."""
    register = converts_microsoft(op_type, operand, attributes=defaults, domain="")
    register(lambda node: function(node.input(), *map(node.number, defaults)))


_elementwise("Affine", "X", lambda x, alpha, beta: x * alpha + beta, alpha=1.0, beta=0.0)
_elementwise("Scale", "input", lambda x, scale: x * scale, scale=1.0)
_elementwise("ScaledTanh", "input", scaled_tanh, alpha=1.0, beta=1.0)
_elementwise("ParametricSoftplus", "X", scaled_softplus, alpha=1.0, beta=1.0)


@converts_microsoft(
    "ImageScaler", "input", attributes={"scale": 1.0, "bias": Kind.FLOATS}, domain=""
)
def _image_scaler(node: Node) -> Tensor:
    x = _images(node)
    bias = constant(node.tracer, node.numbers("bias") or [0], x.dtype)
    return x * node.number("scale") + aligned(view(bias, (*bias.shape, 1, 1)), x.shape)


@converts_microsoft(
    "Crop", "input", attributes={"border": Kind.INTS, "scale": Kind.INTS}, domain=""
)
def _crop(node: Node) -> Tensor:
    """`border` is left, top, right, bottom. `scale` is the result's height and width."""
    x, border, sizes = _images(node), node.integers("border"), node.integers("scale")
    if len(border) != 4 or len(sizes) not in (0, 2) or min(border + sizes) < 0:
        raise CompileError("'border' needs 4 sizes, and 'scale' 2 or none")
    for axis, before, after in ((2, border[1], border[3]), (3, border[0], border[2])):
        length = x.shape[axis]
        size = sizes[axis - 2] if sizes else length - before - after
        needed = before + max(after, sizes[axis - 2] if sizes else 0)
        message = f"axis {axis} has size {{0}}, but the crop needs {{1}}"
        node.tracer.require(sym.at_least(length, needed), message, length, needed)
        x = narrow(x, axis, before, size)
    return x


@converts_microsoft(
    "DynamicSlice", "data:any starts:index ends:index axes:index?", "Y:any", domain="", narrow=True
)
def _dynamic_slice(node: Node) -> Tensor:
    return sliced(node, node.sizes(1), node.sizes(2))


def _images(node: Node) -> Tensor:
    if (x := node.input()).rank != 4:
        raise ShapeError(f"the input needs a batch, channels, rows and columns, but is {x.type}")
    return x
