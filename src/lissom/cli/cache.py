"""`lissom cache`."""

from typing import Annotated, get_args

import typer

from lissom.cache import store
from lissom.cli import options, terminal

_Clear = Annotated[bool, typer.Option("--clear", help="Delete all entries first.")]


def show_cache(clear: _Clear = False, as_json: options.Json = False) -> None:
    """Show what the cache of compiled models holds, or clear it."""
    limit = store.size_limit()
    if clear:
        store.clear()
    kinds = {kind: {"entries": 0, "bytes": 0} for kind in get_args(store.Kind)}
    for entry in store.entries():
        kinds[entry.kind]["entries"] += 1
        kinds[entry.kind]["bytes"] += entry.size
    total = {name: sum(kind[name] for kind in kinds.values()) for name in ("entries", "bytes")}
    if as_json:
        terminal.print_json({"folder": store.folder(), "limit": limit, "kinds": kinds, **total})
        return
    state = f"limited to {limit / 1e6:,.0f} MB" if limit else "switched off"
    terminal.print_text(f"{store.folder()}, {state}")
    rows = (
        [name, f"{kind['entries']:,}", f"{kind['bytes'] / 1e6:,.1f}"]
        for name, kind in (*kinds.items(), ("total", total))
    )
    terminal.print_table(("kind", "entries", "MB"), rows, text_columns=1)
    try:
        with store.new_entry(0):
            pass
    except OSError as error:
        terminal.note(f"note: nothing can be added to the cache: {error}")
