"""Parses RE2's syntax into the trees that `lissom.runtime.text.regex` matches.

Classes and case folding become ranges of code points here, so a saved file does not depend on the
Unicode version of the Python that runs it.
"""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NoReturn, TypeAlias

from lissom.errors import CompileError, UnsupportedError
from lissom.runtime.text.regex import WORD_RANGES, Tree

_Ranges: TypeAlias = list[list[int]]

_MAX_REPEAT = 1000
_MAX_DEPTH = 50
_MAX_SIZE = 100_000
"""The most sets and assertions, once repetitions are written out."""

_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9][0-9]*)(,(0|[1-9][0-9]*)?)?\})\??")
_GROUP = re.compile(r"\(\?P?<\w+>|\(\?([imsU]*)(?:-([imsU]+))?([:)])|\((?!\?)")
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_CLASS_ESCAPE = re.compile(r"\\(?:([dswDSW])|([pP])(?:\{(\^?)([^}]*)\}|([^{])))")
_POSIX_CLASS = re.compile(r"\[:(\^?)(.*?):\]", re.DOTALL)
_CODE = re.compile(r"\\(?:(0[0-7]{0,2}|[1-7][0-7]{1,2})|x([0-9a-fA-F]{2})|x\{([0-9a-fA-F]+)\})")
_CONTROLS = dict(zip("aftnrv", "\a\f\t\n\r\v", strict=True))
_ASSERTIONS = {r"\A": "text_start", r"\z": "text_end", r"\b": "boundary", r"\B": "no_boundary"}
_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

# Each pair of characters is a range.
_PERL_CLASSES = {"d": "09", "s": "\t\n\f\r  "}
_POSIX_CLASSES = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "digit": "09",
    "cntrl": "\0\x1f\x7f\x7f",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "upper": "AZ",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}


def parse_regex(pattern: str) -> Tree:
    parser = _Parser(pattern)
    tree = parser.choice(frozenset(), 0)
    if parser.position < len(pattern):
        parser.fail("a parenthesis closes no group")
    if _size(tree) > _MAX_SIZE:
        raise UnsupportedError(f"the pattern {pattern!r:.80} is too large")
    return tree


def runs_between(separators: Sequence[Tree]) -> Tree | None:
    """If each separator is one character, the pattern of the tokens that they leave."""
    if any(kind != "set" for kind, *_ in separators):
        return None
    ranges = _merged(span for _, spans in separators for span in spans)
    return ["repeat", ["set", _complement(ranges)], 1, None]


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self.position = pattern, 0

    def fail(self, problem: str, error: type[CompileError] = CompileError) -> NoReturn:
        raise error(f"the pattern {self._pattern!r:.80}, at position {self.position}: {problem}")

    def choice(self, flags: frozenset[str], depth: int) -> Tree:
        """Reads up to the end of the pattern, or to a closing parenthesis."""
        if depth > _MAX_DEPTH:
            self.fail(f"groups nested over {_MAX_DEPTH} deep are not supported", UnsupportedError)
        options: list[list[Tree]] = [[]]
        while self._peek() not in ("", ")"):
            atoms: list[Tree] = []
            if self._skip("|"):
                options.append([])
            elif group := self._take(_GROUP):
                inner = (flags | {*(group[1] or "")}) - {*(group[2] or "")}
                if group[3] == ")":
                    flags = inner
                    continue
                atoms = [self.choice(inner, depth + 1)]
                if not self._skip(")"):
                    self.fail("a group is not closed")
            elif quoted := self._take(_QUOTED):
                atoms = [["set", _folded(_spans(2 * x), flags)] for x in quoted[1]]
            else:
                atoms = [self._atom(flags)]
            options[-1] += [*atoms[:-1], *map(self._repeated, atoms[-1:])]
        return _joined("choice", [_joined("sequence", parts) for parts in options])

    def _repeated(self, atom: Tree) -> Tree:
        """Laziness is dropped, as it changes neither a full match nor the longest one."""
        if not (repeat := self._take(_REPEAT)):
            return atom
        symbol, low, comma, high = repeat.groups()
        if symbol:
            return ["repeat", atom, *_BOUNDS[symbol]]
        least = int(low[:9])
        most = int(high[:9]) if high else None if comma else least
        if (most is not None and most < least) or max(least, most or 0) > _MAX_REPEAT:
            self.fail(f"the counts of a repetition must rise, and be at most {_MAX_REPEAT}")
        return ["repeat", atom, least, most]

    def _atom(self, flags: frozenset[str]) -> Tree:
        if _REPEAT.match(self._pattern, self.position):
            self.fail("there is nothing to repeat")
        if self._peek() == "(":
            self.fail("RE2's syntax has no such group, and so no lookaround")
        unit = "line" if "m" in flags else "text"
        for spelling, kind in {**_ASSERTIONS, "^": f"{unit}_start", "$": f"{unit}_end"}.items():
            if self._skip(spelling):
                return ["assert", kind]
        if self._skip("."):
            return ["set", _complement([] if "s" in flags else _spans("\n\n"))]
        if self._skip("["):
            return ["set", self._bracketed(flags)]
        if self._skip(r"\C"):
            self.fail(r"\C, which matches one byte, is not supported", UnsupportedError)
        if (ranges := self._escaped_class(flags)) is not None:
            return ["set", ranges]
        return ["set", _folded([[self._character()] * 2], flags)]

    def _bracketed(self, flags: frozenset[str]) -> _Ranges:
        is_negated, start = self._skip("^"), self.position
        ranges: _Ranges = []
        while self.position == start or not self._skip("]"):
            if posix := self._take(_POSIX_CLASS):
                if posix[2] not in _POSIX_CLASSES:
                    self.fail(f"there is no class {posix[0]}")
                ranges += _signed(_spans(_POSIX_CLASSES[posix[2]]), bool(posix[1]), flags)
            elif (escaped := self._escaped_class(flags)) is not None:
                ranges += escaped
            else:
                first = last = self._character()
                if self._peek(1) != "]" and self._skip("-") and (last := self._character()) < first:
                    self.fail("a range ends before it starts")
                ranges += _folded([[first, last]], flags)
        return _complement(_merged(ranges)) if is_negated else _merged(ranges)

    def _escaped_class(self, flags: frozenset[str]) -> _Ranges | None:
        if not (escape := self._take(_CLASS_ESCAPE)):
            return None
        perl, letter, caret, *names = escape.groups()
        if perl:
            ranges = WORD_RANGES if perl in "wW" else _spans(_PERL_CLASSES[perl.lower()])
            return _signed(ranges, perl.isupper(), flags)
        if (name := names[0] or names[1]) not in _categories():
            problem = f"{escape[0]} is not supported: only general categories are, and no scripts"
            self.fail(problem, UnsupportedError)
        return _signed(_categories()[name], (letter == "P") != bool(caret), flags)

    def _character(self) -> int:
        if code := self._take(_CODE):
            number = int(code[1], 8) if code[1] else int(code[2] or code[3], 16)
            if number > sys.maxunicode:
                self.fail(f"{code[0]} is no character")
            return number
        is_escaped = self._skip("\\")
        if not (character := self._peek()):
            self.fail("it ends too soon")
        if (
            is_escaped
            and character not in _CONTROLS
            and (character.isalnum() or character > "\x7f")
        ):
            self.fail(f"RE2's syntax has no escape \\{character}")
        self.position += 1
        return ord(_CONTROLS.get(character, character) if is_escaped else character)

    def _peek(self, offset: int = 0) -> str:
        return self._pattern[self.position + offset : self.position + offset + 1]

    def _skip(self, text: str) -> bool:
        if found := self._pattern.startswith(text, self.position):
            self.position += len(text)
        return found

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if match := token.match(self._pattern, self.position):
            self.position = match.end()
        return match


def _joined(kind: str, parts: list[Tree]) -> Tree:
    return parts[0] if len(parts) == 1 else [kind, parts]


def _size(tree: Tree) -> int:
    match tree:
        case ["choice" | "sequence", parts]:
            return max(sum(map(_size, parts)), 1)
        case ["repeat", body, least, most]:
            return _size(body) * max(int(least), int(most or 1))
    return 1


def _spans(ends: str) -> _Ranges:
    return [[ord(first), ord(last)] for first, last in zip(ends[::2], ends[1::2], strict=True)]


def _merged(ranges: Iterable[list[int]]) -> _Ranges:
    merged: _Ranges = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    return merged


def _complement(ranges: _Ranges) -> _Ranges:
    starts = [0, *(last + 1 for _, last in ranges)]
    ends = [*(first - 1 for first, _ in ranges), sys.maxunicode]
    return [[first, last] for first, last in zip(starts, ends, strict=True) if first <= last]


def _signed(ranges: _Ranges, is_negated: bool, flags: frozenset[str]) -> _Ranges:
    return _complement(_folded(ranges, flags)) if is_negated else _folded(ranges, flags)


def _folded(ranges: _Ranges, flags: frozenset[str]) -> _Ranges:
    """Under the flag `i`, adds the other cases of each character."""
    if "i" not in flags:
        return ranges
    cases = _cases()
    found = (code for a, b in ranges for code in cases.keys() & range(a, b + 1))
    return _merged([*ranges, *([other, other] for code in found for other in cases[code])])


@functools.cache
def _cases() -> dict[int, set[int]]:
    """For each character that has several cases, all of them."""
    orbits: dict[str, set[int]] = defaultdict(set)
    for character in map(chr, range(sys.maxunicode + 1)):
        if (folded := character.casefold()) != character:
            orbits[folded] |= {ord(character), ord(folded if len(folded) == 1 else character)}
    return {code: orbit for orbit in orbits.values() for code in orbit}


@functools.cache
def _categories() -> dict[str, _Ranges]:
    """Unicode's general categories, by their names of one and of two letters."""
    found, first = defaultdict(list, Any=[[0, sys.maxunicode]]), 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        last = first + len([*run]) - 1
        for key in (name, name[0]) if name != "Cn" else ():  # RE2 has none for unassigned codes
            found[key].append([first, last])
        first = last + 1
    return {name: _merged(ranges) for name, ranges in found.items()}
