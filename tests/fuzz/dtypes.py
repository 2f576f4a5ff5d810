"""The same graph in other floats: in 16 bits to be tested, and wider to be its reference."""

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_FLOATS = (*HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)


def narrowed(model, half):
    """With `half` in the place of float32. None if an operator does not take it.

    Also None with a subgraph, at whose ends Lissom rounds to 16 bits and the references do not.
    """
    operators = {node.op_type for node in model.graph.node}
    # ONNX checks no types after an operator that the opset lacks, although ONNX Runtime runs it.
    is_unchecked = "LayerNormalization" in operators and model.opset_import[0].version < 17
    if is_unchecked or not operators.isdisjoint(("If", "Loop")):
        return None
    result = _retyped(model, {TensorProto.FLOAT: half})
    try:
        onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    return result


def widened(model, wide, noise=None):
    """Computes in `wide`, but a Cast to a narrower float still rounds.

    With `noise`, a seed and a size, each node's float operands get relative errors of that size.
    Equal numbers get equal errors, as they would from rounding. Opposite ones do not, since in
    `a * x - a * x` a fused multiply-add rounds only one product.
    """
    narrower = _FLOATS[: _FLOATS.index(wide)]
    result = _retyped(model, dict.fromkeys(narrower, wide))
    types = element_types(model)
    nodes = []
    for old, node in zip(model.graph.node, result.graph.node, strict=True):
        for number, name in enumerate(_operands(node) if noise else ()):
            if types.get(name) in _FLOATS and node.op_type != "Shape":
                node.input[number] = f"{node.output[0]}_in{number}"
                nodes += _with_noise(name, node.input[number], *noise, len(nodes))
        to = old.attribute[0].i if node.op_type == "Cast" else None
        if to in narrower and to != types[old.input[0]]:
            rounded = f"{node.output[0]}_rounded"
            nodes.append(helper.make_node("Cast", node.input, [rounded], to=to))
            node.input[0] = rounded
        if node.op_type == "Clip" and types.get(old.input[0]) in narrower:
            nodes += _finite(node, types[old.input[0]], wide)
        nodes.append(node)
    graph = result.graph
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)


def _finite(clip, narrow, wide):
    """Nodes that replace infinities as the default bounds of a Clip in the `narrow` type would."""
    names = (f"{clip.output[0]}_{name}" for name in ("limit", "is_inf", "sign", "bound", "finite"))
    limit, is_inf, sign, bound, finite = names
    x, clip.input[0] = clip.input[0], finite
    largest = ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(narrow)).max
    value = numpy_helper.from_array(np.array(largest, helper.tensor_dtype_to_np_dtype(wide)))
    return [
        helper.make_node("Constant", [], [limit], value=value),
        helper.make_node("IsInf", [x], [is_inf]),
        helper.make_node("Sign", [x], [sign]),
        helper.make_node("Mul", [sign, limit], [bound]),
        helper.make_node("Where", [is_inf, bound, x], [finite]),
    ]


def cast_feed(feed, model):
    dtypes = {
        x.name: helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
        for x in model.graph.input
    }
    return {name: x.astype(dtypes[name]) for name, x in feed.items()}


def element_types(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    infos = (*graph.value_info, *graph.output, *graph.input)
    types = {x.name: x.type.tensor_type.elem_type for x in infos}
    return types | {x.name: x.data_type for x in graph.initializer}


def _operands(node):
    """Without the scales of Resize, which are always float32."""
    return node.input[:1] if node.op_type == "Resize" else node.input


def _retyped(model, types):
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    for tensor in (x.type.tensor_type for x in graph.input):
        tensor.elem_type = types.get(tensor.elem_type, tensor.elem_type)
    operands = {name for node in graph.node for name in _operands(node)}
    for x in graph.initializer:
        if x.data_type in types and x.name in operands:
            dtype = helper.tensor_dtype_to_np_dtype(types[x.data_type])
            x.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(x).astype(dtype), x.name))
    for node in graph.node:
        if node.op_type == "Cast":
            node.attribute[0].i = types.get(node.attribute[0].i, node.attribute[0].i)
    return result


def _with_noise(source, target, seed, size, number):
    """`source * (1 + size * sin(c * log(abs(source)) + sign(source)))`, where that is a number."""
    speed = np.random.default_rng([seed, number]).uniform(1e6, 1e7)
    constants = {"c": speed, "s": size, "one": 1.0}
    steps = [
        ("Abs", [source], "abs"),
        ("Log", ["abs"], "log"),
        ("Mul", ["log", "c"], "turn"),
        ("Sign", [source], "sign"),
        ("Add", ["turn", "sign"], "phase"),
        ("Sin", ["phase"], "sin"),
        ("Mul", ["sin", "s"], "e"),
        ("Add", ["e", "one"], "f"),
        ("Mul", [source, "f"], "y"),
        ("IsNaN", ["y"], "nan"),
        ("Where", ["nan", source, "y"], target),
    ]
    names = {key: f"{target}_{key}" for key in [*constants, *(step[2] for step in steps[:-1])]}
    return [
        *(
            helper.make_node("Constant", [], [names[k]], value=numpy_helper.from_array(np.array(x)))
            for k, x in constants.items()
        ),
        *(
            helper.make_node(op, [names.get(x, x) for x in inputs], [names.get(output, output)])
            for op, inputs, output in steps
        ),
    ]
