"""Compiles random ONNX graphs, and judges them against ONNX Runtime and float64.

`make fuzz ARGS="0 10000"` tries that range of seeds. Any further arguments are the targets, as in
`ARGS="0 100 opencl"`. A quarter of the graphs are attention or resemble it, and with `--attention`
all are. Each failure is shrunk, printed and saved in `build/fuzz`. Once it is fixed, move its two
files to `tests/fuzz/failures`, under a name that says what went wrong.
"""

import argparse
import collections
import contextlib
import random
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from fuzz.attention import draw_attention
from fuzz.dtypes import HALVES, cast_feed, narrowed
from fuzz.feeds import harsh_feed, spoiled_feed
from fuzz.graph import FEEDS, Graph, RejectedError
from fuzz.judge import Case, judge
from fuzz.steps import WIDTHS, Steps
from fuzz.writes import WritingSteps
from lissom.compiler.ops import Attention
from support.onnx_models import compilation

_STEPS = [name for name in vars(Steps) if not name.startswith("_")]
_STEPS += ["binary", "binary", "transpose", "reduce", "dense", "convolve", "convolve"]
_WRITES = [name for name in vars(WritingSteps) if not name.startswith("_")]
_SUMS = ["reduce", "reduce", "gram", "dense", "softmax", "normalize", "center", "accumulate"]
_DTYPES = [np.float32] * 10 + [np.float64, np.int32, np.int64]
_LONG_AXES = [1025, 3000, 20_000, 70_000]
_OPSETS = [13, 17, 18, 21, 23, 23]
_ATTENTION_SHARE = 0.25
_SAVED = Path("build/fuzz")


def random_graph(seed):
    """The graph, and its values in order."""
    rng = random.Random(seed)
    graph = Graph(rng, rng.choice(_OPSETS))
    draw_shape, favourites = rng.choice(
        [
            *[(_small_shape, [])] * 4,
            (_long_shape, _SUMS * 4),
            (_image_shape, ["filter"] * 30),
            *[(_small_shape, _WRITES * 12)] * 2,
        ]
    )
    values = _inputs(graph, *draw_shape(rng))
    steps, wanted = (
        WritingSteps(graph, values),
        len(values) + rng.randint(2, 5 if favourites else 9),
    )
    while len(values) < wanted:
        x = values[-1] if rng.random() < 0.8 else rng.choice(values)
        with contextlib.suppress(RejectedError):
            values.append(getattr(steps, rng.choice(_STEPS + favourites))(x))
    return graph, values


def attention_graph(seed):
    rng = random.Random(seed)
    while True:
        graph = Graph(rng, rng.choice(_OPSETS))
        with contextlib.suppress(RejectedError):
            values = draw_attention(graph)
            break
    if rng.random() < 0.3:
        with contextlib.suppress(RejectedError):
            values.append(getattr(Steps(graph, values), rng.choice(_STEPS))(values[-1]))
    return graph, values


def _has_primitive(model):
    nodes = compilation(model).graph("attention")["main"].body.walk()
    return any(isinstance(node.op, Attention) for node in nodes)


def _small_shape(rng):
    """The declared shape, and the sizes of its symbols in each feed."""
    rank = rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 4])
    sizes = [*WIDTHS[: 9 if rank > 3 else None], 1, *[0] * (rng.random() < 0.5)]
    shape = [rng.choice(rng.choice([sizes, sizes, "aabc"])) for _ in range(rank)]
    return shape, {name: rng.choices(sizes, k=FEEDS) for name in "abc"}


def _long_shape(rng):
    shape = [rng.choice(["a", rng.choice(_LONG_AXES)]), rng.choice([1, 2, 3, 4])]
    shape += [1] * rng.randrange(2)
    rng.shuffle(shape)
    return shape, {"a": rng.choices([*_LONG_AXES, 9], k=FEEDS)}


def _image_shape(rng):
    """With enough channels for Winograd's algorithm."""
    sizes = [5, 8, 9, 13, 18]
    spatial = [rng.choice([name, rng.choice(sizes)]) for name in "ab"[: rng.choice([1, 2, 2])]]
    shape = [rng.choice([1, 2]), rng.choice([32, 48, 67]), *spatial]
    return shape, {name: rng.choices(sizes, k=FEEDS) for name in "ab"}


def _inputs(graph, shape, symbols):
    rng = graph.rng
    # A symbol that is sometimes 1 and sometimes another's size broadcasts at run time.
    symbols["d"] = [rng.choice([1, size]) for size in symbols["a"]]
    declared = [shape, [rng.choice([n, n, 1, "d" if n == "a" else n]) for n in shape]]
    dtype = rng.choice(_DTYPES)
    return [
        graph.input(
            dims, [[symbols.get(n, [n] * FEEDS)[k] for n in dims] for k in range(FEEDS)], dtype
        )
        for dims in reversed(declared)
    ]


def _case(graph, outputs, half, seed, is_attention):
    model = graph.model(outputs)
    model = (half and narrowed(model, half)) or model
    plain = [cast_feed({x.name: x.arrays[n] for x in graph.inputs}, model) for n in range(FEEDS)]
    rng = np.random.default_rng(seed)
    changes = [harsh_feed, *[spoiled_feed] * 3 * is_attention]
    return Case(model, plain, [change(rng, feed) for change in changes for feed in plain])


def failure(seed, target, counts, is_attention):
    """None, or the case and error of the earliest value that fails, if one does by itself."""
    graph, values = (attention_graph if is_attention else random_graph)(seed)
    rng = graph.rng
    outputs = list(
        dict.fromkeys([values[-1], *rng.sample(values, min(rng.randrange(3), len(values)))])
    )
    # Most operators take bfloat16 only from opset 22 on.
    halves = HALVES if graph.opset >= 22 else (TensorProto.FLOAT16, None)
    half, feed_seed = rng.choice([None, *halves]), rng.randrange(2**32)

    def tried(outputs):
        case = _case(graph, outputs, half, feed_seed, is_attention)
        try:
            judge(case, target)
        except Exception as error:
            error.add_note(_outline(case.model))
            return case, error
        return None

    if whole := tried(outputs):
        return next(filter(None, (tried([value]) for value in values)), whole)
    counts["with the primitive for attention"] += is_attention and _has_primitive(
        graph.model(outputs)
    )
    return None


def _outline(model):
    return "\n".join(line[:300] for line in onnx.printer.to_text(model).splitlines())


def check(seed, target, *, is_attention=False):
    """Whether the graph had the primitive for attention."""
    counts = collections.Counter()
    if failed := failure(seed, target, counts, is_attention):
        raise failed[1]
    return counts.total() > 0


def main(start, stop, targets, attention):
    counts = collections.Counter(failed=0)
    for seed in range(start, stop):
        target = targets[seed % len(targets)]
        is_attention = attention or random.Random(f"kind {seed}").random() < _ATTENTION_SHARE
        if failed := failure(seed, target, counts, is_attention):
            counts["failed"] += 1
            case, error = failed
            case.save(_SAVED / str(seed))
            report = "".join(traceback.format_exception(error, limit=-2))
            print(f"seed {seed}, {target}: {report}", flush=True)
        if (seed + 1) % 100 == 0 or seed + 1 == stop:
            totals = ", ".join(f"{count} {name}" for name, count in counts.items())
            print(f"up to seed {seed}: {totals}", file=sys.stderr)
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("targets", nargs="*", default=["host", "host", "x86-64-v3", "x86-64-v2"])
    parser.add_argument("--attention", action="store_true")
    main(**vars(parser.parse_args()))
