"""The extern functions: all that reads the characters of strings during a run.

Each entry of `FUNCTIONS` takes its arguments from the file. It gives a function from the call's
table and arrays to dense arrays, in which strings are ids.
"""

import operator
import string
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from lissom.errors import ExecutionError
from lissom.runtime.inputs import Array
from lissom.runtime.text import numbers, splitting
from lissom.runtime.text.regex import Pattern, Tree
from lissom.runtime.text.strings import GAP, ID, StringTable, token_bytes

Extern: TypeAlias = Callable[..., Sequence[Array]]

_MANY = 256
"""From this many elements on, it pays to find the distinct ones first."""
_BYTE, _COUNT = np.dtype(np.uint8), np.dtype(np.int64)
_GAP = bytes([GAP])
_START_MARK, _END_MARK = "\x02", "\x03"
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_ASCII_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


def _lower(text: str) -> str:
    """Character by character, as C's `towlower`. Python treats these two letters otherwise."""
    return (text if text.isascii() else text.replace("Σ", "σ").replace("İ", "i")).lower()


def _upper(text: str) -> str:
    """Character by character, as C's `towupper`, so that "ß" stays."""
    if len(upper := text.upper()) == len(text):
        return upper
    return "".join(next(y for y in (x.upper(), x.title(), x) if len(y) == 1) for x in text)


_CASES: dict[str, Callable[[str], str]] = {
    "same": str,
    "lower": _lower,
    "upper": _upper,
    "ascii_lower": lambda text: text.lower() if text.isascii() else text.translate(_ASCII_LOWER),
    "ascii_upper": lambda text: text.upper() if text.isascii() else text.translate(_ASCII_UPPER),
}


def _change_case(case: str) -> Extern:
    change = _CASES[case]
    return lambda table, x: [table.ids(map(change, table.strings(x))).reshape(x.shape)]


def _drop_words(words: Sequence[str], case: str) -> Extern:
    """Gives a vector of the strings that differ from all `words` in that `case`, or else of ""."""
    change = _CASES[case]
    dropped = frozenset(map(change, words))

    def run(table: StringTable, x: Array) -> list[Array]:
        return [
            table.ids([text for text in table.strings(x) if change(text) not in dropped] or [""])
        ]

    return run


def _concatenate() -> Extern:
    def run(table: StringTable, a: Array, b: Array) -> list[Array]:
        joined = map(operator.add, table.strings(a), table.strings(b))
        return [table.ids(joined).reshape(a.shape)]

    return run


def _padded(table: StringTable, rows: list[list[str]], pad: str, shape: Sequence[int]) -> Array:
    """The ids of `rows`, along a new last axis that fits the longest."""
    lengths = np.fromiter(map(len, rows), np.intp, len(rows))
    width = int(lengths.max(initial=0))
    ids = np.full((len(rows), width), table.ids([pad])[0], ID)
    ids[np.arange(width) < lengths[:, None]] = table.ids(chain.from_iterable(rows))
    return ids.reshape((*shape, width))


def _joined(rows: list[bytes]) -> list[Array]:
    """All the bytes in turn, and a vector of each row's count."""
    return [np.frombuffer(b"".join(rows), _BYTE), np.array([*map(len, rows)], _COUNT)]


def _split(delimiter: str, limit: int) -> Extern:
    splitter = splitting.at_delimiter(delimiter, limit)

    def run(table: StringTable, x: Array) -> list[Array]:
        rows = [*map(splitter, table.strings(x))]
        counts = np.array([*map(len, rows)], _COUNT).reshape(x.shape)
        return [_padded(table, rows, "", x.shape), counts]

    return run


def _tokenizer(
    marks: bool,
    shortest: int,
    token: Tree | None = None,
    separators: Sequence[Tree] = (),
    case: str = "same",
) -> Callable[[list[str]], Iterable[list[str]]]:
    """Without a pattern for tokens, or separators, each character is a token."""
    change = _CASES[case]
    splitter: splitting.Splitter = list
    if token is not None:
        splitter = splitting.into_matches(Pattern(token), shortest)
    elif separators:
        splitter = splitting.at_separators([*map(Pattern, separators)], shortest)

    def tokenize(texts: list[str]) -> Iterable[list[str]]:
        rows: Iterable[list[str]] = map(splitter, map(change, texts))
        if marks and any(rows := [*rows]):
            return ([_START_MARK, *row, _END_MARK] for row in rows)
        return rows

    return tokenize


def _tokenize(pad: str, **arguments: Any) -> Extern:
    tokenize = _tokenizer(**arguments)
    return lambda table, x: [_padded(table, [*tokenize(table.strings(x))], pad, x.shape)]


def _token_bytes(**arguments: Any) -> Extern:
    """Gives the tokens of each text as bytes, with a `GAP` after each, for a kernel to look up."""
    tokenize = _tokenizer(**arguments)

    def spelled(tokens: list[str]) -> bytes:
        text = "\0".join(tokens)
        if text.count("\0") < len(tokens):
            return token_bytes(text).replace(b"\0", _GAP) + _GAP
        return _GAP.join(map(token_bytes, tokens)) + _GAP

    return lambda table, x: _joined([*map(spelled, tokenize(table.strings(x)))])


def _translated_bytes(replacements: Sequence[int], case: str) -> Extern:
    """The same where each byte shows if it is part of a token. It makes no object for a token."""
    new, change = bytes.maketrans(bytes(range(256)), bytes(replacements)), _CASES[case]
    return lambda table, x: _joined(
        [token_bytes(change(text)).translate(new) + _GAP for text in table.strings(x)]
    )


def _elementwise(convert: Callable[[StringTable, Array], Array]) -> Extern:
    """`convert` gives a vector. In a large tensor, it sees each bit pattern only once."""

    def run(table: StringTable, x: Array) -> list[Array]:
        if x.size < _MANY:
            return [convert(table, x).reshape(x.shape)]
        distinct, places = np.unique(x.ravel().view(f"u{x.itemsize}"), return_inverse=True)
        return [convert(table, distinct.view(x.dtype))[places].reshape(x.shape)]

    return run


def _reading(read: Callable[[str], object], dtype: str) -> Extern:
    return _elementwise(lambda table, x: np.array([*map(read, table.strings(x))], dtype))


def _full_match(pattern: Tree) -> Extern:
    return _reading(Pattern(pattern).matches, "bool")


def _parse(dtype: str) -> Extern:
    readers: dict[str, Callable[[str], object]] = {
        "float64": numbers.parse_float,
        "int64": partial(numbers.parse_integer, is_signed=True),
        "uint64": partial(numbers.parse_integer, is_signed=False),
    }
    return _reading(readers[dtype], dtype)


def _format(fixed_point: bool) -> Extern:
    write = "{:f}".format if fixed_point else numbers.cast_text
    return _elementwise(lambda table, x: table.ids(map(write, x.ravel().tolist())))


def _rank() -> Extern:
    """Gives the position of each string among the distinct ones, in the order of their UTF-8."""

    def run(table: StringTable, x: Array) -> list[Array]:
        strings = table.strings(x)
        ranks = {text: n for n, text in enumerate(sorted({*strings}))}
        return [np.array([ranks[text] for text in strings], np.int64).reshape(x.shape)]

    return run


def _utf8() -> Extern:
    """Gives the bytes of all strings in turn, and a vector of their counts."""

    def run(table: StringTable, x: Array) -> list[Array]:
        try:
            encoded = [text.encode(errors="surrogateescape") for text in table.strings(x)]
        except UnicodeEncodeError as error:
            raise ExecutionError(f"the string {error.object!r:.60} has no UTF-8") from None
        return _joined(encoded)

    return run


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "change_case": _change_case,
    "concatenate": _concatenate,
    "drop_words": _drop_words,
    "format": _format,
    "full_match": _full_match,
    "parse": _parse,
    "rank": _rank,
    "split": _split,
    "token_bytes": _token_bytes,
    "tokenize": _tokenize,
    "translated_bytes": _translated_bytes,
    "utf8": _utf8,
}
"""By the names that files use."""
