"""Swaps a product with constant weights and the data movement beside it, where that saves work."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.graph.builder import Rule
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.rewrite import rewrite
from lissom.compiler.passes.commute.columns import COLUMN_ORDER, column_shuffles
from lissom.compiler.passes.commute.upsampling import UPSAMPLING, follows_upsampling


def commute_products(module: Module, clean_up: Sequence[Rule]) -> Module:
    blocks = [block for function in module.functions for block in function.body.walk_blocks()]
    rules = {x: UPSAMPLING for block in blocks for x in block.nodes if follows_upsampling(x)}
    rules |= {x: COLUMN_ORDER for block in blocks for x in column_shuffles(block)}
    return rewrite(module, lambda x: (*clean_up, *rules.get(x, ()))) if rules else module
