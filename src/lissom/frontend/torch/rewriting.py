"""Has PyTorch rewrite what has no converter: writes to tensors, and the rarer operators."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_map_only

from lissom.errors import UnsupportedError
from lissom.frontend.torch import formulas
from lissom.frontend.torch.aliasing import sizes_that_decide_aliasing
from lissom.frontend.torch.graphs import calls, find_converter
from lissom.frontend.torch.registry import COMPLEX_CONVERTERS, CONVERTERS, operator_name
from lissom.frontend.torch.releases import recurrent_layers_as_loops

_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_UNWIDENED = (
    "binary_cross_entropy_with_logits",
    "nll_loss2d_forward",
    "nll_loss_forward",
    "softshrink",
)
"""PyTorch's decompositions of these round to 16 bits after each step, so that sums overflow."""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's decompositions, except of the operators that have a converter."""
    table = torch.export.default_decompositions().decomp_table
    whole = CONVERTERS.keys() | COMPLEX_CONVERTERS.keys()
    rules = {op: rule for op, rule in table.items() if operator_name(op) not in whole}
    corrections = dict.fromkeys(_UNWIDENED, _in_float32) | {"huber_loss": _in_first_dtype}
    for op, rule in rules.items():
        if correction := corrections.get(operator_name(op)):
            rules[op] = functools.partial(correction, rule)
    return rules


def _in_first_dtype(rule: Callable[..., Any], x: torch.Tensor, *others: Any, **options: Any) -> Any:
    """The kernel does not promote its result, as the decomposition would."""
    return rule(x, *others, **options).to(x.dtype)


def _in_float32(rule: Callable[..., Any], x: torch.Tensor, *others: Any, **options: Any) -> Any:
    dtypes = {y.dtype for y in (x, *others) if torch.is_tensor(y) and y.is_floating_point()}
    if dtypes not in ({torch.float16}, {torch.bfloat16}):
        return rule(x, *others, **options)

    def floats_as(dtype: torch.dtype, values: Any) -> Any:
        return tree_map_only(
            torch.Tensor, lambda y: y.to(dtype) if y.is_floating_point() else y, values
        )

    given = floats_as(torch.float32, (x, *others))
    return floats_as(x.dtype, rule(*given, **options))


def convertible(program: ExportedProgram) -> tuple[ExportedProgram, list[str]]:
    """The program to convert, and what was assumed of the sizes on the way to it.

    Rewriting traces the program again, which takes seconds, so it is skipped where possible.
    """
    if not any(map(_needs_rewriting, calls(program.graph_module))):
        return program, []
    environment = getattr(torch._guards.detect_fake_mode(_examples(program)), "shape_env", None)
    if environment is not None:
        _forget_derived_ranges(environment)
    table = torch.export.default_decompositions()
    table.decomp_table = {**decompositions(), **_undeclared_views()}
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            recurrent_layers_as_loops(),
            _inactive_dropouts_as_views(program),
        ):
            rewritten = program.run_decompositions(table)
    except Exception as error:
        names = {
            operator_name(n.target) for n in calls(program.graph_module) if _needs_rewriting(n)
        }
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(
            f"{', '.join(sorted(names))}: not supported here, as PyTorch failed to rewrite the "
            f"program in simpler operators: {type(error).__name__}: {reason}"
        ) from error
    return rewritten, [] if environment is None else [*_guards(environment, program)]


def _guards(environment: Any, program: ExportedProgram) -> Iterator[str]:
    templates = {guard.expr: "{}" for guard in environment.guards}
    templates |= dict.fromkeys(sizes_that_decide_aliasing(program.graph_module), "({}) != 1")
    for expression, template in templates.items():
        expression = environment.replace(expression)
        if expression.free_symbols and not free_unbacked_symbols(expression):
            yield template.format(formulas.as_python(expression))


def _needs_rewriting(node: torch.fx.Node) -> bool:
    if node.target is torch.ops.higher_order.wrap_with_autocast:
        return bool(node.args[2])
    return find_converter(node) is None


def _examples(program: ExportedProgram) -> list[Any]:
    return [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]


@functools.cache
def _undeclared_views() -> dict[Any, Callable[..., Any]]:
    """These may give a view although their schemas deny it, and a write must reach its base."""
    aten, defaults = torch.ops.aten, torch.export.default_decompositions().decomp_table

    def einsum(equation: str, operands: list[Any], **options: Any) -> Any:
        if len(operands) > 1:
            return NotImplemented
        return defaults[aten.einsum.default](equation, operands, **options)

    return {aten.einsum.default: einsum, aten.type_as.default: defaults[aten.type_as.default]}


@contextlib.contextmanager
def _inactive_dropouts_as_views(program: ExportedProgram) -> Iterator[None]:
    """In eager mode they give their input, but PyTorch's rewriting would make them copy it."""
    inactive = [
        (node, node.target, node.args)
        for node in calls(program.graph_module)
        if operator_name(node.target) in _DROPOUTS and not all(node.args[1:])
    ]
    for node, _, arguments in inactive:
        node.target, node.args = torch.ops.aten.alias.default, arguments[:1]
    try:
        yield
    finally:
        for node, target, arguments in inactive:
            node.target, node.args = target, arguments


def _forget_derived_ranges(environment: Any) -> None:
    """A loaded file lists formulas among its symbols, which makes PyTorch's rewriting fail."""
    for key in [key for key in environment.var_to_range if not key.is_Symbol]:
        del environment.var_to_range[key]
