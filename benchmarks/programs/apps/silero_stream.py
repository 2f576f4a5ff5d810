"""Silero VAD rates 10 s of audio, 32 ms at a time."""

import numpy as np
import torch
from silero_vad import load_silero_vad

model = load_silero_vad(onnx=True)
chunks = torch.from_numpy(np.load("speech.npy")[: 312 * 512]).split(512)


def run() -> list[object]:
    model.reset_states()
    return [[model(chunk, 16_000).item() for chunk in chunks]]
