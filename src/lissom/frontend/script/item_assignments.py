"""Rewrites `x[key] = value` as a kind of `+=` on `x`: it reads the variable, and rebinds it."""

from __future__ import annotations

import ast


class ItemAssign(ast.AugAssign):
    """`target[key] = value` or, if it is `augmented`, `target[key] op= value`."""

    _fields = ("target", "op", "value", "key")
    key: ast.expr
    augmented: bool


class _Rewriter(ast.NodeTransformer):
    def _rewrite(self, node: ast.Assign | ast.AugAssign) -> ast.stmt:
        match node.targets if isinstance(node, ast.Assign) else [node.target]:
            case [ast.Subscript(ast.Name(name) as owner, key)]:
                target = ast.copy_location(ast.Name(name, ast.Store()), owner)
                result = ItemAssign(target, getattr(node, "op", ast.Add()), node.value)
                result.key, result.augmented = key, isinstance(node, ast.AugAssign)
                return ast.copy_location(result, node)
        return node

    visit_Assign = visit_AugAssign = _rewrite  # noqa: N815


def rewrite_item_assignments(function: ast.FunctionDef | ast.Lambda) -> None:
    _Rewriter().visit(function)
