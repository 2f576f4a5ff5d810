"""Compiles a sentence encoder once, then embeds sentences of several lengths with it."""

import itertools
import re
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import lissom
from lissom.frontend import hub

MINILM = "hf://Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat naps.",
    "The kitten is fast asleep on the warm windowsill.",
    "Shares fell sharply.",
    "The stock market dropped on Monday after the central bank raised interest rates again.",
    (
        "A compiler turns a neural network into machine code, so that it runs fast on the "
        "processor at hand, whatever the size of its input."
    ),
]

Tokenize = Callable[[str], list[int]]


def main() -> None:
    model: Path | onnx.ModelProto
    try:
        model, tokenize = fetch_minilm()
        print("Model: MiniLM-L6, from the Hugging Face hub.")
    except hub.HubUnreachableError as error:
        model, tokenize = build_stand_in()
        print(f"Cannot fetch MiniLM: {error}.")
        print("Model: a small encoder with random weights. Its similarities reflect shared words,")
        print("not meaning.")

    start = time.perf_counter()
    vm = lissom.VirtualMachine(lissom.compile(model))
    print(f"Compiled once, for every length, in {time.perf_counter() - start:.1f} s.\n")

    print("   tokens      ms  sentence")
    embeddings = []
    for number, sentence in enumerate(SENTENCES, 1):
        tokens = tokenize(sentence)
        embeddings.append(embed(vm, tokens))
        seconds = lissom.time_evaluator(embed, lissom.cpu(), repeat=3)(vm, tokens).median
        print(f"{number}  {len(tokens):6}  {seconds * 1e3:6.2f}  {sentence}")

    print("\nCosine similarity, closest first:")
    pairs = itertools.combinations(enumerate(embeddings, 1), 2)
    similarities = [(float(a @ b), first, second) for (first, a), (second, b) in pairs]
    for similarity, first, second in sorted(similarities, reverse=True):
        print(f"{first} and {second}  {similarity:5.2f}")


def embed(vm: lissom.VirtualMachine, tokens: list[int]) -> NDArray[np.float32]:
    """The mean of the tokens' hidden states, scaled to length one."""
    ids = np.array([tokens])
    hidden = vm.run(
        input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids)
    )
    mean: NDArray[np.float32] = np.asarray(hidden)[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def fetch_minilm() -> tuple[Path, Tokenize]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub.resolve(f"{MINILM}/tokenizer.json")))
    tokenizer.no_padding()  # each sentence runs at its own length
    return hub.resolve(f"{MINILM}/onnx/model.onnx"), lambda text: tokenizer.encode(text).ids


def build_stand_in() -> tuple[onnx.ModelProto, Tokenize]:
    """One layer of self-attention over hashed words."""
    vocabulary, width = 4096, 128
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, width**-0.5, (width, width)) for name in ("wq", "wk", "wv")}
    weights |= {
        "table": rng.normal(0, 1, (vocabulary, width)),
        "scale": np.array(width**-0.5),
        "gain": np.ones(width),
    }
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["x"]),
        *(helper.make_node("MatMul", ["x", f"w{name}"], [name]) for name in "qkv"),
        helper.make_node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["q", "kt"], ["products"]),
        helper.make_node("Mul", ["products", "scale"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["attention"]),
        helper.make_node("MatMul", ["attention", "v"], ["context"]),
        helper.make_node("Add", ["x", "context"], ["residual"]),
        helper.make_node("LayerNormalization", ["residual", "gain"], ["hidden"]),
    ]
    graph = helper.make_graph(
        nodes,
        "stand_in",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])],
        [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "length", width])],
        [numpy_helper.from_array(array.astype(np.float32), key) for key, array in weights.items()],
    )

    def tokenize(text: str) -> list[int]:
        return [zlib.crc32(word.encode()) % vocabulary for word in re.findall(r"\w+", text.lower())]

    opset = helper.make_opsetid("", 17)
    return helper.make_model_gen_version(graph, opset_imports=[opset]), tokenize


if __name__ == "__main__":
    main()
