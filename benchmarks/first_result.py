"""Loads a model, runs it, and prints the peak memory: `first_result.py MODEL INPUTS.npz THREADS`.

A `.lsm` file goes to Lissom and any other to ONNX Runtime. Each imports only what it needs.
"""

import os
import sys

import numpy as np


def main(model: str, inputs_file: str, threads: str) -> None:
    inputs = dict(np.load(inputs_file))
    if model.endswith(".lsm"):
        import lissom

        lissom.VirtualMachine(lissom.load(model), threads=int(threads)).run(inputs)
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        session.run(None, inputs)
    with open("/proc/self/status") as status:  # noqa: PTH123  pathlib would add to the time
        print(next(line for line in status if line.startswith("VmHWM")), end="", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
