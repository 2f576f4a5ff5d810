"""A VITS voice speaks 2 sentences."""

from pathlib import Path

from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load("voice/voice.onnx")
# The engines draw different random numbers, so they can only be compared without noise.
config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
text = " ".join(Path("sentences.txt").read_text().splitlines()[:2])


def run() -> list[object]:
    return [chunk.audio_float_array for chunk in voice.synthesize(text, config)]
