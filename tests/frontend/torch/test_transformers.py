"""Tiny seeded configurations of real architectures, with dynamic batch and length."""

import pytest
import torch
import transformers

from support.torch_programs import assert_like_eager, exported, vm_for

pytestmark = pytest.mark.slow

SMALL = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "use_cache": False,
}
MODELS = {
    "bert": lambda: transformers.BertModel(transformers.BertConfig(**SMALL)),
    "mixtral": lambda: transformers.MixtralForCausalLM(
        transformers.MixtralConfig(num_key_value_heads=2, num_local_experts=3, **SMALL)
    ),
}


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, (length + 1) // 2 :] = 0
    return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask}


@pytest.mark.parametrize("name", MODELS)
def test_like_eager(name):
    torch.manual_seed(0)
    model, example = MODELS[name]().eval(), tokens(2, 5)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    vm = vm_for(exported(model, dynamic=dict.fromkeys(example, sizes), **example))
    for batch, length in [(1, 1), (3, 19)]:
        assert_like_eager(vm, model, **tokens(batch, length))
