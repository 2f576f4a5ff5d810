"""Reverses the order of a kernel's tasks, without moving them to other threads."""

from __future__ import annotations

import dataclasses

from lissom.compiler import sym
from lissom.compiler.loop.stage import THREADS
from lissom.compiler.loop.statements import Let, Parallel, Procedure
from lissom.compiler.sym import Dim


def with_reversed_tasks(procedure: Procedure, when: Dim) -> Procedure:
    """Where `when` holds, each thread runs its share of the last step from the end to the start."""
    if when == 0 or not procedure.steps[-1].symbols:
        return procedure
    *others, last = procedure.steps
    return dataclasses.replace(procedure, steps=(*others, _reversed(last, when)))


def _reversed(step: Parallel, when: Dim) -> Parallel:
    """The thread pool gives each thread a contiguous range, so each such range is mirrored."""
    count = sym.product(step.extents)
    task, chosen = (sym.index_symbol(name, count) for name in ("nth_task", "chosen_task"))
    share = sym.ceildiv(count, THREADS)
    start = sym.floordiv(task, share) * share
    mirrored = start + sym.minimum(start + share, count) - 1 - task
    body = step.body
    for symbol, value in zip(step.symbols, sym.unflatten(chosen, step.extents), strict=True):
        body = (Let(symbol, value, body),)
    body = (Let(chosen, sym.select(when, mirrored, task), body),)
    return dataclasses.replace(step, symbols=(task,), extents=(count,), body=body)
