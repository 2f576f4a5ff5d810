"""Runs, times and profiles executables on other machines. See docs/guides/remote.md."""

from lissom.rpc.config import Config, run_module_via_rpc
from lissom.rpc.errors import RemoteError, SessionCrashError, SessionTimeError
from lissom.rpc.handles import RemoteTensor
from lissom.rpc.machine import RemoteProfiler, RemoteVirtualMachine
from lissom.rpc.pool import Pool
from lissom.rpc.session import Session, connect

__all__ = [
    "Config",
    "Pool",
    "RemoteError",
    "RemoteProfiler",
    "RemoteTensor",
    "RemoteVirtualMachine",
    "Session",
    "SessionCrashError",
    "SessionTimeError",
    "connect",
    "run_module_via_rpc",
]
