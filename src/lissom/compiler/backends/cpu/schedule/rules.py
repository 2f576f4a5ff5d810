"""Picks a kernel's default schedule from the structure of its stages and from the machine."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.along_depth import lies_along_depth, schedule_along_depth
from lissom.compiler.backends.cpu.schedule.contraction import schedule_contraction
from lissom.compiler.backends.cpu.schedule.rows import schedule_rows
from lissom.compiler.backends.cpu.schedule.transformed import schedule_transformed
from lissom.compiler.backends.cpu.schedule.window import schedule_window
from lissom.compiler.backends.patterns import (
    as_contraction,
    direct_reduction,
    schedule_roots,
    transformed_product,
)
from lissom.compiler.loop.schedule import Primitive, Schedule
from lissom.compiler.loop.stage import Definition, Stage


def default_schedule(definition: Definition, machine: Machine) -> Schedule:
    return schedule_roots(definition, lambda stage: root_steps(definition, stage, machine))


def root_steps(definition: Definition, stage: Stage, machine: Machine) -> Iterator[Primitive]:
    """Schedules `stage`, and the producers that are to be computed inside it."""
    if stage.is_phase and lies_along_depth(stage):
        return schedule_along_depth(definition, stage, machine)
    reduction = direct_reduction(definition, stage)
    if reduction is None:
        if product := transformed_product(definition, stage):
            return schedule_transformed(definition, stage, product, machine)
        return schedule_rows(definition, stage, machine)
    if contraction := as_contraction(reduction):
        return schedule_contraction(definition, stage, contraction, machine)
    return schedule_window(stage, reduction, machine)
