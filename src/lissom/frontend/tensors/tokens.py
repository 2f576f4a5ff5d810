"""Tokens that a model only looks up. A kernel finds their ids, from the bytes of the texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lissom.compiler.graph.structure import ReadSize
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import I64, U8, Fn
from lissom.compiler.ops.words import DROP, FindWords
from lissom.compiler.sym import Dim, Shape, Symbol
from lissom.frontend.tensors.arithmetic import maximum
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.strings import call_extern
from lissom.frontend.tensors.tensor import Tensor, constant
from lissom.runtime.text.regex import WORD_RANGES, Tree
from lissom.runtime.text.strings import GAP, UNKNOWN

_BOUNDARY = ["assert", "boundary"]
_ASCII = 128


def known_tokens(
    texts: Tensor, shape: Shape, table: Sequence[Array], arguments: Mapping[str, Any]
) -> Tensor:
    """As the extern function `tokenize`, but all tokens outside the vocabulary share one id.

    It binds the last size of `shape`. `table` is the vocabulary, from `word_table`.
    """
    tracer, options = texts.tracer, dict(arguments)
    pad, name, shortest = tracer.glue.ids.get(options.pop("pad"), UNKNOWN), "token_bytes", 1
    if "token" in options and not options["marks"] and (run := _ascii_run(options["token"])):
        name, shortest = "translated_bytes", max(run[1], options["shortest"])
        options = {"replacements": run[0], "case": options.get("case", "same")}
    text, lengths = call_extern(name, [texts], [(U8, [None]), (I64, [texts.type.size])], **options)
    room = Symbol(tracer.fresh_name())
    _bind_greatest(room, lengths / (shortest + 1))
    starts, words = running_sum(lengths, 0) - lengths, (constant(tracer, x) for x in table)
    found = text.apply(FindWords(room, pad, shortest), starts, lengths, *words)
    _bind_greatest(shape[-1], narrow(found, 1, room, 1))
    return view(narrow(found, 1, 0, shape[-1]), shape)


def _bind_greatest(symbol: Dim, counts: Tensor) -> None:
    assert isinstance(symbol, Symbol)
    greatest = maximum(reduce(Fn.MAX, counts, [0]), 0)
    counts.tracer.builder.emit_node(ReadSize(symbol), [greatest.value])


def _ascii_run(pattern: Tree) -> tuple[list[int], int] | None:
    r"""For one such as `[a-z]+` or `\b\w\w+\b`: what each byte becomes, and the least size."""
    parts = pattern[1] if pattern[0] == "sequence" else [pattern]
    is_whole_word = parts[:1] == parts[-1:] == [_BOUNDARY]
    match parts[1:-1] if is_whole_word else parts:
        case [*singles, ["repeat", ["set", ranges] as one, least, None]] if singles == [one] * len(
            singles
        ) and all(last < _ASCII for _, last in ranges):
            kept, word = _codes(ranges), _codes(WORD_RANGES if is_whole_word else ranges)
            new = [n if n in kept else DROP if n in word else GAP for n in range(256)]
            return (new, least + len(singles)) if kept <= word else None
    return None


def _codes(ranges: Sequence[Sequence[int]]) -> set[int]:
    return {code for first, last in ranges for code in range(first, last + 1)}
