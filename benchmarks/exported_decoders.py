"""A token of exported decoders against the written one: `python -m benchmarks.exported_decoders`.

The model is SmolLM2-135M, with about 2,000 tokens in its cache. Both exports take any batch size,
and are called from Python for each token. The written one's loop runs in the VM, so its time is
that of a long answer less that of a short one.
"""

import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

import lissom
from benchmarks import stored_tables
from benchmarks.sessions import THREADS
from examples.generate import llama
from lissom.frontend import hub
from lissom.reporting.tables import Table
from lissom.suite.builtin.export_decoders import causal_program
from lissom.suite.builtin.models import SMOLLM2, model_path
from lissom.suite.builtin.zoo import SMOLLM2_CACHE

_PROMPT, _NEW_TOKENS = 1872, 256
_PRECISIONS = ("f32", "int8")
_WRITTEN = "examples/generate.py"


def _written() -> Any:
    config = json.loads(hub.resolve(f"hf://{SMOLLM2}/config.json").read_bytes())
    weights = load_file(hub.resolve(f"hf://{SMOLLM2}/model.safetensors"))
    return llama(config | {"eos_token_id": -1}, weights).generate


def _prompt() -> Any:
    return np.random.default_rng(0).integers(100, 5000, _PROMPT)


def _time_written(vm: lissom.VirtualMachine) -> float:
    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        vm.run(_prompt(), tokens)
        return time.perf_counter() - start

    return (seconds(1 + _NEW_TOKENS) - seconds(1)) / _NEW_TOKENS


def _time_exported(vm: lissom.VirtualMachine) -> float:
    def step(tokens: Any, total: int, caches: list[Any]) -> tuple[Any, list[Any]]:
        logits, *caches = vm.run(tokens, np.ones((1, total), np.int64), *caches)
        return logits.numpy()[:, -1:].argmax(-1), caches

    token, caches = step(_prompt()[None], _PROMPT, [*SMOLLM2_CACHE.inputs("past", 1, 0).values()])
    start = time.perf_counter()
    for number in range(_NEW_TOKENS):
        token, caches = step(token, _PROMPT + number + 1, caches)
    return (time.perf_counter() - start) / _NEW_TOKENS


def _measure(timers: dict[str, list[Callable[[], float]]]) -> tuple[float, Table]:
    by_precision = [{name: x[n]() for name, x in timers.items()} for n in range(len(_PRECISIONS))]
    rows, ratios = [], []
    for name in timers:
        rows.append([name])
        for seconds in by_precision:
            ratios.append(seconds[name] / seconds[_WRITTEN])
            rows[-1] += [f"{seconds[name] * 1e3:.2f}", f"{ratios[-1]:.2f}"]
    header = ["source", *(x for name in _PRECISIONS for x in (f"{name}, ms", "ratio"))]
    return statistics.mean(ratios), Table(header, rows)


def _prepare() -> stored_tables.Measure:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    sources = {
        _WRITTEN: (_written(), _time_written),
        "torch.onnx.export": (model_path("smollm2"), _time_exported),
        "torch.export": (causal_program(model, SMOLLM2_CACHE), _time_exported),
    }
    timers: dict[str, list[Callable[[], float]]] = {}
    for name, (source, timer) in sources.items():
        executables = (lissom.compile(source, precision=x) for x in _PRECISIONS)
        machines = (lissom.VirtualMachine(x, threads=THREADS) for x in executables)
        timers[name] = [functools.partial(timer, vm) for vm in machines]
    return functools.partial(_measure, timers)


if __name__ == "__main__":
    stored_tables.main("exported_decoders", __doc__, _prepare)
