"""TF-IDF and logistic regression label 256 passages."""

from pathlib import Path

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("text.onnx", providers=["CPUExecutionProvider"])
passages = np.array(Path("passages.txt").read_text().splitlines()[:256], object)[:, None]


def run() -> list[object]:
    labels, probabilities = session.run(None, {"text": passages})
    return [labels, list(probabilities[0]), [list(row.values()) for row in probabilities]]
