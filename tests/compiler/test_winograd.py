import numpy as np
import pytest

from lissom.compiler.backends.cpu import winograd
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.ops import Conv, Window
from lissom.frontend.tensors import activations
from lissom.frontend.tensors.tensor import constant
from support.graphs import compiled, kernels_of, random_inputs, tensor_type, trace
from support.onnx_models import assert_same, compilation


def layer(taps, before, after, inputs, outputs, sizes=None, strides=None, dilations=None, groups=1):
    """With work before and after the convolution, which both fuse into its kernel."""
    ones = (1,) * len(taps)
    weights = np.random.default_rng(0).standard_normal(
        (*taps, inputs // groups, outputs), np.float32
    )

    def body(x):
        window = Window(taps, strides or ones, dilations or ones, before, after)
        y = activations.relu(x).apply(Conv(window, groups), constant(x.tracer, weights, x.dtype))
        return activations.relu(y + constant(x.tracer, np.arange(outputs), x.dtype))

    return trace(body, tensor_type("n", *(sizes or "dhw"[-len(taps) :]), inputs))


def is_transformed(module):
    return any("winograd_conv" in kernel for kernel in kernels_of(module))


def assert_outliers_stay_in_reach(module, run, x):
    """Each output is right on its own scale, or on that of a clean image if it is smaller."""
    rng = np.random.default_rng(1)
    scale = np.abs(interpret(module, [x])[0]).max(initial=0)
    for outlier in (np.nan, np.inf, 3e3, 1e9, 1e30) if x.size else ():
        spoilt = x.copy()
        for whole_pixel in (False, True):
            place = tuple(map(rng.integers, x.shape))
            spoilt[place[:-1] if whole_pixel else place] = outlier
        [expected], [actual] = interpret(module, [spoilt]), run(spoilt)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(actual), finite, f"with {outlier}")
        sizes = np.where(finite, expected, 0).max(-1, keepdims=True) + scale
        errors = np.abs(np.where(finite, actual, 0) - np.where(finite, expected, 0))
        assert (errors <= 1e-4 * sizes).all(), f"with {outlier}"


@pytest.mark.parametrize(
    ("tile", "arguments"),
    [
        ((4, 4), ((3, 3), (1, 1), (1, 1), 19, 70)),
        ((2, 4), ((3, 3), (0, 2), (0, 0), 176, 160)),
        ((2, 2), ((5, 5), (2, 1), (2, 3), 8, 5)),
        ((4, 1), ((3, 1), (1, 0), (1, 0), 16, 16)),
        ((1, 3), ((1, 4), (0, 1), (0, 2), 70, 32)),
        ((4,), ((3,), (2,), (0,), 33, 48)),
        ((2, 2, 3), ((3, 3, 2), (1, 1, 0), (1, 1, 1), 4, 16)),
    ],
    ids=str,
)
def test_every_kind_of_tile_gives_the_direct_result(tile, arguments, any_width, monkeypatch):
    monkeypatch.setattr(winograd, "_ranked_tiles", lambda *_: [tile])
    module = layer(*arguments)
    assert len(kernels_of(module)) == 1
    assert is_transformed(module)
    run = compiled(module, any_width)
    for n, d, h, w in ((1, 1, 3, 1), (2, 3, 8, 12), (1, 2, 23, 30), (0, 1, 5, 5)):
        arrays = random_inputs(module, np.random.default_rng(0), n=n, d=d, h=h, w=w)
        expected = interpret(module, arrays)
        assert_same(run(*arrays), expected, 1e-4, f"at {n, d, h, w}")
        assert_outliers_stay_in_reach(module, run, *arrays)


@pytest.mark.parametrize(
    ("tile", "arguments", "dilations", "sizes"),
    [
        ((4, 2), ((3, 3), (6, 2), (6, 2), 19, 40), (6, 2), None),
        ((4,), ((3,), (10,), (0,), 33, 20), (5,), None),
        ((2, 4), ((3, 3), (1, 0), (0, 2), 16, 16), (3, 1), (11, 9)),
        ((3, 5), ((2, 2), (1, 1), (1, 1), 20, 24), (1, 1), (7, 1)),
    ],
    ids=str,
)
def test_dilated_tiles_interleave(tile, arguments, dilations, sizes, target, monkeypatch):
    monkeypatch.setattr(winograd, "_ranked_tiles", lambda *_: [tile])
    module = layer(*arguments, sizes=sizes, dilations=dilations)
    packed = compilation(module).graph("pack", decide=lambda choice: choice.options[-1])
    assert is_transformed(packed)
    run = compiled(packed, target)
    for n, h, w in ((1, 1, 1), (2, 7, 12), (1, 25, 41), (0, 5, 5)):
        arrays = random_inputs(module, np.random.default_rng(0), n=n, h=h, w=w)
        expected = interpret(module, arrays)
        assert_same(run(*arrays), expected, 1e-4, f"at {n, h, w}")
        assert_outliers_stay_in_reach(module, run, *arrays)


def test_large_weights_are_shared_out_by_columns(any_width):
    module = layer((3, 3), (1, 1), (1, 1), 200, 136, sizes=(30, 13))
    assert is_transformed(module)
    arrays = random_inputs(module, np.random.default_rng(0), n=2)
    run = compiled(module, any_width)
    assert_same(run(*arrays), interpret(module, arrays), 1e-4)
    assert_outliers_stay_in_reach(module, run, *arrays)


def convolution_module(weights, sizes):
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    return trace(
        lambda x: x.apply(Conv(window), constant(x.tracer, weights, x.dtype)),
        tensor_type(1, *sizes, weights.shape[-2]),
    )


def convolution(weights, sizes):
    module = convolution_module(weights, sizes)
    assert is_transformed(module)
    return module, compiled(module)


@pytest.mark.parametrize(("sizes", "groups"), [((13, 14), 1), ((11, 12), 1), ((14, 14), 2)])
def test_few_tiles_and_wide_groups_in_a_batch_of_any_size(sizes, groups):
    module = layer((3, 3), (1, 1), (1, 1), 48 * groups, 80 * groups, sizes, groups=groups)
    assert sum("winograd_conv" in kernel for kernel in kernels_of(module)) == groups
    run = compiled(module)
    for n in (0, 1, 9):
        arrays = random_inputs(module, np.random.default_rng(0), n=n)
        assert_same(run(*arrays), interpret(module, arrays), 1e-4, f"at {n}")
        assert_outliers_stay_in_reach(module, run, *arrays)


def test_outputs_that_read_only_zeros_are_zero():
    module, run = convolution(np.random.default_rng(0).random((3, 3, 64, 64)), (22, 19))
    x = np.zeros((1, 22, 19, 64), np.float32)
    x[0, 6, 9, 3] = x[0, 21, 18, 0] = 0.7
    np.testing.assert_array_equal(run(x)[0] != 0, interpret(module, [x])[0] != 0)


def test_a_large_channel_with_small_weights_hides_no_outlier():
    rng = np.random.default_rng(0)
    weights, x = rng.standard_normal((3, 3, 64, 64)), rng.random((1, 22, 19, 64), np.float32)
    weights[:, :, 0] /= 1e6
    x[..., 0] *= 1e6
    x[0, 6, 9, 3] = 1e6
    module, run = convolution(weights, (22, 19))
    outside = np.ones((22, 19), bool)
    outside[5:8, 8:11] = False
    [actual], [expected] = run(x), interpret(module, [x])
    np.testing.assert_allclose(actual[0, outside], expected[0, outside], atol=1e-3)


def test_an_outlier_in_a_faint_image_is_found():
    rng = np.random.default_rng(0)
    x = rng.random((1, 22, 19, 64), np.float32) * np.float32(1e-30)
    x[0, 6, 9, 3] = 1e-23
    module, run = convolution(rng.standard_normal((3, 3, 64, 64)), (22, 19))
    outside = np.ones((22, 19), bool)
    outside[5:8, 8:11] = False
    [actual], [expected] = run(x), interpret(module, [x])
    np.testing.assert_allclose(actual[0, outside], expected[0, outside], atol=1e-33)


def test_separate_branches_are_computed_directly():
    weights = np.random.default_rng(0).standard_normal((3, 3, 64, 64))
    weights[:, :, :32, 32:] = 0
    assert not is_transformed(convolution_module(weights, (22, 19)))
    weights[:, :, 32:, 32:] = 0
    assert is_transformed(convolution_module(weights, (22, 19))), "unused outputs hide nothing"


def test_a_tap_of_zero_connects_nothing():
    """As in a masked convolution. All outputs of the corner tile have this pixel under a tap."""
    rng = np.random.default_rng(0)
    weights, x = rng.standard_normal((3, 3, 64, 64)), rng.random((1, 21, 21, 64), np.float32)
    weights[1, 1] = 0
    x[0, 20, 20] = 1e9
    module, run = convolution(weights, (21, 21))
    [actual], [expected] = run(x), interpret(module, [x])
    np.testing.assert_allclose(actual[0, 20, 20], expected[0, 20, 20], atol=1e-3)


def test_an_ordinary_image_is_not_computed_directly():
    """The two algorithms round differently, so the bits show which one ran, in edge tiles too."""
    rng = np.random.default_rng(0)
    _, run = convolution(rng.standard_normal((3, 3, 64, 64)), (22, 17))
    x = np.maximum(rng.standard_normal((1, 22, 17, 64), np.float32), 0)
    spoilt = x.copy()
    spoilt[0, ::4, ::4, 0] = np.nan  # in every tile, and out of reach of these outputs
    [transformed], [direct] = run(x), run(spoilt)
    assert (transformed != direct)[0, 2::4].any(-1).all()
    np.testing.assert_allclose(transformed[0, 2::4], direct[0, 2::4], atol=1e-3)


def test_it_is_chosen_only_where_it_pays():
    same = ((3, 3), (1, 1), (1, 1))
    assert is_transformed(layer(*same, 64, 64))
    assert not is_transformed(layer(*same, 3, 16)), "the transforms would outweigh the products"
    assert not is_transformed(layer(*same, 512, 512, sizes=(2, 2))), "so would the weights"
    assert not is_transformed(layer(*same, 64, 64, strides=(2, 2)))
    assert is_transformed(layer(*same, 64, 64, sizes=(60, 60), dilations=(4, 4)))
    assert not is_transformed(layer(*same, 64, 64, dilations=(4, 4))), "it may be short"
    sparse = layer((3, 3), (36, 36), (36, 36), 64, 64, sizes=(33, 33), dilations=(36, 36))
    assert not is_transformed(sparse), "a tile would hold one output"
    assert not is_transformed(layer((3, 3), (2, 2), (2, 2), 64, 64)), "an empty input has a result"
    wide = layer((3, 3), (3, 3), (1, 1), 64, 64, sizes=(30, 30))
    assert not is_transformed(wide), "some outputs read only padding"
