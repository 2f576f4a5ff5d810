"""Attention alone, written out with several masks: `python -m benchmarks.attention`."""

import functools
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import lissom
from benchmarks import stored_tables
from benchmarks.sessions import THREADS
from lissom import _core
from lissom.measure.engines import (
    LISSOM,
    REFERENCE,
    Engine,
    engine_errors,
    lissom_engine,
    peer_engine,
)
from lissom.measure.timing import time_engines, timer_of
from lissom.reporting.tables import Table

_HEADS, _WIDTH = 8, 64
_PEERS = (REFERENCE, "openvino")
_MAX_PEER_LENGTH = 4096
"""Beyond it, ONNX Runtime's scores take gigabytes."""
_SAMPLES = 5
_CAUSAL = "seen = LessOrEqual(keys, rows)"
_WINDOW = """past = LessOrEqual(keys, rows) distance = Sub(rows, keys) near = Less(distance, reach)
    seen = And(past, near)"""
_MASKS = {
    "none": ("", (256, 512, 1024, 2048, 4096)),
    "causal": (_CAUSAL, (2048,)),
    "window of 128": (_WINDOW, (2048, 16_384, 131_072)),
}


def _model(mask: str) -> onnx.ModelProto:
    heads = f"float[1, n, {_HEADS}, {_WIDTH}]"
    masked = f"""shape = Shape(q) n = Gather(shape, one) keys = Range(zero, n, one)
        rows = Unsqueeze(keys, last) {mask} bias = Where(seen, keep, drop) x = Add(scaled, bias)"""
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g ({heads} q, {heads} k, {heads} v) => ({heads} y)
        <float scale = {{0.125}}, float keep = {{0}}, float drop = {{-1e9}}, int64 zero = {{0}},
         int64 one = {{1}}, int64 reach = {{128}}, int64[1] last = {{1}}> {{
            a = Transpose<perm = [0, 2, 1, 3]>(q) b = Transpose<perm = [0, 2, 3, 1]>(k)
            c = Transpose<perm = [0, 2, 1, 3]>(v) product = MatMul(a, b)
            scaled = Mul(product, scale) {masked if mask else "x = Identity(scaled)"}
            weights = Softmax(x) mixed = MatMul(weights, c)
            y = Transpose<perm = [0, 2, 1, 3]>(mixed) }}""")


def _engines(model: onnx.ModelProto) -> dict[str, Engine]:
    own = lissom_engine(lissom.VirtualMachine(lissom.compile(model), threads=THREADS))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "attention.onnx"))
        return {LISSOM: own} | {peer: peer_engine(peer, path, THREADS) for peer in _PEERS}


def _measure(engines_by_mask: dict[str, dict[str, Engine]]) -> tuple[float, Table]:
    rng, rows, shares = np.random.default_rng(0), [], []
    for mask, (_, lengths) in _MASKS.items():
        for length in lengths:
            engines = engines_by_mask[mask]
            engines = engines if length <= _MAX_PEER_LENGTH else {LISSOM: engines[LISSOM]}
            feed = {x: rng.standard_normal((1, length, _HEADS, _WIDTH), np.float32) for x in "qkv"}
            timers = {name: timer_of(engine, feed) for name, engine in engines.items()}
            own, *peers = (x.median for x in time_engines(timers, 1, _SAMPLES).values())
            cells = [f"{mask}, {length:,}", f"{own * 1e3:.2f}", "", "", ""]
            if peers:
                error = engine_errors(engines, feed)[LISSOM]
                cells[2], cells[4] = f"{min(peers) / own:.2f}", f"{error:.1e}"
            if mask == "none":
                limit, _ = _core.measure_limits(THREADS)
                shares.append(4 * _HEADS * _WIDTH * length**2 / own / limit)
                cells[3] = f"{shares[-1]:.0%}"
            rows.append(cells)
    header = ["mask and length", "Lissom, ms", "speed-up", "of limit", "error"]
    return statistics.mean(shares), Table(header, rows)


def _prepare() -> stored_tables.Measure:
    engines = {name: _engines(_model(mask)) for name, (mask, _) in _MASKS.items()}
    return functools.partial(_measure, engines)


if __name__ == "__main__":
    stored_tables.main("attention", __doc__, _prepare)
