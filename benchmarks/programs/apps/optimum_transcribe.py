"""Whisper tiny transcribes 10 s of speech."""

import numpy as np
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from transformers import AutoProcessor

model = ORTModelForSpeechSeq2Seq.from_pretrained("whisper")
processor = AutoProcessor.from_pretrained("whisper")
audio = np.load("speech.npy")[: 10 * 16_000]


def run() -> list[object]:
    inputs = processor(audio, sampling_rate=16_000, return_tensors="pt")
    return [model.generate(**inputs, language="en")]
