"""A report as one HTML page. Names come from models, so they reach it only as JSON data."""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from lissom.profiling.formats import printable, summary
from lissom.profiling.report import Report, Row

_SCRIPTS = ("common.js", "timeline.js", "roofline.js", "table.js", "main.js")


def page(report: Report) -> str:
    # The page is ASCII, so the encoding in which it is saved cannot change the script's hash.
    script = "\n".join(map(_asset, _SCRIPTS)).encode("ascii", "backslashreplace").decode()
    style = _asset("page.css")
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    template = Template(_asset("page.html"))
    return template.substitute(policy=policy, style=style, data=_data(report), script=script)


def _data(report: Report) -> str:
    metrics = list(dict.fromkeys(name for row in report.calls for name in row["metrics"]))

    def shown(row: Row) -> Row:
        return row | {
            **{key: printable(row[key]) for key in ("name", "device")},
            **{key: list(map(printable, row[key])) for key in ("inputs", "outputs", "nodes")},
            "metrics": list(map(row["metrics"].get, metrics)),
        }

    content = {
        "summary": list(map(printable, summary(report))),
        "notes": list(map(printable, report.notes)),
        "limits": report.limits,
        "metrics": list(map(printable, metrics)),
        "calls": list(map(shown, report.calls)),
        "kernels": list(map(shown, report.by_kernel())),
        "timeline": report.timeline,
        "events": report.events,
    }
    # A collector may give NumPy's numbers, or a NaN, which browsers refuse in JSON.
    finite = json.loads(json.dumps(content, default=float), parse_constant=lambda _: None)
    # Without a "<", nothing can end the element that holds the data.
    return json.dumps(finite, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (resources.files("lissom.profiling") / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
