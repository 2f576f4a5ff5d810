"""Picks a kernel's default schedule from the structure of its stages and from the machine."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.contraction import schedule_contraction
from lissom.compiler.backends.cpu.schedule.paired import schedule_paired
from lissom.compiler.backends.cpu.schedule.rowwise import schedule_rowwise
from lissom.compiler.backends.cpu.schedule.window import schedule_window
from lissom.compiler.backends.cpu.schedule.winograd import schedule_winograd
from lissom.compiler.backends.patterns import (
    as_contraction,
    paired_product,
    schedule_roots,
    vectorizable_reduction,
    winograd_product,
)
from lissom.compiler.loop.schedule import Primitive, Schedule
from lissom.compiler.loop.stage import Definition, Stage


def default_schedule(definition: Definition, machine: Machine) -> Schedule:
    return schedule_roots(definition, lambda stage: root_steps(definition, stage, machine))


def root_steps(definition: Definition, stage: Stage, machine: Machine) -> Iterator[Primitive]:
    """Schedules `stage`, and the producers that are to be computed inside it."""
    if paired := paired_product(definition, stage):
        return schedule_paired(definition, stage, paired, machine)
    reduction = vectorizable_reduction(definition, stage)
    if reduction is None:
        if product := winograd_product(definition, stage):
            return schedule_winograd(definition, stage, product, machine)
        return schedule_rowwise(definition, stage, machine)
    if contraction := as_contraction(reduction):
        return schedule_contraction(definition, stage, contraction, machine)
    return schedule_window(definition, stage, reduction, machine)
