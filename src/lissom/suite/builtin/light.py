"""The classic image networks in the onnx package, with weights that tell right from wrong.

The files fill every weight with one number, which would let a kernel mix up its channels unseen.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

LIGHT_MODELS = {
    "bvlc_alexnet": "AlexNet",
    "densenet121": "DenseNet-121",
    "inception_v1": "Inception v1",
    "inception_v2": "Inception v2",
    "resnet50": "ResNet-50 v1",
    "shufflenet": "ShuffleNet",
    "squeezenet": "SqueezeNet",
    "vgg19": "VGG-19",
    "zfnet512": "ZFNet-512",
}
_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def make_light(name: str, destination: Path) -> None:
    """With seeded weights, an input named as the other image models', and no softmax at the end."""
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = tuple(constants.pop(node.input[0]))
            constants[node.output[0]] = _weights(rng, shape, *_use(node.output[0], nodes))
    if nodes[-1].op_type == "Softmax":
        nodes[-1].op_type = "Identity"
    [image] = [info for info in graph.input if not _is_constant(info.name, graph)]
    nodes.insert(0, helper.make_node("Identity", ["pixel_values"], [image.name]))
    image.name = "pixel_values"
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    seeded = helper.make_graph(nodes, name, [image], graph.output, weights)
    onnx.save(
        helper.make_model(seeded, ir_version=4, opset_imports=model.opset_import), destination
    )


def _is_constant(name: str, graph: onnx.GraphProto) -> bool:
    return any(tensor.name == name for tensor in graph.initializer)


def _use(name: str, nodes: list[onnx.NodeProto]) -> tuple[str, int]:
    """The operator that computes with a value, and as which of its inputs."""
    user = next((node for node in nodes if name in node.input), None)
    if user is not None and user.op_type in ("Reshape", "Unsqueeze"):
        return _use(user.output[0], nodes)
    return ("", 0) if user is None else (user.op_type, list(user.input).index(name))


def _weights(
    rng: np.random.Generator, shape: tuple[int, ...], operator: str, position: int
) -> NDArray[Any]:
    if operator in ("Conv", "Gemm") and position == 1:
        fan_in = math.prod(shape[1:]) if operator == "Conv" else shape[-1]
        return rng.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / fan_in))
    if operator == "Mul" or (operator == "BatchNormalization" and position in (1, 4)):
        return rng.uniform(0.7, 1.1, shape).astype(np.float32)
    return rng.uniform(-0.1, 0.1, shape).astype(np.float32)
