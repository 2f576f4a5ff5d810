"""Exports one step of a language model, with its key/value cache as inputs and outputs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from lissom.suite.builtin.zoo import DISTILGPT2_CACHE, SMOLLM2_CACHE, T5_CACHE, CacheShape

# The exporter takes a size of 0 or 1 for a constant, and equal sizes for one symbol.
_BATCH, _NEW, _PAST, _SOURCE = 2, 3, 5, 7
_T5_OPTIONS = {"attn_implementation": "eager"}
"""The exporter fails on the strides of the default attention."""


def export_distilgpt2(checkpoint: Path, destination: Path) -> None:
    _export_causal(checkpoint, DISTILGPT2_CACHE, destination)


def export_smollm2(checkpoint: Path, destination: Path) -> None:
    _export_causal(checkpoint, SMOLLM2_CACHE, destination)


def _export_causal(checkpoint: Path, cache: CacheShape, destination: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    outputs = ["logits", *cache.names("present")]
    _export_step(model, _causal_step(model), _causal_inputs(cache), outputs, destination)


def causal_program(model: Any, cache: CacheShape) -> Any:
    """The same step through `torch.export`."""
    examples, axes = zip(*_causal_inputs(cache).values(), strict=True)
    shapes = tuple(dict.fromkeys(x, torch.export.Dim.DYNAMIC) for x in axes)
    module = _step_module(model, _causal_step(model))
    with torch.no_grad():
        return torch.export.export(module, (examples,), dynamic_shapes=(shapes,))


def _causal_step(model: Any) -> Callable[..., Any]:
    def step(input_ids: Any, attention_mask: Any, *past: Any) -> tuple[Any, ...]:
        result = model(input_ids, attention_mask=attention_mask, past_key_values=_cache(past))
        return result.logits, *_tensors(result.past_key_values)

    return step


def _causal_inputs(cache: CacheShape) -> "dict[str, _Input]":
    return {
        "input_ids": _tokens("new", _NEW),
        "attention_mask": _tokens("total", _PAST + _NEW),
        **_cache_inputs(cache, "past", _PAST),
    }


def export_t5_encoder(checkpoint: Path, destination: Path) -> None:
    model = transformers.T5EncoderModel.from_pretrained(checkpoint, **_T5_OPTIONS)
    _export_step(
        model,
        lambda ids, mask: model(ids, attention_mask=mask).last_hidden_state,
        {name: _tokens("source", _SOURCE) for name in ("input_ids", "attention_mask")},
        ["last_hidden_state"],
        destination,
    )


def export_t5_decoder(checkpoint: Path, destination: Path) -> None:
    """The keys and values of the source text come in ready, as they do after the first step."""
    model = transformers.T5ForConditionalGeneration.from_pretrained(checkpoint, **_T5_OPTIONS)

    def step(input_ids: Any, source_mask: Any, *cached: Any) -> tuple[Any, ...]:
        own, source = _cache(cached[: len(cached) // 2]), _cache(cached[len(cached) // 2 :])
        unread = torch.zeros(*source_mask.shape, model.config.d_model)
        result = model(
            decoder_input_ids=input_ids,
            attention_mask=source_mask,
            encoder_outputs=(unread,),
            past_key_values=transformers.EncoderDecoderCache(own, source),
        )
        return result.logits, *_tensors(own)

    inputs = {
        "input_ids": _tokens("new", _NEW),
        "source_mask": _tokens("source", _SOURCE),
        **_cache_inputs(T5_CACHE, "past", _PAST),
        **_cache_inputs(T5_CACHE, "source", _SOURCE),
    }
    _export_step(model, step, inputs, ["logits", *T5_CACHE.names("present")], destination)


_Input = tuple[Any, dict[int, str]]
"""An example, and the names of its dynamic axes."""


def _tokens(axis: str, length: int) -> _Input:
    return torch.ones(_BATCH, length, dtype=torch.int64), {0: "batch", 1: axis}


def _cache_inputs(cache: CacheShape, axis: str, length: int) -> dict[str, _Input]:
    shape = cache.shape(_BATCH, length)
    return {name: (torch.zeros(shape), {0: "batch", 2: axis}) for name in cache.names(axis)}


def _cache(tensors: Sequence[Any]) -> Any:
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache


def _tensors(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _step_module(model: Any, step: Callable[..., Any]) -> Any:
    module = torch.nn.ModuleDict({"model": model})
    module.forward = lambda inputs: step(*inputs)
    return module.eval()


def _export_step(
    model: Any,
    step: Callable[..., Any],
    inputs: dict[str, _Input],
    outputs: list[str],
    destination: Path,
) -> None:
    examples, axes = zip(*inputs.values(), strict=True)
    torch.onnx.export(
        _step_module(model, step),
        (examples,),
        destination,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=(axes,),
        verbose=False,
    )
