"""Families of models that the zoo lacks, most on a small input and a large one."""

from collections.abc import Iterator
from functools import partial

from lissom.suite.builtin.feeds import Case, masked_text_inputs, one_tensor, picture_inputs


def _pictures(title: str, model: str, *sides: int, channels: int = 3) -> Iterator[Case]:
    for side in sides:
        inputs = partial(picture_inputs, 1, side, side, channels)
        yield Case(f"{title} 1x{side}x{side}", model, inputs)


def _texts(title: str, model: str, *lengths: int) -> Iterator[Case]:
    for length in lengths:
        yield Case(f"{title} 1x{length}", model, partial(masked_text_inputs, length))


def _spectrograms(title: str, model: str, name: str, *lengths: int) -> Iterator[Case]:
    for frames in lengths:
        yield Case(f"{title}, {frames:,} frames", model, one_tensor(name, 1, frames, 80))


FAMILIES = (
    Case(
        "Whisper-tiny encoder, 30 s", "whisper-encoder", one_tensor("input_features", 1, 80, 3000)
    ),
    *_spectrograms("Conformer", "conformer", "input_features", 100, 1500),
    *_spectrograms("HiFi-GAN", "hifigan", "spectrogram", 16, 300),
    *_texts("DeBERTa", "deberta", 16, 384),
    *_texts("ModernBERT", "modernbert", 16, 1024),
    *_pictures("EfficientNet-B0", "efficientnet", 224),
    *_pictures("MobileViT-S", "mobilevit", 256),
    *_pictures("YOLOv8n", "yolo", 320, 640),
    *_pictures("SegFormer-B0", "segformer", 128, 512),
    *_pictures("U-Net", "unet", 64, 512),
    *_pictures("ESRGAN", "esrgan", 32, 128),
    *_pictures("NAFNet", "nafnet", 64, 384),
    *_pictures("VAE decoder", "vae-decoder", 8, 32, channels=4),
)
