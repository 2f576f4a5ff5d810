"""The eight standard cases: a model and seeded inputs for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lissom.measure.engines import Inputs
from lissom.suite.builtin.networks import LSTM_INPUT_SIZE, VOCABULARY_SIZE

Calls: TypeAlias = dict[str, Any] | list[dict[str, Any]]

_PAD, _CLS, _SEP, _FIRST_WORD = 0, 101, 102, 999


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    """A key of `models.MODELS`, or `tree-lstm`."""
    make_inputs: Callable[[], Calls]
    noisy_outputs: int = 0
    """How many of the first outputs depend on noise, so that only their shapes can match."""
    reference: str | None = None
    """The model whose outputs count as right, if it is another."""


def text_inputs(lengths: Sequence[int]) -> Inputs:
    """One row of random words for each length, framed and padded as a tokenizer would."""
    shape = (len(lengths), max(lengths))
    last = np.array(lengths)[:, None] - 1
    position = np.arange(shape[1])
    words = np.random.default_rng(shape).integers(_FIRST_WORD, VOCABULARY_SIZE, shape)
    input_ids = np.select(
        [position > last, position == 0, position == last], [_PAD, _CLS, _SEP], words
    )
    return {
        "input_ids": input_ids,
        "attention_mask": (position <= last).astype(np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def masked_text_inputs(*lengths: int) -> Inputs:
    text = text_inputs(lengths)
    return {name: text[name] for name in ("input_ids", "attention_mask")}


def picture_inputs(batch: int, height: int, width: int, channels: int = 3) -> Inputs:
    return {"pixel_values": normal(batch, channels, height, width)}


def image_inputs(batch: int) -> Inputs:
    return picture_inputs(batch, 224, 224)


def sequence_inputs(steps: int) -> Inputs:
    return {"X": normal(steps, 1, LSTM_INPUT_SIZE)}


def one_tensor(name: str, *shape: int) -> Callable[[], Calls]:
    return lambda: {name: normal(*shape)}


def normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


CASES = (
    Case("MiniLM-L6 1x16", "minilm", partial(text_inputs, [16])),
    Case("MiniLM-L6 1x128", "minilm", partial(text_inputs, [128])),
    Case("MiniLM-L6 8x61", "minilm", partial(text_inputs, [61, 48, 55, 23, 60, 37, 12, 44])),
    Case("BERT-base 1x27", "bert", partial(text_inputs, [27])),
    Case("BERT-base 1x128", "bert", partial(text_inputs, [128])),
    Case("ResNet-50 1x224x224", "resnet", partial(image_inputs, 1)),
    Case("MobileNetV2 1x224x224", "mobilenet", partial(image_inputs, 1)),
    Case("LSTM 300-512, 27 steps", "lstm", partial(sequence_inputs, 27)),
)
