import numpy as np
import pytest

from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Conv, Transpose, Window
from lissom.frontend.tensors import activations, arithmetic, norms, reductions, shaping
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.tensor import constant
from support.graphs import assert_matches_interpreter, compiled, kernels_of, tensor_type, trace
from support.onnx_models import imported, parse


def weights(like, *shape):
    values = np.random.default_rng(shape).standard_normal(shape) / np.prod(shape[:-1]) ** 0.5
    return constant(like.tracer, values, like.dtype)


def attention(q, k, v, mask):
    q, k, v = (shaping.transpose(x, (0, 2, 1, 3)) for x in (q, k, v))
    scores = matmul(q, shaping.transpose(k, (0, 1, 3, 2))) * 0.2 + mask
    shares = norms.softmax(scores, 3)
    shares = arithmetic.where(arithmetic.is_nan(shares), 0, shares)
    return shaping.transpose(matmul(shares, v), (0, 2, 1, 3))


def test_attention_is_one_kernel(any_width):
    queries, keys = tensor_type("b", "m", 3, 24), tensor_type("b", "n", 3, 24)
    module = trace(attention, queries, keys, keys, tensor_type("b", 1, 1, "n"))
    assert len(kernels_of(module)) == 1
    run = compiled(module, any_width)
    for m, n in ((1, 1), (5, 17), (64, 64), (201, 33), (3, 0)):
        assert_matches_interpreter(module, run, b=2, m=m, n=n)


def test_a_dense_layer_takes_its_bias_activation_and_residual(any_width):
    def layer(x):
        return activations.gelu(matmul(x, weights(x, 200, 200)) + weights(x, 200)) + x

    module = trace(layer, tensor_type("b", "s", 200))
    [kernel] = kernels_of(module)
    assert "pack_panels" not in kernel
    run = compiled(module, any_width)
    for s in (*range(1, 10), 300):
        assert_matches_interpreter(module, run, b=1, s=s)


def test_a_norm_is_one_kernel_even_before_a_transpose():
    def norm(x):
        centred = x - reductions.mean(x, [1])
        return shaping.transpose(
            centred / arithmetic.sqrt(reductions.mean(centred * centred, [1])), (1, 0)
        )

    norm_kernel, transpose_kernel = kernels_of(trace(norm, tensor_type("n", 40)))
    assert (norm_kernel.count("reduce"), transpose_kernel) == (2, ["transpose"])


def test_a_network_stays_channels_last(any_width):
    def conv(x, taps, groups=1):
        window = Window((taps,) * 2, (1, 1), (1, 1), (taps // 2,) * 2, (taps // 2,) * 2)
        kernel = weights(x, taps, taps, x.shape[1] // groups, 40)
        y = x.apply(Transpose((0, 2, 3, 1))).apply(Conv(window, groups), kernel)
        return activations.relu(y.apply(Transpose((0, 3, 1, 2))) + weights(x, 40, 1, 1))

    def network(x):
        first = conv(x, 3)
        return reductions.total(conv(conv(first, 3, groups=40), 1) + first, [2, 3])

    module = trace(network, tensor_type("n", 3, "h", "w"))
    assert [kernel.count("transpose") for kernel in kernels_of(module)] == [1, 0, 0]
    run = compiled(module, any_width)
    for h, w in ((1, 1), (7, 7), (9, 20)):
        assert_matches_interpreter(module, run, n=2, h=h, w=w)


def test_nothing_costly_is_computed_twice():
    def neighbours(x):
        y = activations.tanh(x)
        return narrow(y, 0, 0, 9) + narrow(y, 0, 1, 9)

    assert kernels_of(trace(neighbours, tensor_type(10)))[0] == ["tanh"]


def test_a_mask_is_never_stretched_in_memory():
    def masked(mask, a, b):
        bias = shaping.broadcast_to(mask, a.shape) * 3
        return activations.tanh(a + bias), b - bias

    square = tensor_type("n", "n")
    kernels = kernels_of(trace(masked, tensor_type(1, "n"), square, square))
    assert len(kernels) == 3
    assert all("broadcast" not in kernel for kernel in kernels)


def test_a_long_chain_compiles():
    def chain(x):
        for _ in range(300):
            x = activations.tanh(x) + x * 0.5
        return x

    module = trace(chain, tensor_type("n"))
    assert len(kernels_of(module)) < 60
    assert_matches_interpreter(module, compiled(module), n=19)


def test_a_row_may_serve_several_stages_of_a_kernel_with_one_result():
    def likeliest(x):
        row = shaping.view(norms.log_softmax(x, -1), [24])
        return shaping.view(reductions.position_of_extreme(Fn.MAX, row, 0), [])

    module = trace(likeliest, tensor_type(1, 24))
    assert_matches_interpreter(module, compiled(module))


def test_a_quantised_table_is_decoded_after_the_lookup():
    model = parse(
        "(int64[n] k) => (y) { table = DequantizeLinear(codes, scale)  y = Gather(table, k) }",
        codes=np.ones((5000, 64), np.int8),
        scale=0.5,
    )
    assert [kernel[0] for kernel in kernels_of(imported(model))] == ["gather"]


def test_a_short_reduction_that_several_stages_read():
    module = trace(
        lambda x: norms.standardize(reductions.total(x, [1]), 1, 0.5).result, tensor_type("n", 3)
    )
    assert_matches_interpreter(module, compiled(module), n=19)


def separable(x, stride=1, outputs=24):
    spatial, channels = x.rank - 2, x.shape[-1]
    ones, zeros = (1,) * spatial, (0,) * spatial
    window = Window((3,) * spatial, (stride,) * spatial, ones, ones, ones)
    y = x.apply(Conv(window, channels), weights(x, *window.taps, 1, channels))
    y = activations.relu(y + weights(x, channels))
    pointwise = Conv(Window(ones, ones, ones, zeros, zeros))
    return y, y.apply(pointwise, weights(x, *ones, channels, outputs)) + weights(x, outputs)


@pytest.mark.parametrize(
    ("shape", "stride"), [(("n", "h", "w", 20), 1), ((1, 9, 53, 32), 2), (("n", "w", 7), 1)]
)
def test_a_depthwise_convolution_fuses_into_the_pointwise_one(any_width, shape, stride):
    module = trace(lambda x: separable(x, stride)[1], tensor_type(*shape))
    assert len(kernels_of(module)) == 1
    run = compiled(module, any_width)
    for h, w in ((1, 1), (3, 13), (2, 401)):
        assert_matches_interpreter(module, run, n=2, h=h, w=w)


def test_a_depthwise_result_with_another_reader_is_computed_once():
    def both(x):
        depthwise, pointwise = separable(x, outputs=20)
        return depthwise + pointwise

    module = trace(both, tensor_type(1, 5, 30, 20))
    assert [kernel.count("depthwise_conv") for kernel in kernels_of(module)] == [1, 0]
    assert_matches_interpreter(module, compiled(module))
