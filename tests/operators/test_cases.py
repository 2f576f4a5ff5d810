"""Every case of the table, on every back end."""

import pytest

import lissom
from operators.cases import CASES
from operators.cases.case import check
from support.onnx_models import engine_of, interpreter

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_interpreted(case):
    model = case.model()
    check(case, model, interpreter(model), lissom.ExecutionError)


@each_case
def test_interpreted_with_fixed_shapes(case):
    model = case.model()

    def engine(feed):
        return interpreter(model, shapes={name: x.shape for name, x in feed.items()})(feed)

    check(case, model, engine, lissom.Error)


@each_case
def test_interpreted_with_fixed_inputs(case):
    model = case.model()
    check(case, model, lambda feed: interpreter(model, params=feed)({}), lissom.Error)


@each_case
def test_compiled(case, target):
    model = case.model()
    check(case, model, engine_of(lissom.compile(model, target)), lissom.ExecutionError)
