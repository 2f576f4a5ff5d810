"""Operators with subgraphs."""

from __future__ import annotations

from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.control import cond


@converts("If")
def _if(node: Node) -> list[Tensor]:
    return cond(
        node.scalar(0),
        lambda: node.run_subgraph("then_branch"),
        lambda: node.run_subgraph("else_branch"),
    )
