"""Uploads a file, and prints each process's peak memory: `upload FILE ADDRESS SERVER_PID`."""

import json
import os
import sys
import time
from pathlib import Path

import psutil

import lissom


def _peak_bytes(pid: int) -> int:
    """Resident, with the pages of mapped files."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def main(file: str, address: str, server: str) -> None:
    with lissom.rpc.connect(address) as session:
        start = time.perf_counter()
        session.load(file)
        seconds = time.perf_counter() - start
        (child,) = psutil.Process(int(server)).children()
        pids = {"client": os.getpid(), "server": int(server), "session": child.pid}
        peaks = {name: _peak_bytes(pid) for name, pid in pids.items()}
    cost = {"uploaded_bytes": session.uploaded_bytes, "seconds": seconds, "peak_bytes": peaks}
    print(json.dumps(cost))


if __name__ == "__main__":
    main(*sys.argv[1:])
