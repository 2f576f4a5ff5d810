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
from lissom.runtime.text.strings import ID, StringTable

Extern: TypeAlias = Callable[..., Sequence[Array]]

_MANY = 256
"""From this many elements on, it pays to find the distinct ones first."""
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


def _padded(
    ids_of: Callable[[Iterable[str]], Array],
    rows: Iterable[list[str]],
    pad: str,
    shape: Sequence[int],
) -> tuple[Array, Array]:
    """The ids of `rows`, along a new last axis that fits the longest, and the rows' lengths."""
    counts: list[int] = []

    def counted(row: list[str]) -> list[str]:
        counts.append(len(row))
        return row

    parts = ids_of(chain.from_iterable(map(counted, rows)))
    lengths, width = np.array(counts, np.int64), max(counts, default=0)
    ids = np.full((len(counts), width), ids_of([pad])[0], ID)
    ids[np.arange(width) < lengths[:, None]] = parts
    return ids.reshape((*shape, width)), lengths.reshape(shape)


def _split(delimiter: str, limit: int) -> Extern:
    splitter = splitting.at_delimiter(delimiter, limit)
    return lambda table, x: _padded(table.ids, map(splitter, table.strings(x)), "", x.shape)


def _tokenize(
    pad: str,
    marks: bool,
    shortest: int,
    token: Tree | None = None,
    separators: Sequence[Tree] = (),
    case: str = "same",
    known_only: bool = False,
) -> Extern:
    """Without a pattern for tokens, or separators, each character is a token.

    With `known_only`, all tokens outside the vocabulary share one id.
    """
    change = _CASES[case]
    splitter: splitting.Splitter = list
    if token is not None:
        splitter = splitting.into_matches(Pattern(token), shortest)
    elif separators:
        splitter = splitting.at_separators([*map(Pattern, separators)], shortest)

    def run(table: StringTable, x: Array) -> list[Array]:
        ids_of, texts = table.known_ids if known_only else table.ids, table.strings(x)
        if len(texts) == 1 and not marks:
            ids = ids_of(splitter(change(texts[0])))
            return [ids.reshape((*x.shape, ids.size))]
        rows: Iterable[list[str]] = map(splitter, map(change, texts))
        if marks and any(rows := [*rows]):
            rows = ([_START_MARK, *row, _END_MARK] for row in rows)
        return [_padded(ids_of, rows, pad, x.shape)[0]]

    return run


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


def _utf8() -> Extern:
    """Gives the bytes of all strings in turn, and a vector of their counts."""

    def run(table: StringTable, x: Array) -> list[Array]:
        try:
            encoded = [text.encode(errors="surrogateescape") for text in table.strings(x)]
        except UnicodeEncodeError as error:
            raise ExecutionError(f"the string {error.object!r:.60} has no UTF-8") from None
        counts = np.array([*map(len, encoded)], np.int64)
        return [np.frombuffer(b"".join(encoded), np.uint8), counts]

    return run


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "change_case": _change_case,
    "concatenate": _concatenate,
    "drop_words": _drop_words,
    "format": _format,
    "full_match": _full_match,
    "parse": _parse,
    "split": _split,
    "tokenize": _tokenize,
    "utf8": _utf8,
}
"""By the names that files use."""
