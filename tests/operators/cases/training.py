"""Losses, batch statistics and the steps of optimisers."""

import numpy as np

from operators.cases.case import Case, between, grid, rows, specified

STATE = "float rate, int64 step, float[n] x, float[2, 3] w, float[n] dx, float[2, 3] dw"
POSITIVE = dict.fromkeys(("rate", "hx", "hw", "variance", "weights"), between(0.1, 1))


def optimiser(name, attributes, *states):
    inputs = "".join(f", float[n] {s}x, float[2, 3] {s}w" for s in states)
    operands = "".join(f", {s}x, {s}w" for s in states)
    outputs = ", ".join(f"new_{s}x, new_{s}w" for s in ("", *states))
    text = f"""({STATE}{inputs}) => ({outputs}) {{ {outputs} = ai.onnx.preview.training.{name}<
        {attributes}, norm_coefficient=0.125>(rate, step, x, w, dx, dw{operands}) }}"""
    return text, rows("n step", (1, 0), (19, 3))


def cross_entropy(x, labels):
    logarithms = x.astype(np.float64) - x.max(1, keepdims=True)
    logarithms -= np.log(np.exp(logarithms).sum(1, keepdims=True))
    return [(-1e6 * logarithms[np.arange(len(x)), labels]).astype(np.float32)]


CASES = [
    Case(
        "losses",
        """(float[n, 5, m] x, int64[n, m] labels, float[5] weights) => (a, b, c, logarithms, d) {
            a = NegativeLogLikelihoodLoss<ignore_index=2>(x, labels, weights)
            b = NegativeLogLikelihoodLoss<reduction="none">(x, labels)
            c, logarithms = SoftmaxCrossEntropyLoss<reduction="sum">(x, labels, weights)
            d = SoftmaxCrossEntropyLoss<ignore_index=0>(x, labels) }""",
        rows("n m", (2, 3), (9, 17)),
        [({"n": 1, "m": 1, "labels": [[5]]}, "out of range")],
        values={**POSITIVE, "labels": between(0, 4)},
    ),
    Case(
        "loss-of-a-confident-answer",
        """(float[2, 3] x, int64[2] labels) => (y) {
            loss = SoftmaxCrossEntropyLoss<reduction="none">(x, labels)
            y = Mul(loss, million) }""",
        [{"x": [[18, 0, 1], [-9, 6, -8]], "labels": [0, 1]}],
        constants={"million": 1e6},
        reference=cross_entropy,
    ),
    Case(
        "BatchNormalization-in-training",
        """(float[n, 3, w] x, float[3] g, float[3] b, float[3] mean, float[3] variance)
            => (y, m, v) {
            y, m, v = BatchNormalization<training_mode=1, momentum=0.75>(
                x, g, b, mean, variance) }""",
        rows("n w", (1, 2), (4, 17)),
        values=POSITIVE,
    ),
    specified("Adagrad", *optimiser("Adagrad", "decay_factor=0.25", "h"), values=POSITIVE),
    specified(
        "Adam",
        *optimiser("Adam", "beta=0.75, norm_coefficient_post=0.25", "v", "h"),
        values=POSITIVE,
    ),
    *(
        specified(
            f"Momentum-{mode}", *optimiser("Momentum", f'alpha=0.5, beta=0.25, mode="{mode}"', "v")
        )
        for mode in ("standard", "nesterov")
    ),
    Case(
        "CenterCropPad",
        "(float[h, w, 3] x, int64[2] size) => (y) { y = CenterCropPad<axes=[0, -2]>(x, size) }",
        grid(h=[4, 9], w=[5], size=[[6, 2], [1, 8]]),
    ),
]
