"""Real Fourier transforms against `torch.fft` and ONNX Runtime: `python -m benchmarks.fourier`.

Each length is compiled once, for any number of rows. The error is against NumPy in float64.
"""

import argparse
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import onnx.parser
import torch

import lissom
from benchmarks.sessions import THREADS
from lissom.measure.engines import REFERENCE, import_peer
from lissom.measure.timing import time_engines, timer_of
from lissom.reporting.tables import Table

_LENGTHS = (256, 400, 512, 1024, 2048, 4096, 4099, 16_000, 1 << 20)
_ROWS = (1, 100, 3000)
_MAX_SAMPLES = 1 << 24
_SAMPLES = 3


def _measure(length: int, counts: Sequence[int]) -> Iterator[list[str]]:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 20]>
        g (float[rows, {length}, 1] x) => (float[rows, bins, 2] y) {{
            y = DFT<onesided = 1>(x) }}""").SerializeToString()
    peer = import_peer(REFERENCE)
    options = peer.SessionOptions()
    options.intra_op_num_threads = THREADS
    runs = [
        functools.partial(package.InferenceSession(model, options).run, None)
        for package in (lissom, peer)
    ]
    for rows in (count for count in counts if count * length <= _MAX_SAMPLES):
        x = np.random.default_rng(0).standard_normal((rows, length), np.float32)
        feed = {"x": x[..., None]}
        timers = {
            "lissom": timer_of(runs[0], feed),
            "torch": timer_of(torch.fft.rfft, torch.from_numpy(x)),
            "peer": timer_of(runs[1], feed),
        }
        own, *others = (result.median for result in time_engines(timers, 1, _SAMPLES).values())
        spectra, exact = runs[0](feed)[0].view(np.complex64)[..., 0], np.fft.rfft(np.float64(x))
        error = np.linalg.norm(spectra - exact) / np.linalg.norm(exact)
        ratios = (f"{seconds / own:.1f}" for seconds in others)
        yield [f"{length:,}", f"{rows:,}", f"{own * 1e6:,.1f}", *ratios, f"{error:.1e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=_LENGTHS)
    parser.add_argument("--rows", type=int, nargs="+", default=_ROWS)
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    header = ["length", "rows", "µs", "speed-up over PyTorch", "over ONNX Runtime", "error"]
    rows = [row for length in arguments.lengths for row in _measure(length, arguments.rows)]
    print(Table(header, rows).text())


if __name__ == "__main__":
    main()
