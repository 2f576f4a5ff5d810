"""Whom a default pool admits."""

import contextlib
import os
import socket
import ssl
import subprocess
import sys

import numpy as np
import psutil
import pytest

import lissom
from lissom.rpc import Config, Pool
from lissom.rpc.credentials import Credentials
from support.servers import Server

pytestmark = pytest.mark.slow

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TMPDIR", "LISSOM_CACHE"):
            (folder / name).mkdir()
            patch.setenv(name, str(folder / name))
        yield folder


@pytest.fixture(scope="module")
def pool(folder):
    with Pool() as pool:
        yield pool


@pytest.fixture(scope="module")
def process(pool):
    port = int(pool.address.rpartition(":")[2])
    return next(x for x in psutil.Process().children() if port in listening_ports(x))


def listening_ports(process):
    return {x.laddr.port for x in process.net_connections() if x.status == psutil.CONN_LISTEN}


def handshake(port, certificate):
    context = ssl.create_default_context(cadata=certificate)
    context.set_alpn_protocols(["h2"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    return context.wrap_socket(connection, server_hostname=Credentials.HOST)


def test_every_port_has_tls_and_dask_wants_a_certificate(pool, process):
    (device,) = pool.summary()["devices"]
    device_port, ports = int(device["address"].rpartition(":")[2]), listening_ports(process)
    assert len(ports) == 3  # the scheduler, the worker and the device: none is for HTTP
    certificate = Credentials.fetch(pool.address).certificate
    for port in ports:
        with handshake(port, certificate) as connection:
            if port != device_port:  # which wants a token
                with contextlib.suppress(ssl.SSLError, ConnectionError):
                    assert connection.recv(1) == b""  # Dask would greet a peer that it admits


def test_the_key_and_dasks_scratch_folder_are_out_of_others_reach(pool, process, folder):
    secret = Credentials.fetch(pool.address).key.splitlines()[1]
    with pool.request("local"):
        for each in (process, *process.children()):
            assert secret not in f"{each.cmdline()} {each.environ()}"
    assert not list((folder / "TMPDIR").iterdir())
    assert not [x for x in folder.rglob("*") if x.is_file() and secret.encode() in x.read_bytes()]
    assert (folder / "LISSOM_CACHE/dask").stat().st_mode & 0o077 == 0


def as_another_user(program, *arguments):
    # It imports first, since that user may not be able to read this checkout.
    prelude = f"""
import os, sys, socket, distributed, lissom
from lissom.rpc import Pool, credentials
os.setuid({NOBODY})
"""
    command = [sys.executable, "-c", prelude + program, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@needs_root
def test_another_user_gets_no_credentials_and_cannot_pass_off_its_own(pool):
    program = """
try:
    Pool(sys.argv[1])
except lissom.Error as error:
    print(error)
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(credentials._socket_name(sys.argv[1]))
    print(connection.recv(100))
with socket.socket(socket.AF_UNIX) as listener:
    listener.bind(credentials._socket_name("tls://127.0.0.1:1"))
    listener.listen()
    print("listening", flush=True)
    sys.stdin.read()
"""
    with as_another_user(program, pool.address) as other:
        assert "admits only its own user" in other.stdout.readline()
        assert [other.stdout.readline() for _ in range(2)] == ["b''\n", "listening\n"]
        assert Credentials.fetch("tls://127.0.0.1:1") is None


def test_the_same_user_adds_a_device_with_the_address_alone(pool, tmp_path):
    with Server(tmp_path, "--pool", pool.address, "--key", "second") as device:
        device.wait_for("joined the pool")
        with device.connect() as direct:
            assert direct.to_device(np.ones(2)).numpy().tolist() == [1, 1]
        with pool.request("second") as session:
            assert len(device.sessions()) == 1
            assert session.to_device(np.ones(2)).numpy().tolist() == [1, 1]
        for port in listening_ports(psutil.Process(device.process.pid)) - {device.port}:
            handshake(port, Credentials.fetch(pool.address).certificate).close()


def test_a_config_does_not_drop_its_tls(pool):
    with pytest.raises(lissom.Error, match=r"give it to Pool\(\)"):
        Config(pool=pool, key="local", tls=True)
