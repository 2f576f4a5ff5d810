"""Gives a Fourier transform the lanes of one vector, so that a butterfly stays in registers."""

from __future__ import annotations

import dataclasses
import functools

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.ops import Fourier


def fourier_rules(machine: Machine) -> tuple[Rule, ...]:
    return ((Fourier, functools.partial(_with_lanes, machine)),)


def _with_lanes(
    machine: Machine, builder: Builder, op: Fourier, x: Value, roots: Value
) -> Value | None:
    fitted = dataclasses.replace(op, lanes=machine.lanes(x.dtype))
    return None if fitted == op else builder.emit(fitted, x, roots)
