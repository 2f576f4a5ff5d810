"""Matches regular expressions as RE2 does: the longest match wins, in time linear in the text.

A pattern is a tree of plain lists, which the ONNX reader parses:

    ["set", [[first, last], ...]]       one character, by ascending ranges of code points
    ["assert", kind]                    a key of `_ASSERTIONS`
    ["sequence", [tree, ...]]
    ["choice", [tree, ...]]
    ["repeat", tree, least, most]       `most` is None for no limit

Python's `re` runs the patterns for which its backtracking provably gives the same match in linear
time. An automaton, which is built as the text needs it, runs the others.
"""

import graphlib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

Tree: TypeAlias = Sequence[Any]
Search: TypeAlias = Callable[[int], tuple[int, int] | None]
"""Gives the span of the first match at or after a position, in one text."""

WORD_RANGES = [[48, 57], [65, 90], [95, 95], [97, 122]]
_WORD = frozenset(chr(code) for first, last in WORD_RANGES for code in range(first, last + 1))

_ASSERTIONS: dict[str, tuple[str, Callable[[str, str], bool]]] = {
    "text_start": (r"\A", lambda before, _: not before),
    "text_end": (r"\Z", lambda _, after: not after),
    "line_start": (r"(?<![^\n])", lambda before, _: before in ("", "\n")),
    "line_end": (r"(?![^\n])", lambda _, after: after in ("", "\n")),
    "boundary": (r"\b", lambda before, after: (before in _WORD) != (after in _WORD)),
    "no_boundary": (r"(?!\b)", lambda before, after: (before in _WORD) == (after in _WORD)),
}
"""Each as `re` spells it, and as a test of the characters around it. An end of the text is ""."""

_ACCEPT = 0
_MAX_ANALYSED_NODES = 500
_MAX_TRANSITIONS = 1 << 14


class _Node(NamedTuple):
    """A state of Thompson's automaton. It reads a character if it has `ranges`."""

    following: list[int]
    """In the order in which backtracking tries them."""
    ranges: list[list[int]] | None = None
    assertion: str | None = None

    def reads(self, character: str) -> bool:
        ranges, code = self.ranges or [], ord(character)
        count = bisect_right(ranges, code, key=lambda span: span[0])
        return count > 0 and code <= ranges[count - 1][1]


class Pattern:
    def __init__(self, tree: Tree) -> None:
        nodes = [_Node([])]
        start = _add_nodes(nodes, tree, _ACCEPT)
        self._automaton = _Automaton(nodes, start)
        steps = _unambiguous_steps(nodes, start)
        self._whole = None if steps is None else re.compile(_source(tree), re.ASCII)
        self.searcher = self._whole if steps and _searches_alike(nodes, steps) else None
        """The same pattern for `re`, if that finds the same matches in linear time."""
        self.may_be_empty = self._automaton.accepts_empty

    def matches(self, text: str) -> bool:
        """Whether all of `text` does."""
        if self._whole is not None:
            return self._whole.fullmatch(text) is not None
        return self._automaton.matches(text)

    def search_in(self, text: str) -> Search:
        if (searcher := self.searcher) is None:
            return self._automaton.search_in(text)
        return lambda start: match.span() if (match := searcher.search(text, start)) else None


def _add_nodes(nodes: list[_Node], tree: Tree, then: int) -> int:
    """Gives the node that matches `tree`, and goes on to `then`."""

    def add(node: _Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    match tree:
        case ["set", ranges]:
            return add(_Node([then], ranges))
        case ["assert", kind] if kind in _ASSERTIONS:
            return add(_Node([then], assertion=kind))
        case ["choice", options]:
            return add(_Node([_add_nodes(nodes, option, then) for option in options]))
        case ["sequence", parts]:
            for part in reversed(parts):
                then = _add_nodes(nodes, part, then)
            return then
        case ["repeat", body, least, most]:
            rest = then
            if most is None:
                loop = add(_Node([]))
                nodes[loop].following.extend([again := _add_nodes(nodes, body, loop), then])
                rest, least = (again, least - 1) if least else (loop, 0)
            for _ in range(0 if most is None else most - least):
                rest = add(_Node([_add_nodes(nodes, body, rest), then]))
            return _add_nodes(nodes, ["sequence", [body] * least], rest)
    raise ValueError(f"{tree!r:.40} is no pattern")


def _source(tree: Tree) -> str:
    match tree:
        case ["set", ranges]:
            spans = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)
            return f"[{spans}]" if spans else "(?!)"
        case ["assert", kind]:
            return _ASSERTIONS[kind][0]
        case ["choice", options]:
            return f"(?:{'|'.join(map(_source, options))})"
        case ["sequence", parts]:
            return "".join(map(_source, parts))
    _, body, least, most = tree
    return f"(?:{_source(body)}){{{least:d},{'' if most is None else int(most)}}}"


_Steps: TypeAlias = dict[int, dict[int, frozenset[str]]]
"""For the start and each node that reads, what can read or accept next, under which assertions."""
_START = -1


def _unambiguous_steps(nodes: Sequence[_Node], start: int) -> _Steps | None:
    """None unless each text has only one path through the nodes, so that none is read twice."""
    if len(nodes) > _MAX_ANALYSED_NODES:
        return None
    origins = {n: node.following[0] for n, node in enumerate(nodes) if node.ranges is not None}
    steps: _Steps = {}
    for origin, first in {_START: start, **origins}.items():
        steps[origin], seen, pending = {}, set(), [(first, frozenset[str]())]
        while pending:
            number, assertions = pending.pop()
            if number in seen:
                return None
            seen.add(number)
            node = nodes[number]
            if number == _ACCEPT or node.ranges is not None:
                steps[origin][number] = assertions
            else:
                assertions |= {node.assertion} if node.assertion else set()
                pending += [(following, assertions) for following in reversed(node.following)]
        spans = sorted(span for number in steps[origin] for span in nodes[number].ranges or ())
        if any(first <= last for (_, last), (first, _) in pairwise(spans)):
            return None
    return steps


def _searches_alike(nodes: Sequence[_Node], steps: _Steps) -> bool:
    """Whether backtracking always reads on before it accepts, and never reads far in vain."""
    if any(_ACCEPT in [*targets][:-1] for targets in steps.values()):
        return False

    # If attempts only start at boundaries, few of them can run through the same word.
    starts_words = all("boundary" in assertions for assertions in steps[_START].values())

    def stays_in_word(number: int) -> bool:
        ranges = nodes[number].ranges or []
        return all(any(a <= first <= last <= b for a, b in WORD_RANGES) for first, last in ranges)

    unfinished = {
        number: targets.keys() - ({number} if starts_words and stays_in_word(number) else set())
        for number, targets in steps.items()
        if number != _START and targets.get(_ACCEPT) != frozenset()
    }
    try:
        graphlib.TopologicalSorter(unfinished).prepare()
    except graphlib.CycleError:
        return False
    return True


class _State:
    """The nodes that a text has led to, and a character that is like its last one."""

    __slots__ = ("before", "numbers", "transitions")

    def __init__(self, numbers: frozenset[int], before: str) -> None:
        self.numbers, self.before = numbers, before
        self.transitions: dict[str, tuple[bool, _State | None]] = {}
        """By the next character: whether a match ends before it, and the state after it."""


class _Automaton:
    """Deterministic. It forgets its states when they become too many."""

    def __init__(self, nodes: Sequence[_Node], start: int) -> None:
        self._nodes, self._start = nodes, frozenset({start})
        self._states: dict[tuple[frozenset[int], str], _State] = {}
        self._transition_count = 0
        first = [*self._reachable(self._start, lambda _: True)]
        self.accepts_empty = _ACCEPT in first
        sets = [["set", nodes[number].ranges] for number in first if number != _ACCEPT]
        self._may_start = re.compile("" if self.accepts_empty else _source(["choice", sets]))

    def matches(self, text: str) -> bool:
        state = self._state(self._start, "")
        for character in text:
            _, after = state.transitions.get(character) or self._follow(state, character)
            if after is None:
                return False
            state = after
        return (state.transitions.get("") or self._follow(state, ""))[0]

    def search_in(self, text: str) -> Search:
        dead_ends: set[tuple[_State, int]] = set()

        def search(position: int) -> tuple[int, int] | None:
            for candidate in self._may_start.finditer(text, position):
                start = candidate.start()
                if (end := self._longest(text, start, dead_ends)) is not None:
                    return start, end
            return None

        return search

    def _longest(self, text: str, start: int, dead_ends: set[tuple[_State, int]]) -> int | None:
        """The end of the longest match at `start`.

        `dead_ends` gathers the states and positions that lead to no match, so that later attempts
        on this text stop there. That keeps a search linear (Reps, "Maximal-munch tokenization").
        """
        state: _State | None = self._state(self._start, text[start - 1] if start else "")
        end, position = None, start
        trail: list[tuple[_State, int]] = []
        while state is not None and (visit := (state, position)) not in dead_ends:
            character = text[position : position + 1]
            accepts, state = state.transitions.get(character) or self._follow(state, character)
            if accepts:
                end = position
                trail.clear()
            else:
                trail.append(visit)
            position += 1
        dead_ends.update(trail)
        return end

    def _state(self, numbers: frozenset[int], character: str) -> _State:
        before = character if character in ("", "\n") else "a" if character in _WORD else " "
        key = (numbers, before)
        return self._states.get(key) or self._states.setdefault(key, _State(*key))

    def _follow(self, state: _State, character: str) -> tuple[bool, _State | None]:
        self._transition_count += 1
        if self._transition_count > _MAX_TRANSITIONS:
            forgotten, self._states, self._transition_count = self._states, {}, 0
            for old in [*forgotten.values()]:
                old.transitions = {}

        def holds(kind: str) -> bool:
            return _ASSERTIONS[kind][1](state.before, character)

        reached = [*self._reachable(state.numbers, holds)]
        readers = (self._nodes[number] for number in reached if character)
        after = frozenset(node.following[0] for node in readers if node.reads(character))
        transition = _ACCEPT in reached, self._state(after, character) if after else None
        state.transitions[character] = transition
        return transition

    def _reachable(self, numbers: frozenset[int], holds: Callable[[str], bool]) -> Iterator[int]:
        """The nodes that read or accept next."""
        seen, pending = {*numbers}, [*numbers]
        while pending:
            node = self._nodes[number := pending.pop()]
            if number == _ACCEPT or node.ranges is not None:
                yield number
            elif node.assertion is None or holds(node.assertion):
                pending += (new := {*node.following} - seen)
                seen |= new
