"""`lissom devices`."""

from typing import Any

from lissom.cli import options, terminal
from lissom.cli.running import open_session

_HEADER = ("device", "type", "name", "target", "units", "memory, MB", "local, KB", "group")


def list_devices(where: options.RemoteFlags, as_json: options.Json = False) -> None:
    """List the devices that models can run on, with their targets and limits."""
    with open_session(where) as session:
        found = session.listing()
    if as_json:
        terminal.print_json(found["devices"])
    else:
        terminal.print_table(_HEADER, map(_row, found["devices"]), text_columns=4)
    if found["problem"]:
        terminal.note(f"note: {found['problem']}")


def _row(entry: dict[str, Any]) -> list[str]:
    texts = [entry[key] or "none" for key in ("device", "type", "name", "target")]
    units = {"compute_units": 1, "memory_bytes": 10**6, "local_bytes": 1024, "group_items": 1}
    return texts + [
        f"{entry[key] // unit:,}" if key in entry else "" for key, unit in units.items()
    ]
