"""LSTM, GRU and RNN."""

from operators.cases.case import Case, grid, rows

STEPS = rows("t b", (1, 1), (2, 3), (9, 1), (5, 8))
RAGGED = rows("t b lengths", (4, 3, [4, 1, 2]), (3, 2, [0, 3]), (1, 1, [1]))
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator, name, hidden, attributes="", extras=("B",), runs=STEPS, **options):
    """`extras` are the optional inputs to give."""
    directions, width = 2 if "bidirectional" in attributes else 1, GATES[operator] * hidden
    optional = {
        "B": f"float[{directions}, {2 * width}]",
        "lengths": "int32[b]",
        "h": f"float[{directions}, b, {hidden}]",
        "c": f"float[{directions}, b, {hidden}]",
        "P": f"float[{directions}, {3 * hidden}]",
    }
    inputs = "".join(f", {optional[extra]} {extra}" for extra in extras)
    operands = ", ".join(extra if extra in extras else "" for extra in optional).rstrip(", ")
    outputs = "y, last, memory" if operator == "LSTM" else "y, last"
    attributes = ", ".join(filter(None, [f"hidden_size={hidden}", attributes]))
    return Case(
        f"{operator}-{name}",
        f"""(float[t, b, 7] x, float[{directions}, {width}, 7] W,
            float[{directions}, {width}, {hidden}] R{inputs}) => ({outputs}) {{
            {outputs} = {operator}<{attributes}>(x, W, R{", " * bool(operands)}{operands}) }}""",
        runs,
        tolerance=1e-4,
        **options,
    )


CASES = [
    layer("LSTM", "forward", 64),
    layer("LSTM", "bidirectional", 19, 'direction="bidirectional"', ("B", "h", "c")),
    layer("LSTM", "peepholes-and-clip", 5, 'direction="reverse", clip=0.6', ("c", "P")),
    layer(
        "LSTM",
        "coupled-with-other-activations",
        4,
        """input_forget=1, activations=["HardSigmoid", "Softsign", "ScaledTanh"],
            activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.7]""",
        (),
    ),
    layer(
        "LSTM",
        "ragged",
        6,
        'direction="bidirectional"',
        ("B", "lengths", "h"),
        RAGGED,
        failures=[
            ({"t": 2, "b": 2, "lengths": [1, 3]}, "the length 3 in an input of 2 steps"),
            ({"t": 2, "b": 2, "lengths": [-1, 2]}, "the length -1"),
        ],
    ),
    layer("GRU", "forward", 17, extras=("B", "h")),
    layer("GRU", "linear-before-reset", 8, 'linear_before_reset=1, direction="reverse"'),
    layer("RNN", "forward", 9, opset=7),
    layer("RNN", "ragged", 3, 'activations=["Relu"]', ("lengths",), RAGGED),
    Case(
        "LSTM-of-no-steps-keeps-its-state",
        """(float[t, 2, 3] x, float[1, 16, 3] W, float[1, 16, 4] R, float[1, 2, 4] h)
            => (y, last) { y, last = LSTM<hidden_size=4>(x, W, R, , , h) }""",
        grid(t=[0]),
        reference=lambda x, h: [h[None][:0], h],
    ),
]
