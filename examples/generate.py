"""Generates text with a Llama-style model. The prompt and all new tokens take one call of the VM.

python examples/generate.py "What is a compiler?" --precision int8
"""

import argparse
import json
import time
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import lissom
from lissom import ops

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"

Heads: TypeAlias = lissom.f32["n", "heads", "size"]
Caches = TypeVar("Caches", bound=Any)
"""A tuple with each layer's keys and values."""


@dataclass(frozen=True)
class Llama:
    generate: Any
    """`(prompt, limit)`: up to `limit` tokens, each the likeliest, ending with the end token."""
    score: Any
    """`(tokens)`: the logits that follow each of them."""


def llama(config: dict[str, Any], checkpoint: dict[str, np.ndarray]) -> Llama:
    weights = {name: array.astype(np.float32) for name, array in checkpoint.items()}
    width, shared = config["hidden_size"], config["num_key_value_heads"]
    group, size = config["num_attention_heads"] // shared, width // config["num_attention_heads"]
    epsilon, end = config["rms_norm_eps"], config["eos_token_id"]
    frequencies = (config["rope_theta"] ** (-np.arange(0, size, 2) / size)).astype(np.float32)
    embeddings, last_norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
    vocabulary = weights.get("lm_head.weight", embeddings).T
    parts = [f"self_attn.{x}_proj" for x in "qkvo"] + [
        f"mlp.{x}_proj" for x in ("gate", "up", "down")
    ]
    layers = [
        tuple(
            weights[f"model.layers.{number}.{part}.weight"].T
            for part in ("input_layernorm", "post_attention_layernorm", *parts)
        )
        for number in range(config["num_hidden_layers"])
    ]
    empty = (np.zeros((shared, 0, size), np.float32),) * 2
    no_past = (empty,) * len(layers)

    @lissom.function
    def normalized(
        x: lissom.f32["n", "width"], gain: lissom.f32["width"]
    ) -> lissom.f32["n", "width"]:
        return x / ops.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gain

    @lissom.function
    def rotated(x: Heads, angles: lissom.f32["n", 1, "half"]) -> Heads:
        low, high = x[..., : size // 2], x[..., size // 2 :]
        cos, sin = ops.cos(angles), ops.sin(angles)
        return ops.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)

    @lissom.function
    def forward(tokens: lissom.i64["n"], caches: Caches) -> tuple[lissom.f32["n", "width"], Caches]:
        """The states of `tokens`, which follow those in the caches, and the longer caches."""
        count, seen = len(tokens), caches[0][0].shape[1]
        positions = seen + ops.arange(count)
        angles = positions.astype(np.float32)[:, None, None] * frequencies
        # The heads that share their keys are rows of one matrix: `group` rows for each token.
        is_visible = (
            ops.arange(seen + count) <= (seen + ops.arange(count * group) // group)[:, None]
        )
        x, grown = embeddings[tokens], caches[:0]
        for layer, cache in zip(layers, caches):  # noqa: B905
            first_norm, second_norm, query, key, value, output, gate, up, down = layer
            h = normalized(x, first_norm)
            new_keys = rotated((h @ key).reshape(count, shared, size), angles)
            new_values = (h @ value).reshape(count, shared, size)
            # These append in place, since nothing holds on to a longer cache.
            keys = ops.concatenate([cache[0], new_keys.transpose(1, 0, 2)], axis=1)
            values = ops.concatenate([cache[1], new_values.transpose(1, 0, 2)], axis=1)
            grown = (*grown, (keys, values))

            queries = rotated((h @ query).reshape(count, shared * group, size), angles)
            rows = queries.reshape(count, shared, group, size).transpose(1, 0, 2, 3)
            scores = rows.reshape(shared, count * group, size) @ keys.mT * size**-0.5
            mixed = ops.softmax(ops.where(is_visible, scores, -np.inf)) @ values
            mixed = mixed.reshape(shared, count, group * size).transpose(1, 0, 2)
            x = x + mixed.reshape(count, width) @ output

            h = normalized(x, second_norm)
            opening = h @ gate
            x = x + (opening * ops.sigmoid(opening) * (h @ up)) @ down
        return x, grown

    @lissom.function
    def generate(prompt: lissom.i64["given"], limit: int) -> lissom.i64["new"]:
        tokens, caches, answer = prompt, no_past, prompt[:0]
        while len(answer) < limit:
            states, caches = forward(tokens, caches)
            tokens = (normalized(states[-1:], last_norm) @ vocabulary).argmax(-1)
            answer = ops.concatenate([answer, tokens])
            if tokens[0] == end:
                break
        return answer

    @lissom.function
    def score(tokens: lissom.i64["length"]) -> lissom.f32["length", "vocabulary"]:
        return normalized(forward(tokens, no_past)[0], last_norm) @ vocabulary

    return Llama(generate, score)


def download(model: str = MODEL) -> tuple[Llama, Tokenizer]:
    with open(hf_hub_download(model, "config.json")) as file:  # noqa: PTH123
        config = json.load(file)
    functions = llama(config, load_file(hf_hub_download(model, "model.safetensors")))
    return functions, Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="What is a compiler?")
    parser.add_argument("--precision", default="f32", choices=["f32", "bf16", "int8", "int4"])
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    options = parser.parse_args()

    model, tokenizer = download()
    vm = lissom.VirtualMachine(lissom.compile(model.generate, precision=options.precision))
    prompt = np.array(tokenizer.encode(CHAT.format(options.question)).ids)
    start = time.perf_counter()
    answer = vm.run(prompt, options.tokens).numpy()
    seconds = time.perf_counter() - start
    print(tokenizer.decode(answer))
    print(f"\n{len(answer)} tokens after {len(prompt)}, {len(answer) / seconds:.0f} a second")


if __name__ == "__main__":
    main()
