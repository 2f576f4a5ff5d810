"""Recognises attention, however it is spelled, and replaces it with one primitive.

`elements` follows values through views, `softmax` matches the weights, `scores` turns what precedes
them into the primitive's steps, and `recognize` puts those together.
"""

from lissom.compiler.passes.attention.decompose import decompose_attention
from lissom.compiler.passes.attention.recognize import recognize_attention

__all__ = ["decompose_attention", "recognize_attention"]
