"""The built-in ONNX models, fetched or exported once into the user's cache."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
from onnx import helper

from lissom.frontend import hub
from lissom.processes.worker import call_in_child
from lissom.runtime.paths import cache_folder
from lissom.suite.builtin import image_networks, networks, programs
from lissom.suite.builtin.light import LIGHT_MODELS, make_light
from lissom.suite.builtin.operators import OPERATOR_CASES
from lissom.suite.scratch import scratch_folder

BERT_SIZES = {"tiny": (2, 128), "mini": (4, 256), "medium": (8, 512), "base": (12, 768)}
"""Layers and hidden size."""
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRANSFORMERS = {
    "bert": ("google-bert/bert-base-uncased", "BertModel"),
    "resnet": ("microsoft/resnet-50", "ResNetForImageClassification"),
    "vit": ("google/vit-base-patch16-224", "ViTForImageClassification"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "Wav2Vec2ForCTC"),
}
"""The repository and the class, for the models that are exported as `transformers` loads them."""
_SEEDED_FAMILIES = (
    *("conformer", "deberta", "efficientnet", "hifigan"),
    *("mobilevit", "modernbert", "segformer"),
)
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
        # The folder appears whole or not at all.
        with scratch_folder(folder.parent) as scratch:
            staged = scratch / name
            staged.mkdir()
            MODELS[name](staged / _MODEL_FILE)
            try:
                staged.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another process got there first
                    raise
    return folder / _MODEL_FILE


def transformers_model(name: str) -> str:
    """One of `TRANSFORMERS`, as `folder:class`."""
    repository, kind = TRANSFORMERS[name]
    return f"{_fetch_checkpoint(repository)}:{kind}"


def _copy_minilm(file: str, destination: Path) -> None:
    shutil.copyfile(hub.resolve(f"hf://Xenova/all-MiniLM-L6-v2/onnx/{file}"), destination)


def _make_qdq_resnet(destination: Path) -> None:
    _export("quantize.quantize_classifier", model_path("resnet"), destination)


def _make_kokoro(destination: Path) -> None:
    model = onnx.load(hub.resolve(_KOKORO))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, _KOKORO_BEFORE_NOISE))
    onnx.save(model, destination)


def _exported(function: str, repository: str) -> Callable[[Path], None]:
    return lambda destination: _export(function, _fetch_checkpoint(repository), destination)


def _saved(make: Callable[..., onnx.ModelProto], *arguments: object) -> Callable[[Path], None]:
    return lambda destination: onnx.save(make(*arguments), destination)


def _fetch_checkpoint(repository: str) -> Path:
    hub.resolve(f"hf://{repository}/config.json")
    return hub.resolve(f"hf://{repository}/model.safetensors").parent


def _export(function: str, *paths: Path) -> None:
    """Calls a function of this package, given as `module.name`, in a new process.

    PyTorch's threads and memory must not stay in this one.
    """
    call_in_child(f"{__package__}.{function}", *paths)


MODELS: dict[str, Callable[[Path], None]] = {
    "minilm": partial(_copy_minilm, "model.onnx"),
    "minilm-quantized": partial(_copy_minilm, "model_quantized.onnx"),
    "resnet-qdq": _make_qdq_resnet,
    **{name: _exported(f"export.export_{name}", x) for name, (x, _) in TRANSFORMERS.items()},
    "mobilenet": partial(_export, "export.export_mobilenet"),
    "lstm": _saved(networks.lstm),
    "loop": _saved(programs.loop),
    "one-operator": _saved(programs.one_operator),
    "resnet6": _saved(networks.resnet, (16, 32), 1),
    "resnet18": _saved(networks.resnet),
    "resnet18-3d": _saved(networks.resnet_3d),
    "mobilenet-v2": _saved(networks.mobilenet_v2),
    "mobilenet-v3": _saved(networks.mobilenet_v3),
    "text-detector": _saved(networks.text_detector),
    "dcgan": _saved(networks.dcgan),
    **{f"bert-{name}": _saved(networks.bert, *size) for name, size in BERT_SIZES.items()},
    **{f"operator-{name}": _saved(case.model) for name, case in OPERATOR_CASES.items()},
    "detr": _exported("export.export_detr", "facebook/detr-resnet-50"),
    "t5-encoder": _exported("export_decoders.export_t5_encoder", "google-t5/t5-small"),
    "t5-decoder": _exported("export_decoders.export_t5_decoder", "google-t5/t5-small"),
    "distilgpt2": _exported("export_decoders.export_distilgpt2", "distilbert/distilgpt2"),
    "smollm2": _exported("export_decoders.export_smollm2", SMOLLM2),
    "convnext": partial(_export, "export.export_convnext"),
    "swin": partial(_export, "export.export_swin"),
    "kokoro": _make_kokoro,
    "whisper-encoder": _exported("export_families.export_whisper_encoder", "openai/whisper-tiny"),
    **{name: partial(_export, f"export_families.export_{name}") for name in _SEEDED_FAMILIES},
    "yolo": _saved(image_networks.yolo),
    "unet": _saved(image_networks.unet),
    "esrgan": _saved(image_networks.esrgan),
    "nafnet": _saved(image_networks.nafnet),
    "vae-decoder": _saved(image_networks.vae_decoder),
    **{f"light-{name}": partial(make_light, name) for name in LIGHT_MODELS},
}
