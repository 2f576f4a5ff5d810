"""The node tests that do not pass, by regular expressions for their names."""

REFUSED = {
    "test_image_decoder_.*": "ImageDecoder",
}
"""What the error must say."""

UNMATCHABLE = {
    "test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "expects NumPy's random numbers",
    "test_dft_inverse(_opset19)?": "expects rounding noise of 2e-7 where the result is 0",
    "test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?": (
        "the graph takes the logarithm of a sum that rounds to 1"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts the overhang of ceil_mode as padding, unlike ONNX Runtime and PyTorch"
    ),
}
"""Why the model runs, but gives other values than the test expects."""
