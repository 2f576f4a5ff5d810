"""What `torch.compile` costs a language model at its start: `python -m benchmarks.torch_generate`.

Each row is a new process that generates from prompts of three lengths. The time in Lissom is that
of its back end and of each graph's first call, which compiles or loads it. The peak leaves out the
compiler's worker processes.
"""

import argparse
import functools
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from lissom.reporting.tables import Table

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT_LENGTHS = (8, 21, 50)
_NEW_TOKENS = 6
_THREADS = 2
_DTYPES = ("float32", "bfloat16")


class _TimedBackend:
    def __init__(self) -> None:
        self.seconds = 0.0

    def __call__(self, graph: Any, examples: Sequence[Any]) -> Callable[..., Any]:
        import torch

        compiled = self._timed(lambda: torch._dynamo.lookup_backend("lissom")(graph, examples))
        first_call = [functools.partial(self._timed, compiled)]

        def call(*arguments: Any) -> Any:
            function = first_call.pop() if first_call else compiled
            return function(*arguments)

        return call

    def _timed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        self.seconds += time.perf_counter() - start
        return result


def _generate(dtype: str, layers: int | None, cache: str | None) -> list[str]:
    """A row's cells. Without a `cache`, the model runs in eager mode."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(_THREADS)
    torch.manual_seed(0)
    settings = {"num_hidden_layers": layers} if layers else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=dtype, **settings)
    backend = _TimedBackend()
    if cache is not None:
        os.environ["LISSOM_CACHE"] = cache
        model.forward = torch.compile(model.forward, backend=backend)
    start = time.perf_counter()
    for length in _PROMPT_LENGTHS:
        ids = torch.randint(100, 5000, (1, length))
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            min_new_tokens=_NEW_TOKENS,
            max_new_tokens=_NEW_TOKENS,
            do_sample=False,
        )
    seconds = time.perf_counter() - start
    weights = sum(x.nbytes for x in model.parameters())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    in_lissom = "" if cache is None else f"{backend.seconds:.1f}"
    return [in_lissom, f"{seconds:.1f}", f"{weights / 1e6:.0f}", f"{peak / 1e6:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, help="use only the first layers")
    parser.add_argument("--dtype", choices=_DTYPES, help="measure only this dtype")
    options, rows = parser.parse_args(), []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for dtype in [options.dtype] if options.dtype else _DTYPES:
            with tempfile.TemporaryDirectory() as folder:
                for run, cache in {
                    "eager": None,
                    "empty cache": folder,
                    "warm cache": folder,
                }.items():
                    cells = pool.submit(_generate, dtype, options.layers, cache).result()
                    rows.append([dtype, run, *cells])
    header = ["dtype", "run", "in Lissom, s", "in all, s", "weights, MB", "peak, MB"]
    print(Table(header, rows, text_columns=(0, 1)).text())


if __name__ == "__main__":
    main()
