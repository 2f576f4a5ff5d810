"""Makes one kernel of those that differ only in offsets, scalars, sizes' formulas or trip counts.

The kernel takes what differs as integer arguments, after the manner of its sizes. A kernel that is
like no other keeps all its constants.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from lissom.compiler import sym
from lissom.compiler.graph.op import map_dims, symbols_in
from lissom.compiler.graph.types import concrete
from lissom.compiler.kernels.products import EXTENTS, on_matrices, product_template
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.kernels.templates import Template, has_long_sums, template_of
from lissom.compiler.ops import Concat
from lissom.compiler.sym import Dim, Shape, Symbol

T = TypeVar("T")
Instance: TypeAlias = tuple[KernelSource, Shape]
"""A shared kernel, and the arguments that make it do another's work, in that one's sizes."""
Strategy: TypeAlias = Callable[[KernelSource], Hashable]
"""The choices in a kernel's schedule that its speed depends on."""

_WIDEST_RANGE = 2**40
"""Numbers further apart, such as the bits of two float64s, are passed as they are."""


def share_kernels(
    sources: Iterable[KernelSource], *, names_sizes: bool
) -> dict[KernelSource, Instance]:
    """The instance that replaces each of `sources`, for those that have one.

    `names_sizes` suits a device whose schedules do not depend on the formula of a size.
    """
    instances: dict[KernelSource, Instance] = {}
    for alike in _groups(dict.fromkeys(sources), _outline):
        if len(alike) > 1 or has_long_sums(alike[0]):
            templates = {x: template_of(x, names_sizes=names_sizes) for x in alike}
            for family in _groups(templates.items(), lambda pair: pair[1].source):
                if len(family) > 1 or has_long_sums(family[0][0]):
                    instances.update(_instances(dict(family)))
    return instances


def share_products(
    sources: Iterable[KernelSource], strategy: Strategy
) -> dict[KernelSource, Instance]:
    """Likewise for matrix products, which may also differ in extents if `strategy` does not."""
    forms = {x: form for x in dict.fromkeys(sources) if (form := on_matrices(x))}
    templates = {x: product_template(form) for x, form in forms.items()}
    instances: dict[KernelSource, Instance] = {}
    for alike in _groups(templates, lambda x: templates[x].source):
        by_extents = list(_groups(alike, lambda x: _extents(templates[x])))
        families = [{x: templates[x] for x in equal} for equal in by_extents]
        if len(families) == 1:
            instances.update(_merge_extents(families, None, strategy))
            continue
        families.sort(key=lambda family: _extents(next(iter(family.values())))[::-1])
        chosen = [(strategy(forms[next(iter(family))]), family) for family in families]
        for same in _groups(chosen, lambda pair: pair[0]):
            instances.update(_merge_extents([x for _, x in same], same[0][0], strategy))
    return instances


def _extents(template: Template) -> tuple[int, ...]:
    return concrete(tuple(template.slots.get(slot, 0) for slot in EXTENTS))


def _merge_extents(
    families: Sequence[dict[KernelSource, Template]], wanted: Hashable, strategy: Strategy
) -> dict[KernelSource, Instance]:
    """One kernel for all the families, or for each half if its ranges lose the strategy."""
    merged = {source: template for family in families for source, template in family.items()}
    instances = dict(_instances(merged)) if len(merged) > 1 else {}
    if len(families) == 1 or strategy(next(iter(instances.values()))[0]) == wanted:
        return instances
    half = len(families) // 2
    first, second = (
        _merge_extents(x, wanted, strategy) for x in (families[:half], families[half:])
    )
    return first | second


def _groups(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _outline(source: KernelSource) -> Hashable:
    """Quick to find, and equal for kernels that could share a template."""
    known = [[x if isinstance(x, int) else None for x in param.shape] for param in source.params]
    extents = None if isinstance(source.steps[-1].op, Concat) else str(known)
    return extents, tuple((step.op.name, step.inputs) for step in source.steps)


def _instances(family: dict[KernelSource, Template]) -> Iterator[tuple[KernelSource, Instance]]:
    templates = list(family.values())
    columns: dict[Symbol, Shape] = {}
    filled = {
        slot: _fill(slot, tuple(x.slots[slot] for x in templates), columns)
        for slot in templates[0].slots
    }
    general = map_dims(templates[0].source, lambda dim: sym.substitute(dim, filled))
    used = symbols_in(general)
    calls = [[columns[x][n] if x in columns else x for x in used] for n in range(len(family))]
    for source, arguments in zip(family, calls, strict=True):
        arguments += _sizes_for_profilers(source, arguments)
    count = max(map(len, calls))
    unused = (Symbol(f"unused{n}", None, None) for n in range(count - len(used)))
    shared = dataclasses.replace(general, sizes=(*used, *unused)).numbered()
    for source, arguments in zip(family, calls, strict=True):
        yield source, (shared, (*arguments, *[0] * (count - len(arguments))))


def _fill(slot: Symbol, values: Shape, columns: dict[Symbol, Shape]) -> Dim:
    """What stands for a slot with these values. Adds any new argument's values to `columns`.

    Numbers become `least + step * argument`, which keeps their range and their alignment. Slots
    that move together, as in `x[k] + x[k + 1]` or `x[:k]` and `x[k:]`, get the same argument.
    """
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) < len(values) or max(numbers) - min(numbers) > _WIDEST_RANGE:
        columns[slot] = values
        return slot
    least = min(numbers)
    if (step := math.gcd(*(number - least for number in numbers))) == 0:
        return least
    counts = tuple((number - least) // step for number in numbers)
    greatest = max(numbers)
    mirrored = tuple((greatest - number) // step for number in numbers)
    for argument, known in columns.items():
        if known == counts:
            return argument * step + least
        if known == mirrored:
            return greatest - argument * step
    columns[argument := Symbol(slot.name, 0, max(counts))] = counts
    return argument * step + least


def _sizes_for_profilers(source: KernelSource, arguments: Sequence[Dim]) -> list[Dim]:
    """A profiler finds the shapes of a call from its arguments, so those must determine them."""
    given = set(arguments)
    tensors = (*source.params, *(x.tensor for x in source.block().results))
    dims = [dim for tensor in tensors for dim in tensor.shape if dim not in given]
    needed = (x for dim in dims for x in ([dim] if sym.is_unwieldy(dim) else symbols_in(dim)))
    return [x for x in dict.fromkeys(needed) if x not in given]
