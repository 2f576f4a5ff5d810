"""A comparison as one HTML page, with charts in SVG. All text passes through `_text`."""

from __future__ import annotations

import html
from collections.abc import Sequence
from importlib import resources
from string import Template

from lissom.profiling.formats import printable
from lissom.suite.comparison import METRICS, Change, Comparison
from lissom.suite.noise import fastest_times
from lissom.suite.tables import Table

_WIDTH, _HEIGHT, _MARGIN = 420, 22, 8
_LEAST_REACH, _MOST_REACH = 10, 100
"""Of a chart's axis, in percent on either side."""


def page(comparison: Comparison) -> str:
    parts = [f"<p class=tally>{_text(comparison._tally())}</p>"]
    parts += [f"<p class=note>{_text(note)}</p>" for note in comparison.notes]
    for metric in ("status", *METRICS):
        if changes := [change for change in comparison.changes if change.metric == metric]:
            parts += [
                f"<h2>{metric.replace('_', ' ').capitalize()}</h2>",
                _section(comparison, changes),
            ]
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    dates = f"{comparison.base.started} against {comparison.new.started}"
    return Template(template).substitute(dates=_text(dates), body="\n".join(parts))


def _section(comparison: Comparison, changes: Sequence[Change]) -> str:
    table: Table = comparison._table(changes).without_empty_columns()
    turns = [_turns(comparison, change) for change in changes]
    percents = [x.percent or 0 for x in changes] + [
        x for sides in turns for each in sides for x in each
    ]
    reach = min(max(_LEAST_REACH, *map(abs, percents)), _MOST_REACH)
    has_chart = any(change.percent is not None for change in changes)
    axis = f"<th class=axis><span>−{reach:.0f}%</span><span>0</span><span>+{reach:.0f}%</span></th>"
    rows = [f"<tr>{_cells('th', table.header, table)}{axis * has_chart}</tr>"]
    for change, cells, sides in zip(changes, table.rows, turns, strict=True):
        chart = f"<td>{_chart(change.percent or 0, sides, reach)}</td>" * has_chart
        rows.append(f"<tr class={change.verdict}>{_cells('td', cells, table)}{chart}</tr>")
    legend = "<p class=note>Dots are the turns' best times: the base's above, the new below.</p>"
    return "\n".join(["<table>", *rows, "</table>", legend * any(turns)])


def _turns(comparison: Comparison, change: Change) -> list[list[float]]:
    """Of the base and of the new run, in percent."""
    if change.metric != "latency":
        return []
    sides = [
        fastest_times(results.runs[change.id]) for results in (comparison.base, comparison.new)
    ]
    assert change.base is not None
    return [[100 * (x / change.base - 1) for x in side] for side in sides]


def _chart(percent: float, turns: Sequence[Sequence[float]], reach: float) -> str:
    def x(value: float) -> float:
        return round(_WIDTH / 2 + max(min(value / reach, 1), -1) * (_WIDTH / 2 - _MARGIN), 1)

    left, right = sorted([x(0), x(percent)])
    shapes = [
        f'<rect x="{left}" y="2" width="{max(right - left, 1):.1f}" height="{_HEIGHT - 4}"/>',
        f'<line x1="{x(0)}" x2="{x(0)}" y1="0" y2="{_HEIGHT}"/>',
        *(
            f'<circle cx="{x(value)}" cy="{_HEIGHT * (1 + row) // 3}" r="2"/>'
            for row, side in enumerate(turns)
            for value in side
        ),
    ]
    size = f'width="{_WIDTH}" height="{_HEIGHT}"'
    return f'<svg {size} role="img" aria-label="{percent:+.1f}%">{"".join(shapes)}</svg>'


def _cells(tag: str, cells: Sequence[str], table: Table) -> str:
    return "".join(
        f"<{tag}{' class=figure' * (n >= table.text_columns)}>{_text(cell)}</{tag}>"
        for n, cell in enumerate(cells)
    )


def _text(text: str) -> str:
    return html.escape(printable(text))
