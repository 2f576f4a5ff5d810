"""Its VAD filter finds the speech in 60 s of audio."""

import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps

audio = np.load("speech.npy")
options = VadOptions(min_silence_duration_ms=500)


def run() -> list[object]:
    return [[(x["start"], x["end"]) for x in get_speech_timestamps(audio, options)]]
