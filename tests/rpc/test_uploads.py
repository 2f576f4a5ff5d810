"""Uploads, the store and their limits."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.rpc import RemoteError
from rpc.samples import ONES, assert_usable, table_of, trouble, wait_until
from support.links import slow_link
from support.onnx_models import parse
from support.servers import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--max-upload", 2, "--max-stored", 3) as server:
        yield server
    assert server.errors() == ""


@pytest.fixture
def session(server):
    with server.connect() as session:
        yield session
        assert session.load(trouble()).run(ONES, ONES).numpy().tolist() == [2, 2, 2]
    assert not list(server.store.glob("*.partial"))


def digest(image):
    return hashlib.sha256(image).hexdigest()


def is_stored(server, exe):
    return (server.store / f"{digest(exe._image)}.lsm").exists()


def begin(session, announced, sent):
    upload = session._ask("begin_upload", digest(announced), len(announced))
    session._ask("write", np.frombuffer(sent, np.uint8), handle=upload)
    return upload


@pytest.mark.slow
def test_an_upload_that_fills_a_slow_link_is_not_taken_for_a_lost_server(tmp_path):
    with (
        Server(tmp_path) as server,
        slow_link(server.port, 250_000) as address,
        lissom.rpc.connect(address, token=server.token) as session,
    ):
        assert session.load(table_of(4, 2)).run([0]).numpy() == 4


def test_an_upload_is_skipped_unless_the_stored_file_is_damaged(server):
    exe, sent = table_of(4, 1.5), []
    for is_damaged in (False, False, True):
        if is_damaged:
            with (server.store / f"{digest(exe._image)}.lsm").open("r+b") as file:
                file.seek(1_000_000)
                file.write(b"rot")
        with server.connect() as session:
            assert session.load(exe).run([0]).numpy() == 4
            sent.append(session.uploaded_bytes)
    assert sent == [len(exe._image), 0, len(exe._image)]


def test_the_oldest_idle_file_is_evicted_and_none_in_use(server, session):
    tables = [table_of(value, 1.2) for value in range(4)]
    for index in (0, 1, 0):
        session.load(tables[index])
    held = [session.load(tables[2])]
    assert [is_stored(server, exe) for exe in tables] == [True, False, True, False]
    held.append(session.load(tables[0]))
    with pytest.raises(RemoteError, match=r"no room for 1,2.* of its 3,000,000 are in use"):
        session.load(tables[3])
    assert [vm.run([0]).numpy() for vm in held] == [2, 0]
    held.pop()
    assert session.load(tables[3]).run([0]).numpy() == 3
    assert sum(file.stat().st_size for file in server.store.iterdir()) <= 3_000_000


def test_oversized_executables_and_inputs_are_refused(session):
    with pytest.raises(RemoteError, match="over the server's limit of 2,000,000"):
        session.load(table_of(1, 2.1))
    assert session.uploaded_bytes == 0
    with pytest.raises(RemoteError, match="over the server's limit of 2,000,000"):
        session.to_device(np.zeros(2_100_000, np.uint8))


def test_the_server_holds_the_limit_when_the_client_does_not(server):
    with server.connect() as session:
        session._connection.greeting["max_upload_bytes"] *= 2
        with pytest.raises(RemoteError, match="over the server's limit of 2,000,000"):
            session.to_device(np.zeros(2_100_000, np.uint8))
    assert_usable(server)


def test_bad_uploads_are_refused_and_not_kept(server, session):
    image, other = bytes(table_of(9, 0.01)._image), pickle.dumps("no executable")
    flipped = image[:-1] + bytes([image[-1] ^ 1])
    for announced, sent, message in (
        (image, flipped, "the upload is damaged"),
        (image, image[:-1], "the upload was cut off"),
        (image, image + b"more", "has more than the"),
        (flipped, flipped, "cannot load the upload"),
        (image[:100], image[:100], "cannot load the upload"),
        (other, other, "cannot load the upload"),
    ):
        with pytest.raises(lissom.Error, match=message):
            session._ask("finish_upload", handle=begin(session, announced, sent))
        assert session._ask("find", digest(announced)) is None


def test_an_upload_that_is_broken_off_leaves_nothing(server):
    image = bytes(table_of(8, 1)._image)
    with server.connect() as session:
        begin(session, image, image[:1000])
        assert list(server.store.glob("*.partial"))
        session._connection._stream.cancel()
    wait_until(lambda: not list(server.store.glob("*.partial")))
    assert_usable(server)


def test_a_client_chooses_no_path(server, session):
    path = str(server.store.parent / "chosen")
    for name in (path, "../chosen", "0" * 64 + "/../../chosen"):
        for request in (("find", name), ("begin_upload", name, 10)):
            with pytest.raises(RemoteError, match="is not a SHA-256 digest"):
                session._ask(*request)
    with pytest.raises(RemoteError, match="has no method 'debug_dump'"):
        session.load_profiler(trouble())._method("debug_dump", path)
    assert not list(server.store.parent.glob("chosen*"))


def test_another_architecture_is_refused(session):
    other = "riscv64" if session.info["architecture"] == "aarch64" else "aarch64"
    exe = lissom.compile(parse("(float[n] x) => (y) { y = Neg(x) }"), other)
    with pytest.raises(lissom.LoadError, match=f"{other}.*{session.info['architecture']}"):
        session.load(exe)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_a_large_upload_needs_little_memory_anywhere(tmp_path):
    lissom.save(table_of(3, 300), tmp_path / "large.lsm")
    with Server(tmp_path) as server:
        command = ["support.upload", tmp_path / "large.lsm", server.address, server.process.pid]
        output = subprocess.check_output(
            [sys.executable, "-m", *map(str, command)],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"LISSOM_TOKEN": server.token},
        )
    cost = json.loads(output)
    assert cost["uploaded_bytes"] > 300e6
    assert max(cost["peak_bytes"].values()) < 150e6
