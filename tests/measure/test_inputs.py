import ml_dtypes
import numpy as np
import pytest
from numpy.typing import DTypeLike

import lissom
from lissom.measure.inputs import complete_inputs
from lissom.runtime.program import Parameter


def param(name: str, dtype: DTypeLike, *shape: int | str | None) -> Parameter:
    return Parameter(name, np.dtype(dtype), shape)


TEXT = [
    param(name, np.int64, "batch", "length")
    for name in ("input_ids", "attention_mask", "tokenTypeIds", "position_ids")
]


def test_a_text_model_gets_what_a_tokenizer_would_give() -> None:
    ids, mask, types, positions = complete_inputs(TEXT, {}, {"batch": 2}).values()
    assert ids.shape == (2, 16)
    assert 0 <= ids.min() < ids.max() < 8
    assert (mask == 1).all()
    assert (types == 0).all()
    assert (positions == np.arange(16)).all()


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint8, np.int32, np.uint64, np.float16, ml_dtypes.bfloat16, float]
)
@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_every_dtype_and_shape_is_kept(dtype: DTypeLike, shape: tuple[int, ...]) -> None:
    made = complete_inputs([param("x", dtype, *shape)], {}, {})["x"]
    assert (made.dtype, made.shape) == (np.dtype(dtype), shape)
    assert np.isfinite(made.astype(float)).all()


def test_an_integer_of_unknown_purpose_is_safe_to_divide_by() -> None:
    assert complete_inputs([param("width", np.int64, 4)], {}, {})["width"].all()


def test_open_dimensions_get_defaults_that_agree() -> None:
    params = [param("a", float, "m", "k"), param("b", float, "k", None, "Batch")]
    assert [x.shape for x in complete_inputs(params, {}, {}).values()] == [(1, 16), (16, 16, 1)]


def test_a_given_input_sets_the_sizes_of_the_others() -> None:
    mask = np.zeros((3, 7), np.int64)
    inputs = complete_inputs(TEXT, {"attention_mask": mask}, {})
    assert inputs["attention_mask"] is mask
    assert inputs["input_ids"].shape == (3, 7)


def test_inputs_are_the_same_each_time() -> None:
    np.testing.assert_equal(complete_inputs(TEXT, {}, {}), complete_inputs(TEXT, {}, {}))


@pytest.mark.parametrize(
    ("given", "sizes", "message"),
    [
        ({"ids": np.zeros(1)}, {}, "no input named 'ids'; it has 'input_ids', "),
        ({}, {"lenght": 3}, "no dimension named 'lenght'; it has 'batch', 'length'$"),
        ({"input_ids": np.zeros((1, 4))}, {"length": 3}, "set to 3, but input 'input_ids' has 4"),
        ({}, {"length": 2**62}, "'input_ids' is too large"),
    ],
)
def test_mistakes_are_named(
    given: dict[str, np.ndarray], sizes: dict[str, int], message: str
) -> None:
    with pytest.raises(lissom.InputError, match=message):
        complete_inputs(TEXT, given, sizes)
