"""Lets a file load whose arguments or results are of a class that this process does not know.

A result such as transformers' `BaseModelOutput` only matters for the names of its fields.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils import _pytree as pytree

_TYPE_NAME = re.compile(rb'\\"type\\": \\"([\w.<>]+)\\"')
"""In the description of a structure, which is JSON within a string of JSON."""


@dataclass
class _Container:
    children: list[Any]
    context: Any


def _read_context(saved: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(saved)
    return saved


pytree.register_pytree_node(
    _Container,
    lambda x: (x.children, x.context),
    lambda children, context: _Container(list(children), context),
    serialized_type_name=f"{__name__}.{_Container.__name__}",
    to_dumpable_context=json.dumps,
    from_dumpable_context=_read_context,
    flatten_with_keys_fn=lambda x: (
        [(pytree.SequenceKey(n), child) for n, child in enumerate(x.children)],
        x.context,
    ),
)


@contextlib.contextmanager
def placeholders_for_unknown_classes(texts: Sequence[bytes]) -> Iterator[None]:
    """`texts` describe the graphs of a file."""
    known = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    unknown = {name.decode() for text in texts for name in _TYPE_NAME.findall(text)} - known.keys()
    known.update(dict.fromkeys(unknown, _Container))
    try:
        yield
    finally:
        for name in unknown:
            if known.get(name) is _Container:
                del known[name]
