"""SmolLM2-135M answers with 32 tokens."""

from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

model = ORTModelForCausalLM.from_pretrained("smollm")
tokenizer = AutoTokenizer.from_pretrained("smollm")
chat = [{"role": "user", "content": "Explain what a compiler does."}]


def run() -> list[object]:
    inputs = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    return [model.generate(**inputs, max_new_tokens=32, do_sample=False)]
