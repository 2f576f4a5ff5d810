"""Records what tracing a graph assumed of its sizes, so that a later process can skip the tracing.

Dynamo turns the guards of its shape environment into the check that selects a graph for a call. A
cached executable is only right for the sizes that it was traced for, so its guards are added again.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

from lissom.cache import store
from lissom.cache.keys import digest, source_digest

Guards: TypeAlias = list[Any]
"""SymPy's conditions on the symbols of a shape environment."""

_MAX_TRACES = 16
"""How many sets of guards are kept for a graph."""


@contextlib.contextmanager
def recording(shape_env: Any) -> Iterator[Guards]:
    """The list is filled at the end, with the guards that were added meanwhile."""
    added: Guards = []
    count = len(shape_env.guards)
    yield added
    added += [guard.expr for guard in shape_env.guards[count:]]


def save(graph_key: bytes, guards: Guards) -> None:
    known = [guards, *(x for x in _load(graph_key) if x != guards)]
    store.write("facts", _entry_key(graph_key), pickle.dumps(known[:_MAX_TRACES]))


def replay(graph_key: bytes, shape_env: Any, arguments: Sequence[Any]) -> Guards | None:
    """Adds the guards of an earlier trace that holds for these arguments, if there was one."""
    sizes = {x.node._expr: x.node.hint for x in arguments if isinstance(x, torch.SymInt)}
    for guards in _load(graph_key):
        # A condition on a symbol that is no argument stays a formula, which is not equal to True.
        if all(guard.xreplace(sizes) == True for guard in guards):  # noqa: E712
            return guards if all(map(shape_env.evaluate_expr, guards)) else None
    return None


def _load(graph_key: bytes) -> list[Guards]:
    data = store.read("facts", _entry_key(graph_key))
    return [] if data is None else list(pickle.loads(data))


def _entry_key(graph_key: bytes) -> bytes:
    return digest(source_digest(), "torch.compile guards", graph_key)
