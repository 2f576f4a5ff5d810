"""Small models to tune, and a look inside tuning files."""

import contextlib
import sqlite3

import numpy as np

import lissom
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
