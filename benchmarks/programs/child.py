"""Runs one program, and times its job whenever its parent asks.

It is the same under both engines, and imports nothing of Lissom. Each line of its input asks for
one turn of so many seconds. It answers with pickles: first the results, then a turn for each line.
"""

import importlib
import os
import pickle
import sys
import time
from typing import Any

import numpy as np


def _time_sessions() -> list[float]:
    """From now on, the time of each `InferenceSession.run` is added to the list."""
    from onnxruntime import InferenceSession

    run, times = InferenceSession.run, []

    def timed_run(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        outputs = run(*args, **kwargs)
        times.append(time.perf_counter() - start)
        return outputs

    InferenceSession.run = timed_run
    return times


def main() -> None:
    parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the libraries print goes to the log

    def answer(results: list[object], samples: list[tuple[float, float]]) -> None:
        pickle.dump(([np.asarray(x) for x in results], samples), parent)
        parent.flush()

    job = importlib.import_module(f"{__package__}.apps.{sys.argv[1]}").run
    answer(job(), [])
    in_engine = _time_sessions()
    for line in sys.stdin:
        samples: list[tuple[float, float]] = []
        deadline = time.perf_counter() + float(line)
        while not samples or time.perf_counter() < deadline:
            in_engine.clear()
            start = time.perf_counter()
            results = job()
            samples.append((time.perf_counter() - start, sum(in_engine)))
        answer(results, samples)


if __name__ == "__main__":
    main()
