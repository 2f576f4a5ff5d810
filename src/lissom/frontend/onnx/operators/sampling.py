"""Operators that read images at positions which are data."""

from __future__ import annotations

from lissom.compiler.loop.scalar import I64, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, regions, sampling
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.resampling import LINEAR, cubic
from lissom.frontend.tensors.shaping import conform, view

_CUBIC = cubic(-0.75)
_KERNELS = {"nearest": None, "linear": LINEAR, "cubic": _CUBIC}
_KERNELS_BEFORE_20 = {"nearest": None, "bilinear": LINEAR, "bicubic": _CUBIC}


@converts("GridSample")
def _grid_sample(node: Node) -> Tensor:
    aligned = node.flag("align_corners")
    kernel = node.choice("mode", _KERNELS if node.version >= 20 else _KERNELS_BEFORE_20)
    paddings = {
        "zeros": sampling.zeros,
        "border": sampling.border,
        "reflection": sampling.reflection(aligned),
    }
    padding = node.choice("padding_mode", paddings)
    return sampling.grid_sample(node.input(), node.input(1), kernel, padding, align_corners=aligned)


@converts("AffineGrid")
def _affine_grid(node: Node) -> Tensor:
    aligned = node.flag("align_corners")
    return sampling.affine_grid(node.input(), node.sizes(1), align_corners=aligned)


@converts("RoiAlign")
def _roi_align(node: Node) -> Tensor:
    if (samples := node.integer("sampling_ratio")) < 0:
        raise CompileError(f"the attribute 'sampling_ratio' cannot be {samples}")
    modes = {"output_half_pixel": False, "half_pixel": True}
    return regions.roi_align(
        node.input(0),
        node.input(1) * node.number("spatial_scale"),
        node.input(2),
        (node.integer("output_height"), node.integer("output_width")),
        node.choice("mode", {"avg": Fn.ADD, "max": Fn.MAX}),
        samples=samples,
        aligned=node.choice("coordinate_transformation_mode", modes),
    )


@converts("MaxRoiPool")
def _max_roi_pool(node: Node) -> Tensor:
    rois, bins = node.input(1), node.integers("pooled_shape")
    if len(bins) != 2:
        raise ShapeError(f"'pooled_shape' needs 2 elements, not {bins}")
    rois = conform(rois, (rois.shape[rois.axis(0)], 5), "'rois'")
    images = view(narrow(rois, 1, 0, 1), rois.shape[:1]).astype(I64)
    boxes = narrow(rois, 1, 1, 4) * node.number("spatial_scale")
    return regions.roi_pool(node.input(), boxes, images, (bins[0], bins[1]))
