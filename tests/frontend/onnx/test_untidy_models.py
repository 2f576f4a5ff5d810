"""What exporters and editing tools leave in a model changes no result."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import lissom
from support.onnx_models import assert_same, onnx_runtime, parse

RNG = np.random.default_rng(0)


def clean():
    """One step of a decoder with a cache."""
    return parse(
        """(float[batch, new, 4] x, float[batch, past, 4] cache, bool scaled)
            => (float[batch, new, 4] y, float[batch, total, 4] present) {
            k = MatMul(x, w)  present = Concat<axis=1>(cache, k)
            t = Transpose<perm=[0, 2, 1]>(present)  scores = MatMul(x, t)
            s = If(scaled) <
                then_branch = a() => (float[] p) <float half = {0.5}> { p = Mul(scores, half) },
                else_branch = b() => (float[] q) { n = Abs(scores)  q = Neg(n) }>
            weights = Softmax(s)  y = MatMul(weights, present) }""",
        w=np.random.default_rng(1).standard_normal((4, 4), np.float32),
    )


def feed(past, scaled):
    x, cache = (RNG.standard_normal((2, length, 4), np.float32) for length in (3, past))
    return {"x": x, "cache": cache, "scaled": np.array(scaled)}


def branch(model, name):
    [node] = [node for node in model.graph.node if node.op_type == "If"]
    return helper.get_node_attr_value(node, name)


def list_initializers_as_inputs(model):
    model.ir_version = 3
    for graph in (model.graph, branch(model, "then_branch")):
        for x in graph.initializer:
            graph.input.insert(0, helper.make_tensor_value_info(x.name, x.data_type, x.dims))


def reverse_the_nodes(model):
    for graph in (model.graph, branch(model, "else_branch")):
        graph.node.reverse()


def spell_dimensions(*spellings):
    """Every dynamic axis in turn, whatever its size."""

    def change(model):
        infos = (*model.graph.input, *model.graph.output)
        dims = [d for info in infos for d in info.type.tensor_type.shape.dim if d.dim_param]
        for dim, spelling in zip(dims, spellings * len(dims), strict=False):
            dim.Clear()
            if spelling is not None:
                setattr(dim, "dim_value" if spelling == -1 else "dim_param", spelling)

    return change


def declare_wrong_shapes(model):
    for name in ("k", "scores", "s", "gone"):
        model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [7]))
    for info in (*model.graph.output, *branch(model, "then_branch").output):
        info.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [1, "batch"]))


def declare_no_output_types(model):
    for info in (*model.graph.output, *branch(model, "then_branch").output):
        info.ClearField("type")


def shadow_outer_names(model):
    then, otherwise = branch(model, "then_branch"), branch(model, "else_branch")
    then.initializer[0].name = then.node[0].input[1] = "w"
    then.node[0].output[0] = then.output[0].name = "present"
    otherwise.node[1].output[0] = otherwise.output[0].name = "scores"


def add_dead_wood(model):
    model.graph.initializer.append(numpy_helper.from_array(np.array(["unused"], object), "text"))
    model.graph.node.append(helper.make_node("Exp", ["k"], ["unread"], domain="ai.onnx"))
    model.opset_import.append(helper.make_opsetid("com.example", 3))


CHANGES = {
    "initializers-as-inputs": list_initializers_as_inputs,
    "unsorted": reverse_the_nodes,
    "placeholders": spell_dimensions("?", "?", "None", "None"),
    "blanks": spell_dimensions(-1, -1, "", None),
    "dots": spell_dimensions("x.0", "longueur.é", "x.0", "past_key_values.0.key_dim_2"),
    "stale-expressions": spell_dimensions("batch", "past + 1", "past + 1", "past"),
    "wrong-shapes": declare_wrong_shapes,
    "no-shapes": declare_no_output_types,
    "shadowing": shadow_outer_names,
    "dead-wood": add_dead_wood,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_result_is_that_of_a_clean_model(tmp_path, change):
    model, reference = clean(), onnx_runtime(clean())
    change(model)
    path = tmp_path / "un modèle à moi" / "décodeur (1).onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="poids à part", size_threshold=0)
    vm, session = lissom.VirtualMachine(lissom.compile(str(path))), lissom.InferenceSession(path)
    for inputs in (feed(0, True), feed(5, False)):
        assert_same([x.numpy() for x in vm.run(inputs)], reference(inputs))
        assert_same(session.run(None, inputs), reference(inputs))
    assert [x.name for x in session.get_inputs()] == ["x", "cache", "scaled"]
    assert [x.name for x in session.get_outputs()] == ["y", "present"]
