"""DistilBERT rates the sentiment of 8 sentences."""

from pathlib import Path

from optimum.onnxruntime import ORTModelForSequenceClassification
from transformers import AutoTokenizer, pipeline

model = ORTModelForSequenceClassification.from_pretrained("distilbert")
tokenizer = AutoTokenizer.from_pretrained("distilbert")
classifier = pipeline("text-classification", model=model, tokenizer=tokenizer)
sentences = Path("sentences.txt").read_text().splitlines()[:8]


def run() -> list[object]:
    answers = classifier(sentences)
    return [[x["label"] for x in answers], [x["score"] for x in answers]]
