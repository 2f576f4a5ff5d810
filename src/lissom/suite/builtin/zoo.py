"""Models of other kinds than the standard cases, for breadth: each must match and keep pace."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lissom.measure.engines import Inputs
from lissom.suite.builtin.feeds import (
    Case,
    image_inputs,
    masked_text_inputs,
    normal,
    picture_inputs,
    text_inputs,
)
from lissom.suite.builtin.light import LIGHT_MODELS

_SAMPLE_RATE = 16000
_PHONEMES = 156


@dataclass(frozen=True)
class CacheShape:
    layers: int
    heads: int
    head_size: int = 64

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}.{n}.{part}" for n in range(self.layers) for part in ("key", "value")]

    def shape(self, batch: int, length: int) -> tuple[int, ...]:
        return batch, self.heads, length, self.head_size

    def inputs(self, prefix: str, batch: int, length: int) -> Inputs:
        names = self.names(prefix)
        return dict(zip(names, normal(len(names), *self.shape(batch, length)), strict=True))


DISTILGPT2_CACHE = CacheShape(layers=6, heads=12)
SMOLLM2_CACHE = CacheShape(layers=30, heads=3)
T5_CACHE = CacheShape(layers=6, heads=8)


def _speech(batch: int, seconds: float) -> Inputs:
    return {"input_values": normal(batch, int(seconds * _SAMPLE_RATE))}


def _distilgpt2_step(batch: int, new: int, past: int) -> Inputs:
    return {
        "input_ids": text_inputs([new] * batch)["input_ids"],
        "attention_mask": np.ones((batch, past + new), np.int64),
        **DISTILGPT2_CACHE.inputs("past", batch, past),
    }


def _t5_step(past: int, *sources: int) -> Inputs:
    batch = len(sources)
    return {
        "input_ids": text_inputs([1] * batch)["input_ids"],
        "source_mask": text_inputs(sources)["attention_mask"],
        **T5_CACHE.inputs("past", batch, past),
        **T5_CACHE.inputs("source", batch, max(sources)),
    }


def _phonemes(count: int) -> Inputs:
    ids = np.random.default_rng(count).integers(1, _PHONEMES, (1, count))
    return {
        "input_ids": np.pad(ids, ((0, 0), (1, 1))),
        "style": normal(1, 256) * np.float32(0.1),
        "speed": np.ones(1, np.float32),
    }


ZOO = (
    Case("ViT-base 1x224x224", "vit", partial(image_inputs, 1)),
    Case("ViT-base 3x224x224", "vit", partial(image_inputs, 3)),
    Case("ConvNeXt-T 1x224x224", "convnext", partial(image_inputs, 1)),
    Case("Swin-T 1x224x224", "swin", partial(image_inputs, 1)),
    Case("DETR 1x480x640", "detr", partial(picture_inputs, 1, 480, 640)),
    Case("DETR 2x201x333", "detr", partial(picture_inputs, 2, 201, 333)),
    Case("wav2vec2 1x4 s", "wav2vec2", partial(_speech, 1, 4)),
    Case("wav2vec2 2x0.7 s", "wav2vec2", partial(_speech, 2, 0.7)),
    Case("T5-small encoder 1x64", "t5-encoder", partial(masked_text_inputs, 64)),
    Case("T5-small encoder 3x41", "t5-encoder", partial(masked_text_inputs, 41, 9, 30)),
    Case("T5-small first step", "t5-decoder", partial(_t5_step, 0, 64)),
    Case("T5-small 3 steps after 40", "t5-decoder", partial(_t5_step, 40, 41, 9, 30)),
    Case("distilgpt2 prompt of 50", "distilgpt2", partial(_distilgpt2_step, 1, 50, 0)),
    Case("distilgpt2 step after 200", "distilgpt2", partial(_distilgpt2_step, 1, 1, 200)),
    Case("Kokoro 12 phonemes", "kokoro", partial(_phonemes, 12), noisy_outputs=1),
    Case("Kokoro 40 phonemes", "kokoro", partial(_phonemes, 40), noisy_outputs=1),
    *(
        Case(title, f"light-{name}", partial(image_inputs, 1))
        for name, title in LIGHT_MODELS.items()
    ),
)
