"""Compares compiled random ONNX graphs with the interpreter and ONNX Runtime.

`make fuzz ARGS="0 10000"` tries that range of seeds, and prints each failure, shrunk. Any
further arguments are the targets, as in `ARGS="0 100 opencl"`.
"""

import contextlib
import random
import sys
import traceback

import numpy as np
import onnx

import lissom
from fuzz.graph import FEEDS, Graph, RejectedError
from fuzz.steps import WIDTHS, Steps
from lissom.profiling.engines import lissom_engine
from support.onnx_models import assert_same, interpreter

_STEPS = [name for name in vars(Steps) if not name.startswith("_")]
_STEPS += ["binary", "binary", "transpose", "reduce", "dense", "convolve", "convolve"]
_DTYPES = [np.float32] * 10 + [np.float64, np.int32, np.int64]
_TOLERANCE = 3e-4


def random_graph(seed):
    """The graph, and its values in order."""
    rng = random.Random(seed)
    graph = Graph(rng, rng.choice([13, 17, 18, 21, 23]))
    values = _inputs(graph)
    steps, wanted = Steps(graph, values), len(values) + rng.randint(2, 9)
    while len(values) < wanted:
        x = values[-1] if rng.random() < 0.8 else rng.choice(values)
        with contextlib.suppress(RejectedError):
            values.append(getattr(steps, rng.choice(_STEPS))(x))
    return graph, values


def _inputs(graph):
    rng = graph.rng
    rank, dtype = rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 4]), rng.choice(_DTYPES)
    sizes = [*WIDTHS[: 9 if rank > 3 else None], 1, *[0] * (rng.random() < 0.5)]
    symbols = {name: rng.choices(sizes, k=FEEDS) for name in "abc"}
    # A symbol that is sometimes 1 and sometimes another's size broadcasts at run time.
    symbols["d"] = [rng.choice([1, size]) for size in symbols["a"]]
    shape = [rng.choice(rng.choice([sizes, sizes, "aabc"])) for _ in range(rank)]
    declared = [shape, [rng.choice([n, n, 1, "d" if n == "a" else n]) for n in shape]]
    return [
        graph.input(
            dims, [[symbols.get(n, [n] * FEEDS)[k] for n in dims] for k in range(FEEDS)], dtype
        )
        for dims in reversed(declared)
    ]


def compare(graph, outputs, target):
    model = graph.model(outputs)
    interpreted = interpreter(model)
    compiled = lissom_engine(lissom.VirtualMachine(lissom.compile(model, target)))
    for number in range(FEEDS):
        feed = {x.name: x.arrays[number] for x in graph.inputs}
        note = f"for shapes {[array.shape for array in feed.values()]}"
        expected = interpreted(feed)
        peer = [value.arrays[number] for value in outputs]
        assert_same(expected, peer, _TOLERANCE, f"interpreted, against ONNX Runtime, {note}")
        assert_same(compiled(feed), expected, _TOLERANCE, f"compiled, {note}")


def check(seed, target):
    graph, values = random_graph(seed)
    outputs = list(dict.fromkeys([values[-1], *graph.rng.sample(values, graph.rng.randrange(3))]))
    try:
        compare(graph, outputs, target)
    except Exception as error:
        raise _shrunk(graph, values, outputs, target, error) from None


def _shrunk(graph, values, outputs, target, error):
    """The failure of the earliest value that fails by itself, if there is one."""
    for value in values:
        try:
            compare(graph, [value], target)
        except Exception as earlier:
            outputs, error = [value], earlier
            break
    error.add_note(onnx.printer.to_text(graph.model(outputs)))
    return error


def main(start, stop, targets):
    failures = 0
    for seed in range(start, stop):
        target = targets[seed % len(targets)]
        try:
            check(seed, target)
        except Exception:
            failures += 1
            print(f"seed {seed}, {target}: {traceback.format_exc(-3)}", flush=True)
        if (seed + 1) % 100 == 0:
            print(f"up to seed {seed}: {failures} failed", file=sys.stderr)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), sys.argv[3:] or ["host", "host", "x86-64-v3", "x86-64-v2"])
