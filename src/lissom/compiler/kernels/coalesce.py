"""Splits and merges a stage's axes to fit its accesses, for long vectors and no divisions.

An axis is split if an index divides it. Adjacent axes merge if every access treats them as one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.scalar import Buffer
from lissom.compiler.loop.stage import Axis, Stage
from lissom.compiler.sym import Apply, Dim, Operator, Symbol

_MAX_AXES = 8


def coalesce(stage: Stage, output: Buffer, inputs: Collection[Buffer]) -> Stage:
    """Only accesses to flat buffers allow this, so a temporary's axes stay as they are."""
    if not stage.sources.issubset(inputs):
        return stage
    if stage.buffer is output:
        stage = _split_all(stage)
        stage, axes = _merge_all(stage, stage.axes)
        return dataclasses.replace(stage, axes=axes)
    stage, reduced = _merge_all(stage, stage.reduced)
    return dataclasses.replace(stage, reduced=reduced)


def _split_all(stage: Stage) -> Stage:
    for node in scalar.walk(stage.value):
        for atom in (atom for dim in scalar.dims(node) for atom in sym.atoms(dim)):
            if isinstance(atom, Apply) and atom.operator is Operator.FLOORDIV:
                dividend, size = atom.args
                axis = next((axis for axis in stage.axes if axis.symbol == dividend), None)
                if axis and len(stage.axes) < _MAX_AXES and _is_factor(size, axis.extent):
                    return _split_all(_split(stage, axis, size))
    return stage


def _is_factor(size: Dim, extent: Dim) -> bool:
    is_size = sym.symbols(size) <= sym.symbols(extent) and sym.proves_nonnegative(size)
    return is_size and size not in (0, extent) and sym.mod(extent, size) == 0


def _split(stage: Stage, axis: Axis, size: Dim) -> Stage:
    outer = Axis(f"{axis.name}a", sym.floordiv(axis.extent, size))
    inner = Axis(f"{axis.name}b", size)
    at = stage.axes.index(axis)
    moved = _at(stage, {axis.symbol: outer.symbol * size + inner.symbol})
    return dataclasses.replace(moved, axes=(*stage.axes[:at], outer, inner, *stage.axes[at + 1 :]))


def _merge_all(stage: Stage, axes: tuple[Axis, ...]) -> tuple[Stage, tuple[Axis, ...]]:
    merged: list[Axis] = []
    stage = _at(stage, {axis.symbol: 0 for axis in axes if axis.extent == 1})
    for axis in [axis for axis in axes if axis.extent != 1] or axes[:1]:
        both = Axis(axis.name, merged[-1].extent * axis.extent) if merged else None
        if both is not None and (joined := _merge(stage, merged[-1], axis, both)) is not None:
            stage, merged[-1] = joined, both
        else:
            merged.append(axis)
    return stage, tuple(merged)


def _merge(stage: Stage, outer: Axis, inner: Axis, both: Axis) -> Stage | None:
    def follows_both(dim: Dim) -> bool:
        along = sym.linear(dim, inner.symbol)
        across = along and sym.linear(along[1], outer.symbol)
        return (
            along is not None
            and across is not None
            and outer.symbol not in sym.symbols(along[0])
            and across[0] == along[0] * inner.extent
        )

    held = [dim for node in scalar.walk(stage.value) for dim in scalar.dims(node)]
    if not all(map(follows_both, (*held, *stage.position, stage.condition))):
        return None
    return _at(stage, {outer.symbol: 0, inner.symbol: both.symbol})


def _at(stage: Stage, point: dict[Symbol, Dim]) -> Stage:
    return dataclasses.replace(
        stage,
        position=tuple(sym.substitute(dim, point) for dim in stage.position),
        value=scalar.substitute(stage.value, point),
        condition=sym.substitute(stage.condition, point),
    )
