"""MiniLM embeds 16 passages in one batch."""

from pathlib import Path

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(
    NAME, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=NAME), dim=384
)
model = TextEmbedding(NAME, specific_model_path="minilm-xenova")
passages = Path("passages.txt").read_text().splitlines()[:16]


def run() -> list[object]:
    return list(model.embed(passages))
