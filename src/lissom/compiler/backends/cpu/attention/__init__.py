"""Attention on a CPU: tiles of queries in vector lanes, or chunks of keys where queries are few."""

from __future__ import annotations

import functools

from lissom.compiler.backends.attention.schedule import divides_keys
from lissom.compiler.backends.attention.softmax import OnlineSoftmax
from lissom.compiler.backends.cpu.attention.split_kv import SplitKv
from lissom.compiler.backends.cpu.attention.vector_tile import VectorTile
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.math.float32 import exp_of_nonpositive
from lissom.compiler.loop.attention import AttentionDefinition
from lissom.compiler.loop.builder import LoopBuilder
from lissom.compiler.loop.scalar import F32, Fn, call


def with_attention_loops(definition: AttentionDefinition, machine: Machine) -> AttentionDefinition:
    builder, problem = LoopBuilder(), definition.problem
    exp = exp_of_nonpositive if problem.dtype == F32 else functools.partial(call, Fn.EXP)
    softmax, splits = OnlineSoftmax(problem, exp), divides_keys(problem)
    if splits != 0:
        SplitKv(builder, softmax, machine, splits).write()
    if splits != 1:
        VectorTile(builder, softmax, machine).write(1 - splits)
    return definition.with_loops_of(builder)
