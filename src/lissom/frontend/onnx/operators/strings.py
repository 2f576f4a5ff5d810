"""The operators that read the characters of strings. Each follows ONNX Runtime."""

from __future__ import annotations

import re

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, I32, I64, STRING, U8
from lissom.compiler.ops import MurmurHash
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.microsoft import Kind, converts_microsoft
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.regex_syntax import parse_regex, runs_between
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.broadcasting import broadcast_shapes
from lissom.frontend.tensors.casts import reinterpret
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.shaping import broadcast_to, ravel, view
from lissom.frontend.tensors.strings import call_extern, extern_source
from lissom.frontend.tensors.tensor import constant

_TURKIC = re.compile(r"(az|crh|ku|tr|tt)([-_.@].*)?")
"""The locales with their own cases of the letter i."""


@converts("StringConcat")
def _string_concat(node: Node) -> list[Tensor]:
    shape = broadcast_shapes([x.shape for x in node.inputs])
    return call_extern(
        "concatenate", [broadcast_to(x, shape) for x in node.inputs], [(STRING, shape)]
    )


@converts("StringSplit")
def _string_split(node: Node) -> list[Tensor]:
    x, limit = node.input(), node.integer("maxsplit", -1)
    results = [(STRING, (*x.shape, None)), (I64, x.shape)]
    return call_extern("split", [x], results, delimiter=node.text("delimiter"), limit=limit)


@converts("RegexFullMatch")
def _regex_full_match(node: Node) -> list[Tensor]:
    if not node.has("pattern"):
        raise CompileError("the attribute 'pattern' is missing")
    x, pattern = node.input(), parse_regex(node.text("pattern"))
    return call_extern("full_match", [x], [(BOOL, x.shape)], pattern=pattern)


@converts("StringNormalizer")
def _string_normalizer(node: Node) -> Tensor:
    x, locale = node.input(), node.text("locale")
    if x.rank not in (1, 2):
        raise ShapeError(f"the strings must be a vector or one row, not {x.type}")
    if _TURKIC.fullmatch(locale):
        raise UnsupportedError(f"the locale '{locale}' is not supported")
    node.tracer.require_equal(sym.product(x.shape[:-1]), 1, "the strings must be one row, not {0}")
    alphabet = "ascii_" if locale in ("C", "POSIX") else ""
    case = node.choice("case_change_action", {"NONE": None, "LOWER": "lower", "UPPER": "upper"})
    if words := node.texts("stopwords"):
        node.tracer.require(sym.at_least(x.shape[-1], 1), "there must be at least one string")
        compared = "same" if node.flag("is_case_sensitive") else f"{alphabet}lower"
        [kept] = call_extern("drop_words", [x], [(STRING, [None])], words=words, case=compared)
        x = view(kept, (*[1] * (x.rank - 1), *kept.shape))
    if case is None:
        return x
    return call_extern("change_case", [x], [(STRING, x.shape)], case=alphabet + case)[0]


@converts_microsoft(
    "Tokenizer",
    "X:string",
    "Y:string",
    {"pad_value": Kind.STRING, "separators": Kind.STRINGS, "tokenexp": Kind.STRING},
    required=("mark", "mincharnum"),
)
def _tokenizer(node: Node) -> list[Tensor]:
    x, shortest = node.input(), node.integer("mincharnum")
    if x.rank not in (1, 2):
        raise ShapeError(f"the strings must be a vector or a matrix, not {x.type}")
    separators, token = node.texts("separators"), node.text("tokenexp")
    if not node.has("pad_value") or not (separators or token) or shortest < 1:
        raise CompileError("it needs 'pad_value', 'separators' or 'tokenexp', and mincharnum >= 1")
    arguments: dict[str, object] = {}
    if separators == [""] or (not separators and token == "."):
        if shortest > 1:
            raise CompileError("mincharnum must be 1 where each character is a token")
    elif separators:
        runs = runs_between(patterns := [*map(parse_regex, separators)])
        arguments = {"separators": patterns} if runs is None else {"token": runs}
    else:
        arguments["token"] = parse_regex(token)
    # Changing the case in the same call saves giving an id to each changed text.
    if source := extern_source(x, "change_case"):
        x, arguments = source[0], arguments | source[1]
    arguments |= {"pad": node.text("pad_value"), "marks": bool(node.integer("mark"))}
    return call_extern(
        "tokenize", [x], [(STRING, (*x.shape, None))], shortest=shortest, **arguments
    )


@converts_microsoft("MurmurHash3", "X:hashable", "Y:hash", {"seed": 0, "positive": 1})
def _murmur_hash(node: Node) -> Tensor:
    x, count = node.input(), node.input().type.size
    if x.dtype == STRING:
        data, lengths = call_extern("utf8", [x], [(U8, [None]), (I64, [count])])
    else:
        width = x.dtype.itemsize
        words = reinterpret(view(x, (count, 1)), np.dtype(f"u{width}"))
        data = ravel((words >> constant(x.tracer, 8 * np.arange(width), words.dtype)).astype(U8))
        lengths = full([count], constant(x.tracer, width, I64))
    hashes = view(data.apply(MurmurHash(node.integer("seed") % 2**32), lengths), x.shape)
    return hashes if node.flag("positive") else hashes.astype(I32)
