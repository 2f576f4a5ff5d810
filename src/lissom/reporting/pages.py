"""HTML pages that need no other file, and whose security policy lets them load none."""

import base64
import hashlib
import html
import json

from lissom.reporting.text import printable

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
{content}
</html>"""


class Markup(str):
    """HTML that goes into a page as it is. Any other string is escaped."""


def element(tag: str, *children: str, **attributes: object) -> Markup:
    """Write `class_` for `class`, and `aria_label` for `aria-label`."""
    pairs = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escape(str(value))}"'
        for name, value in attributes.items()
    )
    return Markup(f"<{tag}{pairs}>{''.join(map(_escape, children))}</{tag}>")


def page(title: str, *body: str, style: str, script: str = "", data: object = None) -> str:
    """A whole page. The `script` finds `data` as JSON in the element with the id `data`."""
    # The page is ASCII, so the encoding in which it is saved cannot change the script's hash.
    script = script.encode("ascii", "backslashreplace").decode()
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    parts = [element("title", title), element("style", Markup(style)), *map(_escape, body)]
    if script:
        parts.append(element("script", _json(data), id="data", type="application/json"))
        parts.append(element("script", Markup(script), type="module"))
    text = _PAGE.format(policy=policy, content="\n".join(parts))
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _escape(text: str) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(text))


def _json(data: object) -> Markup:
    # The data may hold NumPy's numbers, or a NaN, which browsers refuse in JSON.
    finite = json.loads(json.dumps(data, default=float), parse_constant=lambda _: None)
    # Without a "<", nothing can end the element that holds the data.
    return Markup(json.dumps(finite, separators=(",", ":")).replace("<", "\\u003c"))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
