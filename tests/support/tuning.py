"""Small models to tune, and a look inside tuning files."""

import contextlib
import sqlite3

import numpy as np

import lissom
from lissom.compiler.backends.cpu.search.space import CpuSpace
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.serialization import trace_to_json
from lissom.tuning_file.applying import replay
from lissom.tuning_file.records import trace_text
from support.onnx_models import assert_same, onnx_runtime, parse


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def dense_model():
    return parse(
        """(float[n, 96] x, float[n, 80] skip) => (y) {
            p = MatMul(x, w) s = Add(p, skip) y = Relu(s)
        }""",
        w=normal(96, 80),
    )


def assert_dense_is_right(exe):
    vm, reference = lissom.VirtualMachine(exe), onnx_runtime(dense_model())
    for rows in (1, 7, 64, 131):
        feed = {"x": normal(rows, 96), "skip": normal(rows, 80)}
        assert_same([vm.run(feed).numpy()], reference(feed), 1e-4)


def query(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
        return database.execute(statement, values).fetchall()


def trial_count(path):
    """0 until a tuner has made the file."""
    with contextlib.suppress(sqlite3.OperationalError):
        return query(path, "SELECT count(*) FROM trials")[0][0] if path.exists() else 0
    return 0


def drawing(rng, drawn, size=24):
    """A scheduler that draws from the tuner's space, and adds each trace to `drawn`."""

    def scheduler(backend, definition, target):
        space = CpuSpace(
            definition, dict.fromkeys(definition.sizes, size), target.machine, 2, rules=True
        )
        for _ in range(50):
            candidate = space.sample(rng) if rng.random() < 0.8 else space.start
            for _ in range(rng.choice([0, 1, 3])):
                candidate = candidate and space.mutate(candidate, rng)
            if candidate and candidate.schedule.trace != space.start.schedule.trace:
                try:
                    lower(candidate.schedule)
                except lissom.CompileError:
                    continue
                drawn.append(trace_to_json(candidate.schedule.trace))
                return replay(definition, trace_text(candidate.schedule.trace))
        return backend.schedule(definition, target)

    return scheduler
