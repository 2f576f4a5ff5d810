"""A language model's steps through a real text. A random cache would amplify rounding errors."""

from pydoc_data.topics import topics

import numpy as np

from lissom.frontend import hub
from lissom.measure.engines import REFERENCE, Inputs, peer_engine
from lissom.suite.builtin.models import SMOLLM2, model_path
from lissom.suite.builtin.zoo import SMOLLM2_CACHE


def prose() -> str:
    """Python's own help on its statements, which every installation has."""
    return " ".join(topics["compound"].split())


def smollm2_steps(context: int, count: int) -> list[Inputs]:
    """Only the first step is given a cache. Each later one gets that of the step before."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub.resolve(f"hf://{SMOLLM2}/tokenizer.json")))
    tokens = np.array([tokenizer.encode(prose()).ids])

    def step(start: int, stop: int) -> Inputs:
        return {"input_ids": tokens[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}

    prompt = step(0, context) | SMOLLM2_CACHE.inputs("past", 1, 0)
    _, *caches = peer_engine(REFERENCE, model_path("smollm2"), threads=0)(prompt)
    first, *others = (step(n, n + 1) for n in range(context, context + count))
    return [first | dict(zip(SMOLLM2_CACHE.names("past"), caches, strict=True)), *others]
