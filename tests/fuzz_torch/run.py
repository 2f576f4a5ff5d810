"""Compares random PyTorch programs, with views and in-place writes, with eager mode.

`make fuzz-torch ARGS="0 1000"` tries that range of seeds, and prints each failure with its
program. Once the fault is fixed, that text goes into a file in `failures`, where the tests
run it. Given such files in the place of seeds, this command runs them. A fifth of the programs are
attention or resemble it, and with `--attention` all are.
"""

import collections
import gc
import logging
import resource
import sys
import time
import traceback
from pathlib import Path

import torch

from fuzz_torch.attention import attention_program
from fuzz_torch.generate import random_program
from fuzz_torch.judge import UntraceableError, check


def _programs(arguments):
    names = [name for name in arguments if name != "--attention"]
    if not all(map(str.isdecimal, names)):
        yield from ((name, Path(name).read_text()) for name in names)
        return
    for seed in range(*map(int, names)):
        draw = attention_program if seed % 5 == 4 or names != arguments else random_program
        yield f"seed {seed}", draw(seed)


def main(arguments):
    torch.set_num_threads(1)
    # The generator tries each step in eager mode. A huge broadcast must fail, to be rejected.
    resource.setrlimit(resource.RLIMIT_DATA, (9 << 30, 9 << 30))
    logging.disable()  # PyTorch logs a traceback for each error.
    counts = collections.Counter(passed=0, failed=0, untraceable=0)
    for name, text in _programs(arguments):
        try:
            check(text)
            counts["passed"] += 1
        except UntraceableError:
            counts["untraceable"] += 1
        except Exception:
            counts["failed"] += 1
            print(f"# {name}\n{text}{traceback.format_exc(-1, chain=False)}", flush=True)
        if counts.total() == 10:
            gc.freeze()  # Otherwise the collector keeps scanning all of PyTorch's modules.
        if counts.total() % 50 == 0:
            print(f"up to {name}: {dict(counts)}, {time.process_time():.0f} s", file=sys.stderr)
    print(f"in all: {dict(counts)}, {time.process_time():.0f} s", file=sys.stderr)
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main(sys.argv[1:])
