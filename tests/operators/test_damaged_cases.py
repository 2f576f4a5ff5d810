"""The cases' models with random damage: each is refused with a cause, or gives valid IR."""

import random

import pytest
from onnx import AttributeProto, numpy_helper

from lissom.compiler.graph.verify import verify
from lissom.errors import CompileError
from lissom.frontend.onnx import import_model
from operators.cases import CASES
from operators.cases.case import INT64_MAX, INT64_MIN

NUMBERS = (0, 1, 2, 3, 7, -1, -2, -9, 2**31, INT64_MAX, INT64_MIN)
TRIALS = 12


def damage_list(rng, items, choices):
    position = rng.randrange(len(items) + 1)
    items[position : position + rng.randrange(2)] = rng.sample(choices, rng.randrange(2))


def damage_attribute(rng, graph):
    if attributes := [attribute for node in graph.node for attribute in node.attribute]:
        attribute = rng.choice(attributes)
        attribute.i, attribute.f = rng.choice(NUMBERS), rng.choice([0, -1, float("nan")])
        if attribute.type == AttributeProto.INTS:
            damage_list(rng, attribute.ints, NUMBERS)


def damage_operands(rng, graph):
    names = ["", *(name for node in graph.node for name in (*node.input, *node.output))]
    node = rng.choice(graph.node)
    damage_list(rng, rng.choice([node.input, node.input, node.output]), names)


def damage_input(rng, graph):
    tensor = rng.choice(graph.input).type.tensor_type
    if rng.random() < 0.2:
        tensor.elem_type = rng.randrange(14)
    elif tensor.shape.dim and rng.random() < 0.7:
        del tensor.shape.dim[rng.randrange(len(tensor.shape.dim))]
    if rng.random() < 0.6:
        tensor.shape.dim.add(dim_value=rng.choice(NUMBERS))


def damage_constant(rng, graph):
    if tensors := [tensor for tensor in graph.initializer if tensor.data_type == tensor.INT64]:
        tensor = rng.choice(tensors)
        array = numpy_helper.to_array(tensor).copy()
        array.flat[rng.randrange(array.size)] = rng.choice(NUMBERS)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_damage_is_diagnosed(case):
    rng, unexplained = random.Random(case.name), []
    for _ in range(TRIALS):
        model = case.model()
        damages = [damage_attribute, damage_operands, damage_input, damage_constant]
        for damage in rng.sample(damages, rng.randint(1, 2)):
            damage(rng, model.graph)
        try:
            module = import_model(model)
        except CompileError as error:
            if "unexpectedly" in str(error):
                unexplained.append(str(error))
        else:
            verify(module)
    assert not unexplained
