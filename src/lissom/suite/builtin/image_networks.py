"""Networks that detect, segment, restore or generate images of any size, with seeded weights."""

import numpy as np
import onnx

from lissom.suite.builtin.net import Feature, Net

_CLASSES, _BINS = 80, 16
_GROUPS = 32


def _image(net: Net, channels: int = 3) -> Feature:
    return net.input("pixel_values", ["batch", channels, "height", "width"])


def _pixel_shuffle(net: Net, x: Feature) -> Feature:
    return net.op("DepthToSpace", x, channels=x.channels // 4, blocksize=2, mode="CRD")


def yolo() -> onnx.ModelProto:
    """YOLOv8n, up to each box's four distances and its classes. Sizes are multiples of 32."""
    net = Net()

    def conv(x: Feature, channels: int, taps: int = 1, stride: int = 1) -> Feature:
        return net.conv(x, channels, taps, stride, then="SiLU")

    def stage(x: Feature, channels: int, blocks: int = 1, *, has_skips: bool = False) -> Feature:
        parts = net.halves(conv(x, channels))
        for _ in range(blocks):
            y = conv(conv(parts[-1], channels // 2, 3), channels // 2, 3)
            parts.append(net.op("Add", parts[-1], y) if has_skips else y)
        return conv(net.joined(*parts), channels)

    def head(x: Feature, width: int) -> Feature:
        y = net.conv(conv(conv(x, width, 3), width, 3), width, then=None)
        return net.op("Reshape", y, [0, width, -1])

    levels = [conv(_image(net), 16, 3, 2)]
    for channels, blocks in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(stage(conv(levels[-1], channels, 3, 2), channels, blocks, has_skips=True))
    pools = [conv(levels[-1], 128)]
    for _ in range(3):
        pools.append(net.op("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    coarse = conv(net.joined(*pools), 256)
    middle = stage(net.joined(net.enlarged(coarse, 2), levels[3]), 128)
    levels = [stage(net.joined(net.enlarged(middle, 2), levels[2]), 64)]
    for skip in (middle, coarse):
        down = conv(levels[-1], levels[-1].channels, 3, 2)
        levels.append(stage(net.joined(down, skip), skip.channels))
    bins, classes = (
        net.op("Concat", *(head(x, width) for x in levels), axis=2)
        for width in (4 * _BINS, _CLASSES)
    )
    bins = net.op("Transpose", net.op("Reshape", bins, [0, 4, _BINS, -1]), perm=[0, 2, 1, 3])
    steps = np.arange(_BINS, dtype=np.float32).reshape(1, _BINS, 1, 1)
    distances = net.op("Squeeze", net.op("Conv", net.op("Softmax", bins, axis=1), steps), [1])
    return net.finish(net.joined(distances, net.op("Sigmoid", classes)))


def unet() -> onnx.ModelProto:
    """With 16 to 256 channels, and two classes. Sizes are multiples of 16."""
    net = Net()

    def level(x: Feature, channels: int, depth: int) -> Feature:
        x = net.conv(net.conv(x, channels, 3), channels, 3)
        if not depth:
            return x
        pooled = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        up = net.transposed_conv(level(pooled, 2 * channels, depth - 1), channels)
        return net.conv(net.conv(net.joined(x, up), channels, 3), channels, 3)

    return net.finish(net.op("Softmax", net.conv(level(_image(net), 16, 4), 2, then=None), axis=1))


def esrgan() -> onnx.ModelProto:
    """Three of ESRGAN's dense blocks, and two pixel shuffles that enlarge the image four times."""
    net = Net()
    x = net.conv(_image(net), 64, 3, then=None)
    for _ in range(3):
        dense = [x]
        for _ in range(4):
            dense.append(net.conv(net.joined(*dense), 32, 3, then="LeakyRelu"))
        x = net.op("Add", x, net.op("Mul", net.conv(net.joined(*dense), 64, 3, then=None), 0.2))
    x = net.op("LeakyRelu", _pixel_shuffle(net, net.conv(x, 256, 3, then=None)))
    return net.finish(_pixel_shuffle(net, net.conv(x, 12, 3, then=None)))


def nafnet() -> onnx.ModelProto:
    """A restorer with norms over channels, and one block at each step. Sizes are multiples of 8."""
    net = Net()

    def norm(x: Feature) -> Feature:
        deviations = net.op("Sub", x, net.op("ReduceMean", x, [1]))
        variance = net.op("ReduceMean", net.op("Pow", deviations, 2.0), [1])
        y = net.op("Div", deviations, net.op("Sqrt", net.op("Add", variance, 1e-6)))
        return _affine(net, y)

    def widened(x: Feature) -> Feature:
        return net.conv(norm(x), 2 * x.channels, then=None)

    def block(x: Feature) -> Feature:
        y = net.conv(widened(x), 2 * x.channels, 3, groups=2 * x.channels, then=None)
        y = net.op("Mul", *net.halves(y))
        y = net.op("Mul", y, net.conv(net.op("GlobalAveragePool", y), x.channels, then=None))
        x = net.op("Add", x, net.conv(y, x.channels, then=None))
        y = net.op("Mul", *net.halves(widened(x)))
        return net.op("Add", x, net.conv(y, x.channels, then=None))

    def level(x: Feature, depth: int) -> Feature:
        x = block(x)
        if not depth:
            return x
        inner = level(net.conv(x, 2 * x.channels, 2, 2, then=None), depth - 1)
        up = _pixel_shuffle(net, net.conv(inner, 4 * x.channels, then=None))
        return block(net.op("Add", x, up))

    x = level(net.conv(_image(net), 32, 3, then=None), 3)
    return net.finish(net.conv(x, 3, 3, then=None))


def vae_decoder() -> onnx.ModelProto:
    """Stable Diffusion's at half its width, with one block at each resolution and no attention."""
    net = Net()

    def normed_conv(x: Feature, channels: int) -> Feature:
        ones = np.ones(_GROUPS, np.float32)
        groups = net.op("Reshape", x, [0, _GROUPS, -1])
        y = net.op("InstanceNormalization", groups, ones, 0 * ones)
        y = _affine(net, net.op("Reshape", y, net.op("Shape", x)))
        return net.conv(net.activate(y, "SiLU"), channels, 3, then=None)

    x = _image(net, 4)
    for number, channels in enumerate((256, 256, 128, 64)):
        x = net.conv(
            net.enlarged(x, 2 if number else 1), x.channels if number else 256, 3, then=None
        )
        skip = x if x.channels == channels else net.conv(x, channels, then=None)
        x = net.op("Add", skip, normed_conv(normed_conv(x, channels), channels))
    return net.finish(normed_conv(x, 3))


def _affine(net: Net, x: Feature) -> Feature:
    scaled = net.op("Mul", x, 1 + net.weights(0.1, x.channels, 1, 1))
    return net.op("Add", scaled, net.weights(0.1, x.channels, 1, 1))
