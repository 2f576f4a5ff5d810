"""MiniLM embeds 16 sentences, one at a time."""

from pathlib import Path

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("minilm", backend="onnx")
queries = Path("sentences.txt").read_text().splitlines()[:16]


def run() -> list[object]:
    return [model.encode(query) for query in queries]
