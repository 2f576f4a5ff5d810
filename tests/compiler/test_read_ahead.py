"""Which streams are fetched ahead, and that the hints leave no gaps in them."""

import dataclasses
import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

from lissom.compiler import sym
from lissom.compiler.backends.cpu import target as targets
from lissom.compiler.backends.cpu.search.mutations import mutated
from lissom.compiler.graph.control import Fused
from lissom.compiler.loop.scalar import Index
from lissom.compiler.loop.schedule import ReadAhead
from lissom.compiler.loop.stage import THREADS
from lissom.compiler.loop.statements import (
    LINE_BYTES,
    Allocate,
    For,
    If,
    Let,
    LoopKind,
    PrefetchHint,
)
from lissom.frontend.tensors import norms, shaping
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.tensor import constant
from support.graphs import only_kernel, prepared_kernels, tensor_type, trace
from support.onnx_models import compilation, parse

TARGETS = ["x86-64-v3", "x86-64-v4+avx512vnni"]


@pytest.fixture(params=[False, True], ids=["in line", "by pages"])
def by_pages(request, monkeypatch):
    for name, level in targets.TARGETS.items():
        machine = dataclasses.replace(level.machine, prefetches_by_page=request.param)
        monkeypatch.setitem(targets.TARGETS, name, dataclasses.replace(level, machine=machine))
    return request.param


def dense(depth, columns):
    def body(x):
        return matmul(x, constant(x.tracer, np.ones((depth, columns), np.float32), x.dtype))

    return trace(body, tensor_type("m", depth))


def hints(body, values):
    """Each near hint that is run, with its place in bytes."""
    for statement in body:
        match statement:
            case PrefetchHint(is_near=True):
                place = sym.evaluate(statement.index, values) * statement.buffer.dtype.itemsize
                yield statement, place
            case For(kind=LoopKind.SERIAL):
                for number in range(sym.evaluate(statement.extent, values)):
                    yield from hints(statement.body, values | {statement.symbol: number})
            case Let():
                size = (
                    statement.value.dim if isinstance(statement.value, Index) else statement.value
                )
                value = sym.evaluate(size, values)
                yield from hints(statement.body, values | {statement.symbol: value})
            case If():
                holds = sym.evaluate(statement.condition, values)
                yield from hints(statement.then if holds else statement.otherwise, values)
            case Allocate():
                yield from hints(statement.body, values)


def streams(kernel, *sizes):
    """For each input that has hints: their places in order, their pages, and its size."""
    values = dict(zip(kernel.definition.sizes, sizes, strict=True)) | {THREADS: 2}
    places, pages = defaultdict(list), {}
    for step in kernel.procedure.steps:
        for task in itertools.product(*(range(sym.evaluate(n, values)) for n in step.extents)):
            for hint, place in hints(
                step.body, values | dict(zip(step.symbols, task, strict=True))
            ):
                places[hint.buffer].append(place)
                pages[hint.buffer] = hint.pages
    return [
        (np.sort(found), pages[buffer], sym.evaluate(buffer.shape[0], values) * 4)
        for buffer, found in places.items()
        if buffer in kernel.definition.inputs
    ]


def assert_followed(by_pages, places, pages, nbytes):
    assert bool(pages) == by_pages
    assert np.diff(places).max() <= max(pages, 1) * LINE_BYTES
    assert places[-1] - places[0] == pytest.approx(nbytes, rel=0.01)


def product_kernel(module, target, precision):
    kernels = prepared_kernels(module, target, precision)
    return next(kernel for kernel in kernels if kernel.name.startswith("matmul"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_quantised_weights_are_followed_for_one_row(precision, target, by_pages):
    [stream] = streams(product_kernel(dense(576, 1536), target, precision), 1)
    assert_followed(by_pages, *stream)


@pytest.mark.parametrize("target", TARGETS)
def test_keys_and_values_are_followed(target, by_pages):
    def attention(queries, keys, values):
        return matmul(norms.softmax(matmul(queries, shaping.move_axis(keys, 1, 2)), 2), values)

    module = trace(attention, *(tensor_type(3, length, 64) for length in (3, "n", "n")))
    keys, values = streams(only_kernel(module, target), 1024)
    assert_followed(by_pages, *keys)
    assert_followed(by_pages, *values)


@pytest.mark.parametrize("by_pages", [True], indirect=True)
def test_plain_weights_are_followed_only_from_memory_and_for_few_rows(by_pages):
    small, large = (only_kernel(dense(256, n), TARGETS[1]) for n in (2048, 33_280))
    assert streams(small, 1) == []
    assert streams(large, 7) == []
    [stream] = streams(large, 1)
    assert_followed(by_pages, *stream)


def test_four_panels_are_left_to_a_prefetcher_that_crosses_pages():
    assert streams(only_kernel(dense(256, 33_280), TARGETS[1]), 1) == []


@pytest.mark.parametrize("vendor", ["GenuineIntel", "AuthenticAMD", "unknown"])
def test_only_an_intel_host_fetches_by_pages(vendor, monkeypatch):
    monkeypatch.setattr(targets, "read_cpuinfo", {"vendor_id": vendor}.get)
    host = targets._host.__wrapped__()
    assert host.machine.prefetches_by_page == (vendor == "GenuineIntel")


def test_the_tuner_tries_both_ways():
    schedule = product_kernel(dense(64, 64), TARGETS[1], "int8").schedule
    steps = (step for seed in range(300) for step in mutated(schedule, random.Random(seed)))
    assert {step.by_pages for step in steps if isinstance(step, ReadAhead)} == {False, True}


def test_the_weights_of_a_loop_stay_in_the_cache_of_a_large_model():
    model = parse(
        """(float[n, 1, 64] x) => (y) { h = RNN<hidden_size = 64>(x, w, r) y = MatMul(h, wide) }""",
        w=np.ones((1, 64, 64), np.float32),
        r=np.ones((1, 64, 64), np.float32),
        wide=np.ones((64, 140_000), np.float32),
    )
    body = compilation(model).graph()["main"].body
    cold = [node for node in body.walk() if isinstance(node.op, Fused) and node.op.cold]
    assert len(cold) == 2
    assert all(node in body.nodes for node in cold)
