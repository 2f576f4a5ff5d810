"""The written networks of the preset `families`, at sizes that it does not time."""

import pytest

from lissom.suite.builtin.feeds import picture_inputs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("yolo", (2, 64, 96)),
        ("unet", (2, 16, 48)),
        ("esrgan", (2, 7, 13)),
        ("nafnet", (2, 8, 40)),
        ("vae-decoder", (2, 3, 5, 4)),
    ],
)
def test_it_matches_onnx_runtime(compiled, model: str, size: tuple[int, ...]) -> None:
    assert compiled(model, "host").error(picture_inputs(*size)) <= 1e-4
