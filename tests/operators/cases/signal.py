"""Fourier transforms, windows and filter banks."""

import numpy as np

from operators.cases.case import Case, grid, rows


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z, like):
    parts = [z.real, z.imag] if np.iscomplexobj(z) else [z]
    return [np.stack(parts, axis=-1).astype(like.dtype)]


def dft(kind, length, runs=None, dtype="float"):
    """`length` is fixed, or is "n" for the signal's own or "given" for an input."""
    attributes = f"inverse={int(kind.startswith('i'))}, onesided={int('r' in kind)}"
    parts, extra = 1 if kind == "rfft" else 2, ", int64 given" * (length == "given")
    text = f"""({dtype}[b, n, {parts}] x{extra}) => (y) {{
        y = DFT<{attributes}>(x{", given" * (length != "n")}) }}"""

    fixed = length if isinstance(length, int) else None

    def reference(x, given=fixed):
        signal = as_complex(x).real if kind == "rfft" else as_complex(x)
        return as_parts(getattr(np.fft, kind)(signal, given), x)

    return Case(
        f"DFT-{kind}-of-{length}-{dtype}",
        text,
        runs or rows("b n", (1, length), (3, length + 2), (2, max(length // 3, 1)), (0, length)),
        [({"b": 1, "n": 4, "given": 0}, "cannot have the length 0")] * (length == "given"),
        constants={"given": fixed} if fixed else {},
        reference=reference,
        tolerance=1e-5 if dtype == "float" else 1e-12,
    )


def stft(x, step, window=None, length=None, onesided=False):
    window = np.ones(length) if window is None else window
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), window.size, 1)[:, ::step]
    bins = window.size // 2 + 1 if onesided else window.size
    return as_parts(np.fft.fft(frames * window)[..., :bins], x)


CASES = [
    dft("fft", 1),
    dft("irfft", 15),
    dft("ifft", 2 * 3 * 5 * 67),
    dft("rfft", 521),
    dft("irfft", 200, dtype="double"),
    dft("rfft", "given", grid(b=[2], n=[200], given=[1, 2, 127, 129, 256, 1000, 8192])),
    Case(
        "DFT-of-opset-17",
        "(float[2, 6, n, 1] x) => (y) { y = DFT<inverse=1>(x) }",
        grid(n=[1, 9]),
        opset=17,
    ),
    Case(
        "DFT-along-an-axis",
        "(float[8, n, 3, 2] x) => (y) { y = DFT(x, , axis) }",
        grid(n=[1, 9]),
        constants={"axis": -4},
    ),
    Case(
        "STFT",
        "(float[b, n, 1] x, float[400] window) => (y) { y = STFT(x, step, window) }",
        rows("b n", (1, 400), (2, 559), (3, 1700)),
        [({"b": 1, "n": 399}, "shorter than a frame of 400")],
        constants={"step": 160},
        reference=lambda x, window: stft(x, 160, window, onesided=True),
    ),
    Case(
        "STFT-of-complex-numbers",
        "(float[2, n, 2] x, int64 step) => (y) { y = STFT<onesided=0>(x, step, , length) }",
        grid(n=[20, 67], step=[1, 5, 2**62]),
        [({"n": 20, "step": 0}, "step must be positive")],
        constants={"length": 20},
        reference=lambda x, step: stft(x, step, length=20),
    ),
    Case(
        "cosine-windows",
        """(int32 n) => (hann, hamming, blackman) {
            hann = HannWindow(n)  hamming = HammingWindow<periodic=0>(n)
            blackman = BlackmanWindow(n) }""",
        grid(n=[0, 2, 17, 400]),
        [({"n": -1}, "cannot have the size -1")],
    ),
    Case(
        "HammingWindow-of-opset-29",
        "(int64 n) => (y) { y = HammingWindow<periodic=0, output_datatype=11>(n) }",
        grid(n=[2, 33]),
        opset=29,
        reference=lambda n: [np.hamming(n)],
    ),
    Case(
        "MelWeightMatrix",
        """(int64 bands, int64 n, float low, float high) => (y) {
            y = MelWeightMatrix(bands, n, rate, low, high) }""",
        rows("bands n low high", (80, 400, 0, 8000), (8, 17, 20, 7600), (1, 512, 300, 3400)),
        [({"bands": 4, "n": 16, "low": 0, "high": 9000}, "half the sample rate")],
        constants={"rate": 16000},
    ),
]
