"""Any schedule that the primitives accept computes the same thing."""

import os
import random
from collections import Counter

import pytest

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.rules import default_schedule
from lissom.compiler.graph.control import Fused
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.schedule import (
    Align,
    ComputeAt,
    Parallelize,
    Reorder,
    Schedule,
    ScheduleError,
    Specialize,
    Split,
    Unroll,
    Vectorize,
)
from lissom.compiler.loop.summation import has_bounded_rounding
from lissom.compiler.loop.text import procedure_text
from lissom.compiler.ops import Conv, Window
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.norms import softmax
from support.graphs import assert_matches_interpreter, compiled, tensor_type, trace
from support.onnx_models import compilation

SEEDS = range(int(os.environ.get("LISSOM_TEST_GRAPHS", "12")))
WINDOW = Window((3, 2), (1, 2), (1, 1), (1, 0), (1, 1))
WORKLOADS = {
    "matmul": (lambda a, b: matmul(a, b) + 1, tensor_type("m", "k"), tensor_type("k", 21)),
    "softmax": (lambda x: softmax(x, 1), tensor_type("m", "k")),
    "conv": (
        lambda x, w: x.apply(Conv(WINDOW), w),
        tensor_type(2, "m", 5, 3),
        tensor_type(3, 2, 3, 5),
    ),
    "depthwise": (
        lambda x, w: (x * 2).apply(Conv(WINDOW, 11), w),
        tensor_type(1, "m", "k", 11),
        tensor_type(3, 2, 1, 11),
    ),
}


def random_steps(rng, schedule, name):
    """Proposes primitives for one stage, each for the loops as they then stand."""

    def loops():
        return schedule().nests[name].loops

    for number in range(rng.randrange(4)):
        factor, even = rng.choice([2, 3, 4, 8]), rng.random() < 0.2
        yield Split(name, rng.choice(loops()), f"o{number}", f"n{number}", factor, even)
    for _ in range(3):
        yield Reorder(name, tuple(rng.sample(loops(), min(2, len(loops())))))
    yield Vectorize(name, loops()[-1])
    yield Unroll(name, rng.choice(loops()), interleaved=rng.random() < 0.3)
    yield Specialize(name, rng.choice(loops()), every=rng.random() < 0.3)
    yield Align(name, schedule().nests[name].stage.axes[-1].name, 4)
    for _ in range(3):
        host = rng.choice(list(schedule().nests.values()))
        yield ComputeAt(name, host.stage.name, rng.choice(host.loops))
    yield Parallelize(name, loops()[: rng.randrange(3)])


def random_schedule(rng, definition, refused=None):
    """`refused` gains the steps that did not apply."""
    current = Schedule.plain(definition)
    for stage in reversed(definition.stages):
        for step in random_steps(rng, lambda: current, stage.name):  # noqa: B023
            try:
                current = current.apply([step])
            except ScheduleError:
                if refused is not None:
                    refused.append(step)
    return current


def definitions_of(workload):
    nodes = compilation(trace(*WORKLOADS[workload])).graph()["main"].body.nodes
    return [KernelSource.of(node)[0].define() for node in nodes if isinstance(node.op, Fused)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_random_schedules(workload, seed):
    module, rng = trace(*WORKLOADS[workload]), random.Random(seed)
    run = compiled(module, scheduler=lambda _, definition, __: random_schedule(rng, definition))
    for m, k in ((1, 1), (7, 19), (16, 8), (2, 2100)):
        assert_matches_interpreter(module, run, m=m, k=k)


@pytest.mark.parametrize("every", [False, True])
def test_a_specialised_reduction_may_be_empty(every):
    def specialized(_backend, definition, _target):
        return Schedule.plain(definition).apply([Specialize("product", "r0", every)])

    depth = sym.Symbol("k", 0, 2)
    module = trace(lambda a, b: matmul(a, b) + 1, tensor_type(3, depth), tensor_type(depth, 21))
    run = compiled(module, scheduler=specialized)
    for k in (2, 1, 0):
        assert_matches_interpreter(module, run, k=k)


def test_enough_random_steps_apply():
    """Otherwise the test above would pass on plain loops. It draws these same schedules."""
    applied, refused = [], []
    for workload in WORKLOADS:
        definitions = definitions_of(workload)
        for rng in map(random.Random, SEEDS):
            for definition in definitions:
                applied += random_schedule(rng, definition, refused).trace
    counts, refusals = Counter(map(type, applied)), Counter(map(type, refused))
    for kind in (Align, ComputeAt, Parallelize, Reorder, Specialize, Split, Unroll, Vectorize):
        assert counts[kind] >= 2 * len(SEEDS), f"{kind.__name__}: {refusals[kind]} were refused"
    assert len(applied) > 0.4 * (len(applied) + len(refused))


@pytest.fixture(scope="module")
def definition():
    [only] = definitions_of("matmul")
    return only


def test_a_trace_replays(definition):
    schedule = default_schedule(definition, Machine(32, 16, 512 << 10))
    replayed = Schedule.plain(definition).apply(schedule.trace)
    assert procedure_text("k", lower(replayed)) == procedure_text("k", lower(schedule))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_default_schedules_bound_the_rounding_of_sums(workload):
    for definition in definitions_of(workload):
        assert has_bounded_rounding(default_schedule(definition, Machine(32, 16, 512 << 10)))


def test_many_blocks_around_a_tile_do_not_bound_it(definition):
    steps = [Split("product", "r0", "block", "term", 8), Reorder("product", ("i0", "i1", "term"))]
    assert not has_bounded_rounding(Schedule.plain(definition).apply(steps))


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([Split("out", "i9", "a", "b", 2)], "no such loop"),
        ([Split("out", "i0", "i1", "b", 2)], "new names"),
        ([Split("out", "i0", "a", "b", 0)], "positive"),
        ([Split("out", "i0", "a", "b", 2), Reorder("out", ("b", "a"))], "must stay inside"),
        ([Reorder("product", ("i0", "i1")), Parallelize("product", ("r0",))], "share a reduction"),
        ([Parallelize("out", ("i1",))], "outermost"),
        ([Unroll("out", "i0")], "too long"),
        ([Vectorize("out", "i1")], "power of two"),
        ([ComputeAt("panels", "out", "i0")], "consumer runs outside"),
        ([ComputeAt("out", "product", "i0")], "output"),
        ([Align("out", "i1", 8)], "not defined that far"),
    ],
)
def test_illegal_steps_are_refused(definition, steps, problem):
    with pytest.raises(ScheduleError, match=problem):
        Schedule.plain(definition).apply(steps)
