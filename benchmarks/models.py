"""The models of the benchmarks, fetched or exported once into the user's cache."""

import multiprocessing
import pkgutil
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.light import LIGHT_MODELS, make_light
from lissom.frontend import hub
from lissom.runtime.paths import cache_folder

LSTM_INPUT_SIZE = 300
LSTM_HIDDEN_SIZE = 512
_MODEL_FILE = "model.onnx"
_KOKORO = "hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"
_KOKORO_BEFORE_NOISE = (
    "/encoder/F0_proj/Conv_output_0",
    "/encoder/N_proj/Conv_output_0",
    "/decoder/decoder/decode.3/Div_4_output_0",
)
"""The pitch, the energy, and the features from which the vocoder starts."""


def model_path(name: str) -> Path:
    """The ONNX file of one of `MODELS`, made on first use. Its folder holds that model alone."""
    folder = Path(cache_folder(), "benchmark-models", name)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The folder appears whole or not at all, so an interrupted export leaves nothing behind.
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            staged = Path(scratch) / name
            staged.mkdir()
            MODELS[name](staged / _MODEL_FILE)
            try:
                staged.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another process got there first
                    raise
    return folder / _MODEL_FILE


def model_bytes(name: str) -> int:
    """The size of the model with its external data, nearly all of which is weights."""
    return sum(file.stat().st_size for file in model_path(name).parent.iterdir())


def _make_minilm(destination: Path) -> None:
    shutil.copyfile(hub.resolve("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"), destination)


def _make_kokoro(destination: Path) -> None:
    model = onnx.load(hub.resolve(_KOKORO))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, _KOKORO_BEFORE_NOISE))
    onnx.save(model, destination)


def _exported(function: str, repository: str) -> Callable[[Path], None]:
    return lambda destination: _export(function, _fetch_checkpoint(repository), destination)


def _make_lstm(destination: Path) -> None:
    rng = np.random.default_rng(0)
    gates = 4 * LSTM_HIDDEN_SIZE
    shapes = {
        "W": (1, gates, LSTM_INPUT_SIZE),
        "R": (1, gates, LSTM_HIDDEN_SIZE),
        "B": (1, 2 * gates),
    }
    bound = LSTM_HIDDEN_SIZE**-0.5  # as PyTorch initialises an LSTM
    weights = [
        numpy_helper.from_array(rng.uniform(-bound, bound, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["X", *shapes], ["Y"], "lstm", hidden_size=LSTM_HIDDEN_SIZE)],
        "lstm",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, ["steps", 1, LSTM_INPUT_SIZE])],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, ["steps", 1, 1, LSTM_HIDDEN_SIZE])],
        weights,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, destination)


def _fetch_checkpoint(repository: str) -> Path:
    hub.resolve(f"hf://{repository}/config.json")
    return hub.resolve(f"hf://{repository}/model.safetensors").parent


def _export(function: str, *paths: Path) -> None:
    """Calls a function of this package, given as `module.name`, in a new process.

    PyTorch's threads and memory must not stay in the process that does the timing.
    """
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        pool.submit(_export_here, function, *paths).result()


def _export_here(function: str, *paths: Path) -> None:
    pkgutil.resolve_name(f"benchmarks.{function}")(*paths)


MODELS: dict[str, Callable[[Path], None]] = {
    "minilm": _make_minilm,
    "bert": _exported("export.export_bert", "google-bert/bert-base-uncased"),
    "resnet": _exported("export.export_resnet", "microsoft/resnet-50"),
    "mobilenet": partial(_export, "export.export_mobilenet"),
    "lstm": _make_lstm,
    "vit": _exported("export.export_vit", "google/vit-base-patch16-224"),
    "detr": _exported("export.export_detr", "facebook/detr-resnet-50"),
    "wav2vec2": _exported("export.export_wav2vec2", "facebook/wav2vec2-base-960h"),
    "t5-encoder": _exported("export_decoders.export_t5_encoder", "google-t5/t5-small"),
    "t5-decoder": _exported("export_decoders.export_t5_decoder", "google-t5/t5-small"),
    "distilgpt2": _exported("export_decoders.export_distilgpt2", "distilbert/distilgpt2"),
    "convnext": partial(_export, "export.export_convnext"),
    "swin": partial(_export, "export.export_swin"),
    "kokoro": _make_kokoro,
    **{f"light-{name}": partial(make_light, name) for name in LIGHT_MODELS},
}
