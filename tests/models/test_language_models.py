"""examples/generate.py against PyTorch, and quantised and cached models from the hub."""

import numpy as np
import onnx
import pytest
import torch
import transformers

import lissom
from examples import generate
from lissom.frontend import hub
from lissom.measure.comparison import relative_error
from lissom.suite.builtin.feeds import text_inputs
from lissom.suite.builtin.models import model_path
from support.hub import skip_without_hub
from support.onnx_models import engine_of, onnx_runtime


def greedy(model, prompt, limit):
    tokens = model.generate(torch.tensor(prompt)[None], do_sample=False, max_new_tokens=limit)
    return tokens[0, len(prompt) :].tolist()


def test_a_small_llama_gives_the_greedy_tokens_of_pytorch():
    config = {
        "vocab_size": 30,
        "hidden_size": 96,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "initializer_range": 0.3,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "eos_token_id": 2,
    }
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).eval()
    weights = {name: x.numpy() for name, x in model.state_dict().items()}
    vm = lissom.VirtualMachine(lissom.compile(generate.llama(config, weights).generate))
    lengths = set()
    for size in (1, 2, 5, 9, 33, 70):
        prompt = np.random.default_rng(size).integers(3, 30, size)
        tokens = vm.run(prompt, 40).numpy().tolist()
        assert tokens == greedy(model, prompt, 40)
        lengths.add(len(tokens))
    assert min(lengths) < max(lengths) == 40, "both the end token and the limit are reached"


@pytest.mark.slow
def test_smollm2_gives_the_greedy_tokens_of_pytorch():
    with skip_without_hub():
        hub.resolve(f"hf://{generate.MODEL}/model.safetensors")
    llama, tokenizer = generate.download()
    model = transformers.LlamaForCausalLM.from_pretrained(generate.MODEL, dtype=torch.float32)
    prompt = np.array(tokenizer.encode(generate.CHAT.format("What is a compiler?")).ids)
    tokens = lissom.VirtualMachine(lissom.compile(llama.generate)).run(prompt, 60).numpy()
    assert tokens.tolist() == greedy(model, prompt, 60)


@pytest.mark.slow
def test_quantised_minilm_is_as_near_the_original_as_in_onnx_runtime():
    with skip_without_hub():
        original, quantized = (onnx.load(model_path(x)) for x in ("minilm", "minilm-quantized"))
    engines = engine_of(lissom.compile(quantized)), onnx_runtime(quantized), onnx_runtime(original)
    feed = text_inputs([128, 128, 128])
    ours, theirs, right = (engine(feed)[0] for engine in engines)
    assert np.linalg.norm(ours - right) < 1.05 * np.linalg.norm(theirs - right)
    assert relative_error([ours], [right]) < 0.15
