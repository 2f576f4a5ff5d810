"""Counts the n-grams of integer tokens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import F32, I64, Fn
from lissom.compiler.sym import MAX_SIZE
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import minimum
from lissom.frontend.tensors.creation import full, iota
from lissom.frontend.tensors.indexing import narrow, pad, take
from lissom.frontend.tensors.scattering import put_along_axis
from lissom.frontend.tensors.searching import position_among
from lissom.frontend.tensors.shaping import broadcast_to, view
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.tensor import constant

_Gram: TypeAlias = tuple[int, ...]


@converts("TfIdfVectorizer")
def _tf_idf_vectorizer(node: Node) -> Tensor:
    x, tracer, columns = node.input(), node.tracer, node.integers("ngram_indexes")
    if x.rank not in (1, 2):
        raise ShapeError(f"the tokens must be a vector or a matrix, not {x.type}")
    shortest, longest = node.integer("min_gram_length"), node.integer("max_gram_length")
    if not 1 <= shortest <= longest or (skips := node.integer("max_skip_count")) < 0:
        raise CompileError("it needs 1 <= min_gram_length <= max_gram_length, and no negative skip")
    pool, weights = list(_pool(node)), node.numbers("weights") or [1.0] * len(columns)
    if not len(pool) == len(columns) == len(weights) > 0:
        raise CompileError(f"each of the {len(pool)} n-grams needs one index and one weight")
    if not all(0 <= column < MAX_SIZE for column in columns):
        raise CompileError("'ngram_indexes' must hold positions")
    wanted = {gram: n for n, gram in enumerate(pool) if shortest <= len(gram) <= longest}
    tokens, width = view(x, (sym.product(x.shape[:-1]), x.shape[-1])), max(columns) + 1
    # What matches no n-gram is counted in an extra column.
    counts = full((tokens.shape[0], width + 1), constant(tracer, 0, F32))
    for found in _matches(tokens.astype(I64), wanted, len(pool), skips):
        at = take(constant(tracer, [*columns, width], I64), found, 0)
        counts = put_along_axis(counts, at, broadcast_to(counts.scalar(1), at.shape), 1, Fn.ADD)
    counts = view(narrow(counts, 1, 0, width), (*x.shape[:-1], width))
    mode = node.choice("mode", {name: name for name in ("TF", "IDF", "TFIDF")})
    if mode == "TF":
        return counts
    zeros, at = full([width], counts.scalar(0)), constant(tracer, columns, I64)
    scales = put_along_axis(zeros, at, constant(tracer, weights, F32), 0, None)
    return (minimum(counts, 1) if mode == "IDF" else counts) * scales


def _pool(node: Node) -> Iterator[_Gram]:
    if not (tokens := node.integers("pool_int64s")):
        raise UnsupportedError("it needs 'pool_int64s': strings are not supported")
    starts = node.integers("ngram_counts")
    for length, start in enumerate(starts, 1):
        end = starts[length] if length < len(starts) else len(tokens)
        if not 0 <= start <= end <= len(tokens) or (end - start) % length:
            raise CompileError(f"'ngram_counts' does not mark off whole {length}-grams")
        yield from (tuple(tokens[at : at + length]) for at in range(start, end, length))


def _matches(
    tokens: Tensor, numbers: dict[_Gram, int], no_match: int, skips: int
) -> Iterator[Tensor]:
    """For each length, the number of the n-gram at each stride and start. It walks a trie."""
    tracer, (rows, length) = tokens.tracer, tokens.shape
    vocabulary = sorted({token for gram in numbers for token in gram})
    letters, unknown = {token: n for n, token in enumerate(vocabulary)}, len(vocabulary)
    spelled = position_among(np.array(vocabulary, I64), tokens)
    spelled = pad(spelled, [0, 0], [0, 1], spelled.scalar(unknown))
    stride_count = sym.minimum(min(skips, MAX_SIZE) + 1, length)
    strides = view(iota(tracer, stride_count), (stride_count, 1)) + 1
    states: dict[_Gram, int] = {(): 0}
    state = constant(tracer, 0, I64)
    for depth in range(max(map(len, numbers), default=0)):
        prefixes = sorted({gram[: depth + 1] for gram in numbers if len(gram) > depth})
        edges = [states[prefix[:-1]] * (unknown + 1) + letters[prefix[-1]] for prefix in prefixes]
        states = {prefix: n for n, prefix in enumerate(prefixes)}
        # The first token is the same at every stride, and counts once.
        at = iota(tracer, length) + (strides * depth if depth else 0)
        letter = take(spelled, minimum(at, size_scalar(tracer, length)), 1)
        letter = letter if depth else view(letter, (rows, 1, length))
        state = position_among(np.array(edges, I64), state * (unknown + 1) + letter)
        if any(prefix in numbers for prefix in prefixes):
            table = [*(numbers.get(prefix, no_match) for prefix in prefixes), no_match]
            found = take(constant(tracer, table, I64), state, 0)
            yield view(found, (rows, sym.product(found.shape[1:])))
