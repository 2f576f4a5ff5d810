"""The changes between two runs of a suite as an HTML page, with charts in SVG."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from lissom.reporting.pages import Markup, element, page
from lissom.suite.changes import METRICS, Change, change_table, count_verdicts
from lissom.suite.noise import fastest_times
from lissom.suite.results import Results

_WIDTH, _HEIGHT, _MARGIN = 420, 22, 8
_MIN_RANGE, _MAX_RANGE = 10, 100
"""How far a chart's axis extends on each side of zero, in percent."""
_LEGEND = "Dots are the turns' best times: the base's above, the new below."


def comparison_page(
    base: Results, new: Results, changes: Sequence[Change], notes: Sequence[str]
) -> str:
    body = [
        element("h1", "A suite's changes"),
        element("p", f"{base.started} against {new.started}", class_="note"),
        element("p", count_verdicts(changes), class_="tally"),
        *(element("p", note, class_="note") for note in notes),
    ]
    for metric in ("status", *METRICS):
        if selected := [change for change in changes if change.metric == metric]:
            body.append(element("h2", metric.replace("_", " ").capitalize()))
            body += _section(selected, [_turn_percents(x, base, new) for x in selected])
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    return page("Lissom: a suite's changes", *body, style=style)


def _section(changes: Sequence[Change], turns: Sequence[list[list[float]]]) -> Iterator[Markup]:
    table = change_table(changes).without_empty_columns()
    percents = [x.percent for x in changes if x.percent is not None]
    percents += [x for sides in turns for side in sides for x in side]
    limit = min(max([_MIN_RANGE, *map(abs, percents)]), _MAX_RANGE)

    def row(tag: str, texts: Sequence[str], chart: Markup, style: str = "") -> Markup:
        cells = [
            element(tag, text, class_="text" if n in table.text_columns else "number")
            for n, text in enumerate(texts)
        ]
        return element("tr", *cells, chart if percents else "", class_=style)

    ticks = (element("span", tick) for tick in (f"−{limit:.0f}%", "0", f"+{limit:.0f}%"))
    rows = [row("th", table.header, element("th", *ticks, class_="axis"))]
    for change, texts, sides in zip(changes, table.rows, turns, strict=True):
        chart = element("td", _chart(change.percent or 0, sides, limit))
        rows.append(row("td", texts, chart, change.verdict))
    yield element("table", *rows)
    if any(turns):
        yield element("p", _LEGEND, class_="note")


def _turn_percents(change: Change, base: Results, new: Results) -> list[list[float]]:
    """For each side, how far each turn's best time is from the base's latency."""
    if change.metric != "latency" or change.base is None:
        return []
    sides = [fastest_times(results.runs[change.id]) for results in (base, new)]
    return [[100 * (x / change.base - 1) for x in side] for side in sides]


def _chart(percent: float, turns: Sequence[Sequence[float]], limit: float) -> Markup:
    def x(value: float) -> float:
        return round(_WIDTH / 2 + max(min(value / limit, 1), -1) * (_WIDTH / 2 - _MARGIN), 1)

    left, right = sorted([x(0), x(percent)])
    shapes = [
        element("rect", x=left, y=2, width=f"{max(right - left, 1):.1f}", height=_HEIGHT - 4),
        element("line", x1=x(0), x2=x(0), y1=0, y2=_HEIGHT),
        *(
            element("circle", cx=x(value), cy=_HEIGHT * (1 + row) // 3, r=2)
            for row, side in enumerate(turns)
            for value in side
        ),
    ]
    label = f"{percent:+.1f}%"
    return element("svg", *shapes, width=_WIDTH, height=_HEIGHT, role="img", aria_label=label)
