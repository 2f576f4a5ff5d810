"""`lissom serve`."""

import asyncio
import contextlib
import dataclasses
import os
import secrets
import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from lissom.cli import options, terminal
from lissom.errors import Error
from lissom.runtime.cpus import describe_host

_MEGABYTE = 1_000_000


def serve(
    host: Annotated[str, Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", min=0, max=65535, help="0 takes a free one.")] = 9091,
    pool: Annotated[
        str | None, Option("--pool", metavar="ADDRESS", help="A Dask scheduler to join.")
    ] = None,
    key: options.Key = None,
    name: Annotated[
        str | None,
        Option("--advertise", metavar="HOST", help="The name by which the pool's clients connect."),
    ] = None,
    certificate: Annotated[
        Path | None, Option("--tls-cert", metavar="FILE", help="A certificate chain, in PEM.")
    ] = None,
    private_key: Annotated[
        Path | None, Option("--tls-key", metavar="FILE", help="Its private key, in PEM.")
    ] = None,
    insecure: Annotated[
        bool,
        Option(
            "--insecure", help="Allow a tcp:// pool, or a host other than loopback without TLS."
        ),
    ] = False,
    folder: Annotated[
        Path | None, Option("--store", metavar="FOLDER", help="For uploads. Default: in the cache.")
    ] = None,
    max_upload: Annotated[
        int,
        Option("--max-upload", min=1, metavar="MB", help="For an executable or a call's inputs."),
    ] = 4000,
    max_stored: Annotated[
        int, Option("--max-stored", min=1, metavar="MB", help="For all executables.")
    ] = 16000,
    max_sessions: Annotated[int, Option("--max-sessions", min=1, max=1024, metavar="N")] = 16,
    seconds: Annotated[
        float, Option("--session-timeout", metavar="SECONDS", help="The longest session.")
    ] = 3600,
) -> None:
    """Let other machines run models here. The token is that of LISSOM_TOKEN, or else a new one."""
    from lissom.rpc import cluster, transport
    from lissom.rpc.credentials import Credentials
    from lissom.rpc.pool_worker import PoolWorker
    from lissom.rpc.server import Server, Settings

    if (pool is None) != (key is None):
        raise Error("--pool and --key go together")
    if name is not None and pool is None:
        raise Error("--advertise needs --pool")
    if (certificate is None) != (private_key is None):
        raise Error("--tls-cert and --tls-key go together")
    transport.checked_seconds("--session-timeout", seconds)
    given = os.environ.get(transport.TOKEN_VARIABLE)
    local = None if pool is None else Credentials.fetch(cluster.checked_scheduler(pool))
    tls = None
    if certificate and private_key:
        tls = transport.read_pem(certificate), transport.read_pem(private_key)
    settings = Settings(
        given or secrets.token_hex(24),
        host.strip("[]"),
        port,
        tls=tls,
        lease_tls=local.for_grpc() if local else None,
        insecure=insecure,
        max_upload_bytes=max_upload * _MEGABYTE,
        max_stored_bytes=max_stored * _MEGABYTE,
        max_sessions=max_sessions,
        session_seconds=seconds,
    )
    server = Server(dataclasses.replace(settings, folder=folder) if folder else settings)

    async def run() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        worker = None if pool is None or key is None else PoolWorker(server, pool, key, name, local)
        if not given:
            terminal.print_text(f"{transport.TOKEN_VARIABLE}={settings.token}")
        address = transport.join_address(settings.host, server.port)
        security = "with TLS" if settings.tls else "without TLS"
        terminal.print_text(f"serving {describe_host()['target']} {security} on {address}")
        await (worker.run(terminal.print_text) if worker else asyncio.Future())

    try:
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(run())
    finally:
        server.stop()
