"""What Linux reports about the memory of processes, and about stolen CPU time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


def peak_memory() -> int:
    """The most bytes that this process has had resident, including the pages of mapped files."""
    return _status_bytes("self", "VmHWM")


def tree_memory(root: int) -> int:
    """A process's resident bytes, plus its children's private ones: they share its libraries."""
    return _status_bytes(root, "VmRSS") + sum(_status_bytes(x, "RssAnon") for x in _children(root))


def cpu_ticks() -> tuple[int, int]:
    """The CPU time that a hypervisor has withheld from this machine, and all that was wanted."""
    totals = Path("/proc/stat").read_text().partition("\n")[0]
    user, nice, system, _, _, hard, soft, stolen = map(int, totals.split()[1:9])
    return stolen, user + nice + system + hard + soft + stolen


def _children(parent: int) -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # the process has just ended
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


def _status_bytes(process: int | str, field: str) -> int:
    with contextlib.suppress(OSError):
        return bytes_in_status(Path(f"/proc/{process}/status").read_text(), field)
    return 0


def bytes_in_status(status: str, field: str) -> int:
    """A field of the text of `/proc/PID/status`, or 0 if it is absent."""
    lines = (line for line in status.splitlines() if line.startswith(f"{field}:"))
    return next((int(line.split()[1]) * 1024 for line in lines), 0)
