"""Checks a profile that is read from JSON, so that every output format can rely on its fields."""

from collections.abc import Callable, Mapping
from typing import Any

Row = dict[str, Any]
"""A row of a profile. docs/guides/profiling.md lists its keys."""

_Test = Callable[[Any], bool]
_MAX_AMOUNT = 1e100  # so that sums stay finite


def _is(kind: type) -> _Test:
    return lambda value: isinstance(value, kind)


def _list_of(test: _Test) -> _Test:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _dict_of(test: _Test) -> _Test:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < _MAX_AMOUNT


_REPORT: dict[str, _Test] = {
    "calls": _list_of(_is(dict)),
    **dict.fromkeys(("runs", "threads", "peak_bytes", "events"), _is_amount),
    "per_run": _is(bool),
    "target": _is(str),
    "limits": _is(dict),
    "timeline": _list_of(lambda event: _list_of(_is_amount)(event) and len(event) == 3),
    "notes": _list_of(_is(str)),
}
_LIMITS: dict[str, _Test] = dict.fromkeys(("gflops", "gbps"), lambda x: _is_amount(x) and x > 0)
_ROW: dict[str, _Test] = {
    **dict.fromkeys(("name", "kind", "device"), _is(str)),
    **dict.fromkeys(("calls", "seconds", "operations", "bytes"), _is_amount),
    **dict.fromkeys(("site", "min_seconds", "max_seconds"), lambda x: x is None or _is_amount(x)),
    **dict.fromkeys(("inputs", "outputs", "nodes"), _list_of(_is(str))),
    "shapes_vary": _is(bool),
    "metrics": _dict_of(_is_amount),
}


def check_report(content: Mapping[str, Any]) -> None:
    """Raises a KeyError for what is missing, and a ValueError for what is wrong."""
    _check("it", content, _REPORT)
    _check("its table of limits", content["limits"], _LIMITS)
    for row in content["calls"]:
        _check("a row", row, _ROW)
    for row, _, _ in content["timeline"]:
        if row >= len(content["calls"]):
            raise ValueError(f"its timeline names row {row}, which it lacks")


def _check(owner: str, content: Mapping[str, Any], tests: Mapping[str, _Test]) -> None:
    for key, test in tests.items():
        if not test(content[key]):
            raise ValueError(f"{owner} has {content[key]!r:.40} as its {key}")
