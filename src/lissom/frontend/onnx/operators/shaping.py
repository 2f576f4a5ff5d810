"""Operators that rearrange or repeat elements."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, shaping
from lissom.frontend.tensors.items import Item
from lissom.frontend.tensors.sizes import is_from_data


@converts("Identity")
def _identity(node: Node) -> Item:
    return node.items[0]


@converts("Reshape")
def _reshape(node: Node) -> Tensor:
    x, shape = node.input(), list(node.sizes(1))
    if not node.flag("allowzero"):
        shape = [_with_zero_copied(x, axis, size) for axis, size in enumerate(shape)]
    return shaping.reshape(x, shape)


def _with_zero_copied(x: Tensor, axis: int, size: Dim) -> Dim:
    """A size of 0 stands for the input's size on the same axis."""
    is_zero = sym.equal(size, 0)
    if axis >= x.rank:
        if isinstance(size, int) or is_from_data(size):
            x.tracer.require(1 - is_zero, f"the input has no axis {axis} for a size of 0 to copy")
        return size
    if isinstance(size, int) or is_from_data(size):
        return size + is_zero * x.shape[axis]
    # A size computed from shapes is never meant as a copy. Allowing for that would make every
    # later shape conditional, so the rare run in which it makes a difference is refused.
    if size != x.shape[axis]:
        message = f"a new size is 0, which without allowzero would copy the {{0}} of axis {axis}"
        harmless = sym.either(sym.at_least(size, 1), sym.equal(x.shape[axis], 0))
        x.tracer.require(harmless, message, x.shape[axis])
    return size


@converts("Flatten")
def _flatten(node: Node) -> Tensor:
    x, axis = node.input(), node.integer("axis")
    axis = axis if axis == x.rank else x.axis(axis)
    return shaping.view(x, (sym.product(x.shape[:axis]), sym.product(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(node: Node) -> Tensor:
    x, axes = node.input(), node.axes(1)
    if axes:
        return shaping.squeeze(x, axes)
    for axis, size in enumerate(x.shape):
        if size != 1:
            message = (
                f"axis {axis} has size 1, which changes the result's rank: "
                "compile with that size fixed by shapes="
            )
            node.tracer.require(1 - sym.equal(size, 1), message)
    return shaping.view(x, [size for size in x.shape if size != 1])


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Tensor:
    return shaping.unsqueeze(node.input(), node.axes(1) or [])


@converts("Transpose")
def _transpose(node: Node) -> Tensor:
    x = node.input()
    return shaping.transpose(x, node.integers("perm", range(x.rank)[::-1]))


@converts("Expand")
def _expand(node: Node) -> Tensor:
    return shaping.expand(node.input(), node.sizes(1))


@converts("Tile")
def _tile(node: Node) -> Tensor:
    return shaping.tile(node.input(), node.sizes(1))


@converts("Concat")
def _concat(node: Node) -> Tensor:
    return shaping.concat(node.inputs, node.integer("axis"))


@converts("DepthToSpace")
def _depth_to_space(node: Node) -> Tensor:
    x, block, blocks_first = _blocked_image(node)
    batch, channels, height, width = x.shape
    depth = _exact_quotient(x, channels, block * block)
    parts = (block, block, depth) if blocks_first else (depth, block, block)
    split = shaping.view(x, (batch, *parts, height, width))
    moved = shaping.transpose(split, (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3))
    return shaping.view(moved, (batch, depth, height * block, width * block))


@converts("SpaceToDepth")
def _space_to_depth(node: Node) -> Tensor:
    x, block, blocks_first = _blocked_image(node)
    batch, channels = x.shape[:2]
    height, width = (_exact_quotient(x, size, block) for size in x.shape[2:])
    split = shaping.view(x, (batch, channels, height, block, width, block))
    moved = shaping.transpose(split, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return shaping.view(moved, (batch, channels * block * block, height, width))


def _blocked_image(node: Node) -> tuple[Tensor, int, bool]:
    """The input, the block size, and whether a place in a block is the channel's major part."""
    x, block = node.input(), node.integer("blocksize")
    if block < 1:
        raise CompileError(f"the attribute 'blocksize' must be positive, not {block}")
    if x.rank != 4:
        raise ShapeError(f"the input must have 4 axes, not be {x.type}")
    return x, block, node.choice("mode", {"DCR": True, "CRD": False})


def _exact_quotient(x: Tensor, size: Dim, divisor: int) -> Dim:
    message = f"the size {{0}} is not a multiple of {divisor}"
    x.tracer.require(sym.equal(sym.mod(size, divisor), 0), message, size)
    return sym.floordiv(size, divisor)
