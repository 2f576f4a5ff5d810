"""Each operator with each dtype that its schema allows, on the data of ONNX's node tests."""

import numpy as np
import onnx
import pytest
from onnx import helper

import lissom
from conformance.test_nodes import CASES, plain
from lissom.compiler.graph.types import stored_dtypes
from lissom.compiler.loop.narrow import F16, bf16
from lissom.frontend.diagnostics import NotStaticError
from lissom.frontend.onnx.registry import find_converter
from lissom.frontend.onnx.value_types import type_name
from support.onnx_models import assert_same, interpreter

DTYPES = {
    type_name(helper.np_dtype_to_tensor_dtype(dtype), False, False): dtype
    for dtype in stored_dtypes()
}
OWN_TESTS = {"Bernoulli", "BitCast", "If", "Loop", "Scan", "SequenceMap"}
"""Their results are random, or their attributes fix the dtypes."""
MEANINGLESS = {
    ("DequantizeLinear", "T2=float8_e8m0fnu"),
    ("Resize", "T1=bool"),
    ("ScatterElements", "T=bool"),
}
"""Here the example names no dtype for the result, interpolates, or takes a mean."""


def examples():
    """For each operator, the test of one node that has the most inputs, all of them tensors."""
    found = {}
    for case in sorted(CASES.values(), key=lambda case: (-len(case.model.graph.input), case.name)):
        graph = case.model.graph
        values = [*graph.input, *graph.output]
        if len(graph.node) == 1 and all(x.type.HasField("tensor_type") for x in values):
            inputs = list(map(np.asarray, plain(case.data_sets[0][0])))
            if inputs and all(x.dtype in stored_dtypes() and x.size < 10_000 for x in inputs):
                found.setdefault(graph.node[0].op_type, (case.model, inputs))
    return {name: found[name] for name in found.keys() - OWN_TESTS if find_converter("", name)}


def retyped(model, inputs):
    """A model, its feed and a description, for each dtype of each type variable."""
    [node], [opset] = model.graph.node, model.opset_import
    schema = onnx.defs.get_schema(node.op_type, opset.version, node.domain)
    formals = {
        name: schema.inputs[min(n, len(schema.inputs) - 1)] for n, name in enumerate(node.input)
    }
    for constraint in schema.type_constraints:
        for dtype in [DTYPES[name] for name in constraint.allowed_type_strs if name in DTYPES]:
            copy, feed = onnx.ModelProto.FromString(model.SerializeToString()), {}
            for info, x in zip(copy.graph.input, inputs, strict=True):
                feed[info.name] = x
                if (
                    info.name in formals
                    and formals[info.name].type_str == constraint.type_param_str
                ):
                    feed[info.name] = converted(x, dtype)
                    info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
            for info in copy.graph.output:
                info.ClearField("type")
            if copy.graph.input != model.graph.input:
                yield copy, feed, f"{constraint.type_param_str}={dtype}"


def converted(x, dtype):
    """Without the zeros of truncation, which an integer cannot be divided by."""
    wide = x.astype(np.float64)
    if dtype.kind in "iu" and x.dtype.kind == "f":
        wide = np.floor(np.nan_to_num(np.abs(wide), posinf=9)) % 50 + 1
    return np.asarray(wide.astype(dtype))


def with_structure(build, model, feed):
    """Fixes the inputs that the compiler asks for."""
    params = {}
    while True:
        try:
            return build(model, params=params), {k: x for k, x in feed.items() if k not in params}
        except NotStaticError as error:
            named = {name: feed[name] for name in error.inputs}
            if named.keys() <= params.keys():
                raise
            params |= named


def output_dtypes(model):
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    return [info.type.tensor_type.elem_type for info in inferred]


EXAMPLES = examples()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op_type", sorted(EXAMPLES))
def test_every_allowed_dtype(op_type):
    for model, feed, note in retyped(*EXAMPLES[op_type]):
        if (op_type, note) in MEANINGLESS:
            continue
        engine, rest = with_structure(interpreter, model, feed)
        expected = engine(rest)
        for x, code in zip(expected, output_dtypes(model), strict=True):
            assert code in (0, helper.np_dtype_to_tensor_dtype(x.dtype)), note
        exe, rest = with_structure(lissom.compile, model, feed)
        results = lissom.VirtualMachine(exe).run(rest)
        actual = [x.numpy() for x in (results if isinstance(results, tuple) else [results])]
        is_short = any(x.dtype in (F16, bf16()) for x in expected)
        assert_same(actual, expected, 1e-2 if is_short else 1e-4, note)
