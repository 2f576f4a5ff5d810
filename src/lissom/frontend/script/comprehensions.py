"""Rewrites comprehensions with lambdas, which gives their variables a scope of their own."""

from __future__ import annotations

import ast


class Comprehension(ast.expr):
    """`[element(x) for x in items if keep(x)]`. If it `unpacks`, the lambdas take `*x`."""

    _fields = ("items", "keep", "element")
    items: ast.expr
    keep: ast.Lambda
    element: ast.Lambda
    unpacks: bool
    is_generator: bool


class _Rewriter(ast.NodeTransformer):
    def _rewrite(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        loop, *nested = node.generators
        targets = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if nested or len(names) < len(targets):
            return node
        parameters = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
        result = Comprehension()
        result.items, result.unpacks = loop.iter, isinstance(loop.target, ast.Tuple)
        result.is_generator = isinstance(node, ast.GeneratorExp)
        test = ast.BoolOp(ast.And(), loop.ifs or [ast.Constant(True)])
        result.keep = ast.Lambda(
            parameters, ast.IfExp(test, ast.Constant(True), ast.Constant(False))
        )
        result.element = ast.Lambda(parameters, node.elt)
        return ast.fix_missing_locations(ast.copy_location(result, node))

    visit_ListComp = visit_GeneratorExp = _rewrite  # noqa: N815


def rewrite_comprehensions(function: ast.FunctionDef | ast.Lambda) -> None:
    _Rewriter().visit(function)
