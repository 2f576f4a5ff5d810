"""Brings a node of an opset before 7 up to date, with `onnx.version_converter`.

The converter gets one node at a time. It then never sees a weight, a subgraph, a function or a
symbolic size, any of which makes it refuse a whole model.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.resolver import OLDEST_OPSET
from lissom.frontend.onnx.schema import Schema, find_schema
from lissom.frontend.onnx.weights import element_code
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.shaping import view


def is_outdated(schema: Schema) -> bool:
    """Whether the operator changed again by the oldest opset that converters know."""
    domain, op_type = schema.key
    if domain or schema.version >= OLDEST_OPSET:
        return False
    current = find_schema(domain, op_type, OLDEST_OPSET)
    return current is not None and current.version != schema.version


def upgrade(
    node: onnx.NodeProto,
    schema: Schema,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, onnx.AttributeProto],
) -> tuple[onnx.FunctionProto, list[Tensor | None]]:
    """A function of opset 7 that does what `node` does, and its arguments.

    `attributes` are those that the node gives, without the defaults.
    """
    arguments, kept = list(inputs), dict(attributes)
    operands = [x for x in inputs if x is not None]
    broadcasts = schema.takes("axis") and schema.takes("broadcast")
    if broadcasts:
        # The converter itself aligns the operand with axis 0, whatever `axis` says.
        is_broadcast, axis = kept.pop("broadcast", None), kept.pop("axis", None)
        if is_broadcast and is_broadcast.i and axis:
            arguments[1] = _aligned_at(axis.i, *operands)
    elif node.op_type == "PRelu" and operands[1].rank == 1 < operands[0].rank:
        arguments[1] = _aligned_at(1, *operands)  # It has one slope for each channel.
    # These need no more than the loss of an attribute, and the converter lacks most of them.
    is_done = broadcasts or schema.takes("output_sequence")
    for hint in ("consumed_inputs", "output_sequence") * is_done:
        kept.pop(hint, None)
    single = onnx.NodeProto(
        op_type=node.op_type,
        input=["" if x is None else f"x{n}" for n, x in enumerate(arguments)],
        output=[f"y{n}" if name or not n else "" for n, name in enumerate(node.output)],
    )
    for name, attribute in kept.items():
        single.attribute.append(attribute)
        single.attribute[-1].name = name  # It may have been passed in under another.
    types = tuple(None if x is None else (element_code(x.dtype), x.rank) for x in arguments)
    opset = OLDEST_OPSET if is_done else schema.version
    return _converted(single.SerializeToString(), types, opset), arguments


def _aligned_at(axis: int, x: Tensor, operand: Tensor) -> Tensor:
    """`operand`, so that NumPy's broadcasting puts its first axis at that axis of `x`."""
    trailing = x.rank - operand.rank - (axis + x.rank if axis < 0 else axis)
    if not 0 <= trailing <= x.rank - operand.rank:
        raise CompileError(f"{operand.type} does not fit into {x.type} from axis {axis}")
    return view(operand, (*operand.shape, *[1] * trailing))


@functools.lru_cache(maxsize=1 << 10)
def _converted(
    encoded: bytes, types: tuple[tuple[int, int] | None, ...], opset: int
) -> onnx.FunctionProto:
    from onnx import version_converter

    node = onnx.NodeProto.FromString(encoded)
    # Sizes of 1 pass all of the converter's checks. The importer checks the real ones.
    inputs = [
        helper.make_tensor_value_info(name, type_[0], [1] * type_[1])
        for name, type_ in zip(node.input, types, strict=True)
        if type_
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], "node", inputs, outputs),
        opset_imports=[helper.make_opsetid("", opset)],
    )
    try:
        graph = version_converter.convert_version(model, OLDEST_OPSET).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as e:
        reason = str(e).rpartition("failed: ")[2].strip()
        raise UnsupportedError(
            f"onnx.version_converter cannot bring it from opset {opset} to {OLDEST_OPSET} "
            f"({reason}): export the model with a later opset"
        ) from None
    constants = [helper.make_node("Constant", [], [x.name], value=x) for x in graph.initializer]
    names = [f"x{n}" for n in range(len(types))]
    results = [name or outputs[0].name for name in node.output]
    opsets = [helper.make_opsetid("", OLDEST_OPSET)]
    return helper.make_function("", node.op_type, names, results, [*constants, *graph.node], opsets)
