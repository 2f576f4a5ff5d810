"""Prints the pages of the API reference from the docstrings of public names."""

import functools
import re
from typing import cast

import griffe
import griffe2md

from scripts.captures import ROOT

_CONFIG = griffe2md.default_config | {
    "heading_level": 2,
    "inherited_members": False,
    "line_length": 100,
    "members_order": "source",
    "show_bases": False,
    "show_if_no_docstring": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "summary": False,
}


@functools.cache
def _package() -> griffe.Module:
    griffe.stdlib_decorators["lissom.forks.cached_property"] = {"cached", "property"}
    package = griffe.load("lissom", search_paths=[ROOT / "src"], docstring_parser="google")
    return cast("griffe.Module", package)


def api(module: str = "") -> None:
    """Prints each function and class that `lissom`, or that module of it, exports."""
    parent = _package()[module] if module else _package()
    for name in sorted(map(str, parent.exports), key=str.lower):
        member = parent[name]
        if member.is_function or member.is_class:
            assert member.docstring, f"{member.path} needs a docstring"
            text = griffe2md.render_object_docs(member, cast("griffe2md.ConfigDict", _CONFIG))
            print(_tidied(text), end="\n\n")


def _tidied(text: str) -> str:
    """Unlinks types, most of which lie in private modules, and links the manual's pages."""
    text = re.sub(r"\[([^\]\[]+)\]\(#[^)]*\)", r"\1", text)
    text = re.sub(r"</?code>", "`", text)
    text = re.sub(r"docs/(\w+/([\w-]+)\.md)", r"[\2.md](../\1)", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip()
