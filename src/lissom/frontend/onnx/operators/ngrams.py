"""Counts the n-grams of tokens, which are integers or strings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import F32, I64, STRING
from lissom.compiler.sym import MAX_SIZE
from lissom.errors import CompileError
from lissom.frontend.onnx.labels import listed
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.onnx.weights import element_name
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import minimum
from lissom.frontend.tensors.creation import full, iota
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.lookup import table_lookup
from lissom.frontend.tensors.scattering import put_along_axis
from lissom.frontend.tensors.shaping import concat, view
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.sparse import histograms, multiply
from lissom.frontend.tensors.tables import tabulated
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
    pool, weights = list(_pool(node, x)), node.numbers("weights") or [1.0] * len(columns)
    if not len(pool) == len(columns) == len(weights) > 0:
        raise CompileError(f"each of the {len(pool)} n-grams needs one index and one weight")
    if not all(0 <= column < MAX_SIZE for column in columns):
        raise CompileError("'ngram_indexes' must hold positions")
    wanted = {
        gram: n for gram, n in zip(pool, columns, strict=True) if shortest <= len(gram) <= longest
    }
    tokens, width = view(x, (sym.product(x.shape[:-1]), x.shape[-1])), max(columns) + 1
    none = full((tokens.shape[0], 0), constant(tracer, 0, I64))
    counts = histograms(concat([*_matches(tokens, wanted, skips)], 1) if wanted else none, width)
    mode = node.choice("mode", {name: name for name in ("TF", "IDF", "TFIDF")})
    if mode == "IDF":
        counts = counts.with_entries(minimum(counts.entries, 1))
    if mode == "TF":
        return view(counts, (*x.shape[:-1], width))
    zeros, at = full([width], counts.scalar(0)), constant(tracer, columns, I64)
    scales = put_along_axis(zeros, at, constant(tracer, weights, F32), 0, None)
    return view(multiply(counts, tabulated(scales)), (*x.shape[:-1], width))


def _pool(node: Node, x: Tensor) -> Iterator[_Gram]:
    name = "pool_strings" if x.dtype == STRING else "pool_int64s"
    if not (tokens := listed(node, name).tolist()):
        raise CompileError(f"it needs '{name}' for tokens of {element_name(x.dtype)}")
    starts = node.integers("ngram_counts")
    for length, start in enumerate(starts, 1):
        end = starts[length] if length < len(starts) else len(tokens)
        if not 0 <= start <= end <= len(tokens) or (end - start) % length:
            raise CompileError(f"'ngram_counts' does not mark off whole {length}-grams")
        yield from (tuple(tokens[at : at + length]) for at in range(start, end, length))


def _matches(tokens: Tensor, columns: dict[_Gram, int], skips: int) -> Iterator[Tensor]:
    """For each length, the column of the n-gram at each stride and start, or else -1.

    It walks a trie. A letter is a token's position among those of the n-grams, and a path is the
    number of a prefix, followed by a letter as one more digit.
    """
    tracer, (rows, length) = tokens.tracer, tokens.shape
    vocabulary = sorted({token for gram in columns for token in gram})
    letters, unknown = {token: n for n, token in enumerate(vocabulary)}, len(vocabulary)
    spelled = table_lookup(np.array(vocabulary, I64), np.arange(unknown), unknown, tokens)
    padded = pad(spelled, [0, 0], [0, 1], spelled.scalar(unknown))
    stride_count = sym.minimum(min(skips, MAX_SIZE) + 1, length) if skips else 1
    strides = view(iota(tracer, stride_count), (stride_count, 1)) + 1
    # The first token is the same at every stride, and counts once.
    paths: dict[_Gram, int] = {(token,): n for token, n in letters.items()}
    path = view(spelled, (rows, 1, length))
    for depth in range(1, max(map(len, columns)) + 1):
        if depth > 1:
            prefixes = sorted({gram[: depth - 1] for gram in columns if len(gram) >= depth})
            numbers = {prefix: n for n, prefix in enumerate(prefixes)}
            at = minimum(iota(tracer, length) + strides * (depth - 1), size_scalar(tracer, length))
            path = _follow(paths, numbers, path) * (unknown + 1) + take(padded, at, 1)
            paths = {
                gram[:depth]: numbers[gram[: depth - 1]] * (unknown + 1) + letters[gram[depth - 1]]
                for gram in columns
                if len(gram) >= depth
            }
        if ending := {gram: n for gram, n in columns.items() if len(gram) == depth}:
            found = _follow(paths, ending, path)
            yield view(found, (rows, sym.product(found.shape[1:])))


def _follow(paths: dict[_Gram, int], values: dict[_Gram, int], path: Tensor) -> Tensor:
    """The value of the n-gram that has each `path`, or else -1, from which no path goes on."""
    keys = np.array([paths[gram] for gram in values], I64)
    return table_lookup(keys, np.array([*values.values()], I64), -1, path)
