"""Well-known architectures as ONNX graphs, with seeded weights that keep values near unit scale.

Batch norms are folded into the convolutions, as an exporter leaves them.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lissom.suite.builtin.net import Feature, Net

VOCABULARY_SIZE = 30522
"""BERT's, which MiniLM shares."""
LSTM_INPUT_SIZE, _LSTM_HIDDEN = 300, 512
_CLASSES, _POSITIONS, _HEAD_SIZE = 1000, 512, 64

_V2_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)
"""Expansion, channels, blocks and stride."""
_V3_BLOCKS = (
    *((3, 16, 16, 1), (3, 64, 24, 2), (3, 72, 24, 1), (5, 72, 40, 2), (5, 120, 40, 1)),
    *((5, 120, 40, 1), (3, 240, 80, 2), (3, 200, 80, 1), (3, 184, 80, 1), (3, 184, 80, 1)),
    *((3, 480, 112, 1), (3, 672, 112, 1), (5, 672, 160, 2), (5, 960, 160, 1), (5, 960, 160, 1)),
)
"""Taps, inner channels, channels and stride."""
_V3_FIRST_SWISH, _V3_FIRST_WIDE_GATE = 6, 10
_DETECTOR_STAGES = ((3, 48, 2), (3, 96, 2), (5, 192, 5), (5, 384, 4))
"""Taps, channels and blocks. Each stage halves the picture."""
_PYRAMID_CHANNELS = 96


def resnet(widths: Sequence[int] = (64, 128, 256, 512), blocks: int = 2) -> onnx.ModelProto:
    net = Net()
    x = net.conv(net.input("pixel_values", ["batch", 3, "height", "width"]), widths[0], 7, 2)
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return _residual_stages(net, x, widths, blocks)


def resnet_3d() -> onnx.ModelProto:
    net = Net(rank=3)
    x = net.conv(net.input("video", ["batch", 3, 16, 112, 112]), 64, (3, 7, 7), (1, 2, 2))
    return _residual_stages(net, x, (64, 128, 256, 512), 2)


def _residual_stages(net: Net, x: Feature, widths: Sequence[int], blocks: int) -> onnx.ModelProto:
    for width in (width for width in widths for _ in range(blocks)):
        stride = 1 if width == x.channels else 2
        y = net.conv(net.conv(x, width, 3, stride), width, 3, then=None)
        skip = x if stride == 1 else net.conv(x, width, 1, stride, then=None)
        x = net.op("Relu", net.op("Add", y, skip))
    return net.finish(net.dense(net.pooled(x), _CLASSES))


def mobilenet_v2() -> onnx.ModelProto:
    net = Net()
    x = net.conv(net.input("pixel_values", ["batch", 3, 224, 224]), 32, 3, 2, then="Relu6")
    for expansion, channels, blocks, first_stride in _V2_STAGES:
        for stride in [first_stride, *[1] * (blocks - 1)]:
            x = _inverted_residual(net, x, (3, expansion * x.channels, channels, stride), "Relu6")
    return net.finish(net.dense(net.pooled(net.conv(x, 1280, then="Relu6")), _CLASSES))


def mobilenet_v3() -> onnx.ModelProto:
    """The large one."""
    net = Net()
    x = net.conv(net.input("pixel_values", ["batch", 3, 224, 224]), 16, 3, 2, then="HardSwish")
    for number, block in enumerate(_V3_BLOCKS):
        activation = "HardSwish" if number >= _V3_FIRST_SWISH else "Relu"
        is_gated = block[0] == 5 or number >= _V3_FIRST_WIDE_GATE
        x = _inverted_residual(net, x, block, activation, is_gated)
    x = net.dense(net.pooled(net.conv(x, 960, then="HardSwish")), 1280)
    return net.finish(net.dense(net.op("HardSwish", x), _CLASSES))


def _inverted_residual(
    net: Net, x: Feature, block: Sequence[int], activation: str, is_gated: bool = False
) -> Feature:
    taps, inner, channels, stride = block
    y = x if inner == x.channels else net.conv(x, inner, then=activation)
    y = net.conv(y, inner, taps, stride, groups=inner, then=activation)
    if is_gated:
        y = _squeeze_and_excite(net, y)
    y = net.conv(y, channels, then=None)
    return net.op("Add", x, y) if (stride, channels) == (1, x.channels) else y


def _squeeze_and_excite(net: Net, x: Feature) -> Feature:
    squeezed = net.conv(net.op("GlobalAveragePool", x), math.ceil(x.channels / 32) * 8)
    return net.op("Mul", x, net.conv(squeezed, x.channels, then="HardSigmoid"))


def text_detector() -> onnx.ModelProto:
    """Gives each pixel's chance of being text. The height and the width are multiples of 32."""
    net = Net()

    def scaled(x: Feature) -> Feature:
        """Each layer learns a scale and a shift of its own."""
        return net.op("Add", net.op("Mul", x, 1.1 + net.weights(0.05, 1)), net.weights(0.05, 1))

    def block(x: Feature, taps: int, channels: int, stride: int, is_gated: bool = False) -> Feature:
        x = scaled(net.conv(x, x.channels, taps, stride, groups=x.channels, then="HardSwish"))
        x = _squeeze_and_excite(net, x) if is_gated else x
        return scaled(net.conv(x, channels, then="HardSwish"))

    x = block(
        net.conv(net.input("pixel_values", ["batch", 3, "height", "width"]), 16, 3, 2), 3, 32, 1
    )
    levels = []
    for taps, channels, blocks in _DETECTOR_STAGES:
        for number in range(blocks):
            is_gated = channels == _DETECTOR_STAGES[-1][1] and number < blocks - 1
            x = block(x, taps, channels, 1 if number else 2, is_gated)
        levels.append(_squeeze_and_excite(net, net.conv(x, _PYRAMID_CHANNELS, then=None)))
    for number in reversed(range(len(levels) - 1)):
        levels[number] = net.op("Add", levels[number], net.enlarged(levels[number + 1], 2))
    width = _PYRAMID_CHANNELS // len(levels)
    parts = [net.enlarged(net.conv(x, width, 3, then=None), 2**n) for n, x in enumerate(levels)]
    x = net.conv(net.joined(*parts), width, 3)
    for channels, activation in ((width, "Relu"), (1, "Sigmoid")):
        x = net.op(activation, net.transposed_conv(x, channels))
    return net.finish(x)


def dcgan() -> onnx.ModelProto:
    """The generator of pictures of 64 by 64."""
    net = Net()
    x = net.input("noise", ["batch", 100, 1, 1])
    for number, channels in enumerate((512, 256, 128, 64, 3)):
        window = {"strides": [2, 2], "pads": [1] * 4} if number else {}
        scale = math.sqrt(2 / x.channels / (4 if number else 1))
        parameters = net.weights(scale, x.channels, channels, 4, 4), net.weights(0.1, channels)
        x = net.op("ConvTranspose", x, *parameters, channels=channels, **window)
        x = net.op("Tanh" if channels == 3 else "Relu", x)
    return net.finish(x)


def bert(layers: int, hidden: int) -> onnx.ModelProto:
    net, shape = Net(), ["batch", "sequence"]
    names = ("input_ids", "attention_mask", "token_type_ids")
    ids, mask, types = (net.input(name, shape, TensorProto.INT64) for name in names)
    length = net.op("Shape", ids, start=1)
    x = net.op("Slice", net.weights(1, _POSITIONS, hidden), [0], length, channels=hidden)
    for rows, index in ((VOCABULARY_SIZE, ids), (2, types)):
        x = net.op("Add", x, net.op("Gather", net.weights(1, rows, hidden), index, channels=hidden))
    x = net.norm(x)
    hidden_keys = net.op("Sub", net.op("Cast", mask, to=TensorProto.FLOAT), 1.0)
    bias = net.op("Unsqueeze", net.op("Mul", hidden_keys, 1e9), [1, 2])

    def heads(*order: int) -> Feature:
        split = net.op("Reshape", net.dense(x, hidden), [0, 0, hidden // _HEAD_SIZE, _HEAD_SIZE])
        return net.op("Transpose", split, perm=order)

    for _ in range(layers):
        scores = net.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
        scores = net.op("Add", net.op("Mul", scores, _HEAD_SIZE**-0.5), bias)
        mixed = net.op("MatMul", net.op("Softmax", scores), heads(0, 2, 1, 3))
        joined = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, hidden])
        x = net.norm(net.op("Add", x, net.dense(joined, hidden)))
        x = net.norm(net.op("Add", x, net.dense(net.op("Gelu", net.dense(x, 4 * hidden)), hidden)))
    return net.finish(x)


def lstm() -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    gates = 4 * _LSTM_HIDDEN
    shapes = {
        "W": (1, gates, LSTM_INPUT_SIZE),
        "R": (1, gates, _LSTM_HIDDEN),
        "B": (1, 2 * gates),
    }
    bound = _LSTM_HIDDEN**-0.5  # as PyTorch initialises an LSTM
    weights = [
        numpy_helper.from_array(rng.uniform(-bound, bound, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["X", *shapes], ["Y"], "lstm", hidden_size=_LSTM_HIDDEN)],
        "lstm",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, ["steps", 1, LSTM_INPUT_SIZE])],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, ["steps", 1, 1, _LSTM_HIDDEN])],
        weights,
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
