"""Makes the programs' models and inputs in the current folder, with ONNX Runtime on the path."""

import functools
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

_RATE = 16_000
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _paragraphs() -> dict[str, str]:
    """The prose of Python's help text, in a fixed random order, with each paragraph's topic."""
    found = [
        (" ".join(paragraph.split()), topic)
        for topic, text in topics.items()
        for paragraph in text.encode("ascii", "ignore").decode().split("\n\n")
        if paragraph[:1].isupper() and 150 < len(paragraph) < 600
    ]
    return dict(found[n] for n in np.random.default_rng(0).permutation(len(found)))


def _sentences() -> list[str]:
    sentences = (x for paragraph in _paragraphs() for x in re.split(r"(?<=\.) ", paragraph))
    return [x for x in sentences if re.fullmatch(r"[A-Z][a-z ,]{40,120}\.", x)]


def _xenova(path: Path) -> None:
    patterns = ["*.json", "onnx/model.onnx"]
    shutil.copytree(snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=patterns), path)


def _sentence_transformer(path: Path) -> None:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx")
    model.save_pretrained(str(path))


def _export(name: str, task: str, path: Path) -> None:
    """As `optimum-cli export onnx` does."""
    from optimum.exporters.onnx import main_export

    main_export(name, path, task=task, do_validation=False)


def _voice(path: Path) -> None:
    path.mkdir()
    for suffix in ("", ".json"):
        source = hf_hub_download("rhasspy/piper-voices", _VOICE + suffix)
        shutil.copy(source, path / f"voice.onnx{suffix}")


def _speech(path: Path) -> None:
    """A minute of sentences, with pauses and a little noise."""
    from piper import PiperVoice, SynthesisConfig
    from scipy.signal import resample_poly

    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    parts = []
    for chunk in PiperVoice.load("voice/voice.onnx").synthesize(
        " ".join(_sentences()[:14]), config
    ):
        parts += [resample_poly(chunk.audio_float_array, _RATE, chunk.sample_rate), np.zeros(_RATE)]
    audio = np.resize(np.concatenate(parts), 60 * _RATE)
    np.save(path, (audio + np.random.default_rng(0).normal(0, 1e-3, len(audio))).astype(np.float32))


def _image(path: Path) -> None:
    path.write_bytes(resources.files("skimage.data").joinpath(path.name).read_bytes())


def _files(path: Path) -> None:
    """Files of several types, from Python's library and from the other programs."""
    path.mkdir()
    sources = [
        *sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))[:5],
        *sorted(Path(sysconfig.get_path("include")).glob("*.h"))[:4],
        *map(Path, ("page.png", "astronaut.png", "passages.txt", "speech.npy", "table.npz")),
        *map(Path, ("minilm/README.md", "minilm/config.json")),
    ]
    for source in sources:
        shutil.copy(source, path)


def _text_pipeline(path: Path) -> None:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    paragraphs = _paragraphs()
    names, counts = np.unique(list(paragraphs.values()), return_counts=True)
    common = set(names[np.argsort(-counts, kind="stable")[:9]])
    labels = [topic if topic in common else "other" for topic in paragraphs.values()]
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression())
    model.fit(list(paragraphs), labels)
    # The default locale, en_US.UTF-8, is not on every machine.
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
    inputs = [("text", StringTensorType([None, 1]))]
    path.write_bytes(to_onnx(model, initial_types=inputs, options=options).SerializeToString())


def _table(rows: int, seed: int) -> dict[str, Any]:
    """Made-up customers."""
    rng = np.random.default_rng(seed)
    return {
        "plan": rng.choice(["free", "basic", "team", "enterprise"], rows),
        "country": rng.choice([f"country {n}" for n in range(30)], rows),
        "device": rng.choice(["phone", "tablet", "desktop"], rows),
        "age": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(40, 12, rows)).astype("f4"),
        "spending": rng.lognormal(3, 1, rows).astype("f4"),
        "visits": rng.poisson(8, rows).astype("f4"),
    }


def _table_pipeline(path: Path) -> None:
    import pandas as pd
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    table = _table(5000, seed=0)
    categories = [name for name, column in table.items() if column.dtype.kind == "U"]
    numbers = [name for name in table if name not in categories]
    loyalty = np.log(table["spending"]) + table["visits"] / 4 - 2 * (table["plan"] == "free")
    labels = np.where(loyalty + np.random.default_rng(0).normal(size=5000) > 4, "stays", "leaves")
    features = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories),
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
    )
    # An odd number of trees cannot tie. ONNX Runtime's label for a tie changes with its threads.
    model = make_pipeline(features, RandomForestClassifier(101, random_state=0))
    model.fit(pd.DataFrame(table), labels)
    inputs = [
        (x, (FloatTensorType if x in numbers else StringTensorType)([None, 1])) for x in table
    ]
    path.write_bytes(to_onnx(model, initial_types=inputs).SerializeToString())


_MAKERS: dict[str, Callable[[Path], object]] = {
    "passages.txt": lambda path: path.write_text("\n".join(_paragraphs())),
    "sentences.txt": lambda path: path.write_text("\n".join(_sentences())),
    "page.png": _image,
    "astronaut.png": _image,
    "voice": _voice,
    "speech.npy": _speech,
    "text.onnx": _text_pipeline,
    "table.onnx": _table_pipeline,
    "table.npz": lambda path: np.savez(path, **{k: x[:, None] for k, x in _table(1000, 1).items()}),
    "minilm-xenova": _xenova,
    "minilm": _sentence_transformer,
    "files": _files,
    "distilbert": functools.partial(
        _export, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"
    ),
    "smollm": functools.partial(
        _export, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"
    ),
    "whisper": functools.partial(
        _export, "openai/whisper-tiny", "automatic-speech-recognition-with-past"
    ),
}
"""In an order in which each finds what it reads."""


def main() -> None:
    for name, make in _MAKERS.items():
        if not Path(name).exists():
            print(f"making {name}", flush=True)
            with tempfile.TemporaryDirectory(dir=Path.cwd()) as draft:
                make(Path(draft, name))
                Path(draft, name).rename(name)


if __name__ == "__main__":
    main()
