"""An LSTM written as a loop over a sequence of any length."""

import numpy as np

import lissom
from lissom import ops

INPUT, HIDDEN = 300, 512

rng = np.random.default_rng(0)
INPUT_WEIGHTS = rng.normal(0, INPUT**-0.5, (INPUT, 4 * HIDDEN)).astype(np.float32)
HIDDEN_WEIGHTS = rng.normal(0, HIDDEN**-0.5, (HIDDEN, 4 * HIDDEN)).astype(np.float32)
BIAS = rng.normal(0, 0.1, 4 * HIDDEN).astype(np.float32)


@lissom.function
def lstm(sequence: lissom.f32["steps", INPUT]) -> tuple[lissom.f32[HIDDEN], lissom.f32[HIDDEN]]:
    """The last hidden state and memory cell."""
    hidden, cell = ops.zeros(HIDDEN), ops.zeros(HIDDEN)
    # The inputs' share of the gates does not depend on the state, so one matmul serves all steps.
    for projected in sequence @ INPUT_WEIGHTS + BIAS:
        admit, keep, update, show = ops.split(projected + hidden @ HIDDEN_WEIGHTS, 4)
        cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(update)
        hidden = ops.sigmoid(show) * ops.tanh(cell)
    return hidden, cell


def main() -> None:
    vm = lissom.VirtualMachine(lissom.compile(lstm))
    for steps in (1, 27, 300):
        hidden, _ = vm.run(rng.standard_normal((steps, INPUT), np.float32))
        print(f"{steps:3} steps: the last state starts with {hidden.numpy()[:4]}")


if __name__ == "__main__":
    main()
