"""The gRPC settings and addresses that the client and the server share.

There is one method, a stream of bytes each way that lasts as long as a session.
"""

import functools
import ipaddress
import math
import os
import socket
import sys
from numbers import Real
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.forks import OwningProcess
from lissom.rpc.errors import RemoteError, import_extra
from lissom.rpc.messages import CHUNK_BYTES
from lissom.runtime.paths import PathLike

SERVICE, METHOD = "lissom.v1.Device", "Session"
TOKEN_KEY, SECONDS_KEY = "lissom-token-bin", "lissom-seconds"
TOKEN_VARIABLE, AUTHORITY_VARIABLE = "LISSOM_TOKEN", "LISSOM_TLS_CA"
DEFAULT_PORT = 9091


@functools.cache
def claim_grpc() -> OwningProcess | None:
    """Turns off gRPC's fork handlers, and gives the one process that may then use gRPC.

    If a channel is busy at a fork, those handlers can crash the child and cut the parent's
    connection. The result is None if the program uses gRPC itself, or asks for the handlers.
    """
    if "grpc" in sys.modules or os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0") != "0":
        return None
    return OwningProcess()


def import_grpc() -> Any:
    if (owner := claim_grpc()) and not owner.is_current:
        raise RemoteError(
            "this process cannot serve or tune, since it was forked from one that had used gRPC: "
            "start it with multiprocessing's 'spawn' or 'forkserver' method"
        )
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures arrive as exceptions anyway
    return import_extra("grpc", "rpc")


def keepalive(timeout_seconds: int) -> list[tuple[str, int]]:
    """Options that detect a peer that has silently gone, even during a long call."""
    return [
        ("grpc.keepalive_time_ms", 1000),
        ("grpc.keepalive_timeout_ms", 1000 * timeout_seconds),
        ("grpc.http2.ping_timeout_ms", 1000 * timeout_seconds),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
        # A ping waits behind all that is in flight, which a slow link must clear in time.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", CHUNK_BYTES),
    ]


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def checked_address(address: object) -> str:
    if isinstance(address, str) and "/" not in address:
        host, colon, port = address.strip().rpartition(":")
        if not colon or port.endswith("]"):
            host, port = address.strip(), str(DEFAULT_PORT)
        if host and not host.endswith(":") and port.isdecimal() and 0 < int(port) < 1 << 16:
            return join_address(host.strip("[]"), int(port))
    raise Error(f"an address is HOST:PORT, as in board:{DEFAULT_PORT}, not {address!r:.60}")


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def resolve(host: str) -> list[str]:
    """The host's IP addresses, as the system finds them.

    gRPC is given only these. Its own resolver, c-ares, ignores nsswitch.conf, and so cannot find a
    name such as `board.local`.
    """
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise RemoteError(f"cannot find the host {host!r}: {error}") from None
    addresses = []
    for *_, entry in found:
        scope = entry[-1] if len(entry) == 4 else 0  # the interface of a link-local IPv6 address
        addresses.append(f"{entry[0]}%{scope}" if scope else f"{entry[0]}")
    return list(dict.fromkeys(addresses))


def channel_target(address: str) -> str:
    """A gRPC target that lists the host's addresses, which are tried in order."""
    host, port = split_address(address)
    ips = resolve(host)
    # `localhost` is also ::1, where another user could listen beside a server on 127.0.0.1.
    ips.sort(key=lambda ip: ip == "::1")
    # A list holds one family, so IPv4 addresses are mapped. gRPC unmaps them where IPv6 is off.
    mapped = [ip if ":" in ip else f"::ffff:{ip}" for ip in ips]
    return "ipv6:" + ",".join(join_address(ip.replace("%", "%25"), port) for ip in mapped)


def is_loopback(host: str) -> bool:
    return all(ipaddress.ip_address(ip).is_loopback for ip in resolve(host))


def checked_seconds(name: str, seconds: object) -> float | None:
    if seconds is None:
        return None
    if not isinstance(seconds, Real) or not 0 < float(seconds) <= math.inf:
        raise Error(f"{name} must be a positive number of seconds, not {seconds!r}")
    return float(seconds)


def read_pem(path: PathLike) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    if b"-----BEGIN" not in content:
        raise Error(f"'{path}' is no certificate or key in PEM format")
    return content
