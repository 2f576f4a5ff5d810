"""Encoders, a scaler and a random forest label 1,000 rows."""

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("table.onnx", providers=["CPUExecutionProvider"])
columns = {
    name: column.astype(object) if column.dtype.kind == "U" else column
    for name, column in np.load("table.npz").items()
}


def run() -> list[object]:
    labels, probabilities = session.run(None, columns)
    return [labels, list(probabilities[0]), [list(row.values()) for row in probabilities]]
