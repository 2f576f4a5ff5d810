"""What the table of cases cannot say of attention: its memory, and the modes that it refuses."""

import pytest

from lissom.compiler import sym
from lissom.compiler.graph.types import TensorType
from lissom.errors import CompileError
from support.graphs import kernels_of
from support.onnx_models import compilation, imported, parse

INPUTS = """(float[b, n, 64] x, float[b, n, 32] narrow, float[b, 4, n, 16] heads,
    float[b, 2, n, 16] shared, float[64, 192] w, float[16] g, float[64, 1, 3] taps,
    int32[b, n] mask, int32[b] last, int32 total, int64[b] used, int8[b, 2, n, 16] bytes) => (y)"""
FLEX = "ai.onnx.preview.FlexAttention<score_mod=f (s) => (t) { t = Tanh(s) }>"
MULTI = "com.microsoft.MultiHeadAttention<num_heads=4"
GROUPED = "com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2"


def model(call):
    return parse(f"{INPUTS} {{ y{call} }}", 29)


def lengths_in(shape):
    """How many axes grow with the length of the sequence."""
    return sum(any(symbol.name != "b" for symbol in sym.symbols(size)) for size in shape)


@pytest.mark.parametrize(
    "call",
    [
        "= Attention<is_causal=1, softcap=9.0>(heads, shared, shared)",
        "= Attention<left_window_size=3>(heads, heads, heads, , , , used)",
        f"= {FLEX}(heads, shared, shared)",
        "= com.microsoft.Attention<num_heads=4>(x, w, , last)",
        "= com.microsoft.Attention<num_heads=4, unidirectional=1>(x, w, , mask)",
        f"= {MULTI}>(x, heads, heads, , mask)",
        f", k, v = {MULTI}, unidirectional=1>(x, x, x, , , , heads, heads)",
        f", k, v = {GROUPED}>(x, narrow, narrow, shared, shared, last, total)",
        f"= {GROUPED}, local_window_size=4, smooth_softmax=1>(x, narrow, narrow, , , last, total)",
    ],
)
def test_attention_is_one_kernel_that_stores_no_scores(call):
    assert sum("attention" in names for names in kernels_of(imported(model(call)))) == 1
    nodes = compilation(model(call)).graph()["main"].body.nodes
    stored = [x.type for node in nodes for x in node.outputs if isinstance(x.type, TensorType)]
    assert max(lengths_in(type_.shape) for type_ in stored) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("= com.microsoft.Attention<num_heads=4, do_rotary=1>(x, w)", "do_rotary=1 is not"),
        (
            "= com.microsoft.Attention<num_heads=4, past_present_share_buffer=1>(x, w)",
            "share_buffer=1 is not",
        ),
        ("= com.microsoft.Attention<num_heads=4, window=1>(x, w)", "no attribute 'window'"),
        (f"= {GROUPED}>(x, narrow, narrow, bytes, bytes, last, total)", "'past_key' cannot be of"),
        (
            f'= {GROUPED}, k_quant_type="PER_TENSOR">(x, narrow, narrow, , , last, total)',
            "k_quant_type='PER_TENSOR' is not",
        ),
        (
            f"= {GROUPED}>(x, narrow, narrow, , , last, total, , , , , , , , g, g)",
            "'q_norm_weight' is not",
        ),
        (", s = com.microsoft.CausalConvWithState<state_window=2>(x, taps)", "state_window=2 is"),
        (", s = LinearAttention<q_num_heads=4, kv_num_heads=4>(x, x, x)", "rule needs 'decay'"),
    ],
)
def test_a_missing_mode_is_refused_by_name(call, message):
    with pytest.raises(CompileError, match=message):
        imported(model(call))
