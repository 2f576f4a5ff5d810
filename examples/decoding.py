"""Greedy decoding and beam search over a toy language model. Each runs as one call of the VM."""

import numpy as np

import lissom
from lissom import ops

VOCABULARY, WIDTH, BEAMS = 24, 32, 4
END = 10

rng = np.random.default_rng(0)
EMBEDDINGS = rng.standard_normal((VOCABULARY, WIDTH), np.float32)
QUERY = rng.normal(0, 1 / WIDTH, (WIDTH, WIDTH)).astype(np.float32)
OUTPUT = rng.normal(0, WIDTH**-0.5, (WIDTH, VOCABULARY)).astype(np.float32)


@lissom.function
def predict(tokens: lissom.i64["batch", "length"]) -> lissom.f32["batch", VOCABULARY]:
    """The log-probabilities of each row's next token. The last token attends to them all."""
    states = EMBEDDINGS[tokens]
    last = states[:, -1:]
    context = ops.softmax(last @ QUERY @ states.mT) @ states
    return ops.log_softmax(ops.layer_norm(last + 4 * context)[:, 0] @ OUTPUT)


@lissom.function
def greedy(prompt: lissom.i64["given"], limit: int) -> lissom.i64["length"]:
    """The prompt and the likeliest next tokens, up to END or a length of `limit`."""
    tokens = prompt
    while len(tokens) < limit:
        token = predict(tokens[None])[0].argmax()
        tokens = ops.concatenate([tokens, [token]])
        if token == END:
            break
    return tokens


@lissom.function
def beam_search(prompt: lissom.i64["given"], limit: int) -> lissom.i64["length"]:
    """Keeps the likeliest few continuations, until the best one ends."""
    beams, scores = prompt[None], ops.zeros(1)
    while beams.shape[1] < limit:
        candidates = scores[:, None] + predict(beams)
        scores, chosen = ops.top_k(candidates.ravel(), BEAMS)
        parents, tokens = divmod(chosen, VOCABULARY)
        beams = ops.concatenate([beams[parents], tokens[:, None]], axis=1)
        if tokens[0] == END:
            break
        scores = ops.where(tokens == END, -np.inf, scores)
    return beams[0]


def main() -> None:
    vm = lissom.VirtualMachine(lissom.compile([greedy, beam_search]))
    for prompt in ([3], [5, 8], [17, 2, 11]):
        for name in ("greedy", "beam_search"):
            print(f"{name:>11}: {vm.invoke(name, np.array(prompt), limit=16).numpy()}")


if __name__ == "__main__":
    main()
