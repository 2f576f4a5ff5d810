"""A kernel, a client or a server that fails costs no more than its own sessions."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

import lissom
from lissom.rpc import RemoteError, SessionCrashError, SessionTimeError
from rpc.samples import ONES, assert_usable, trouble, wait_until, wait_until_running
from support.servers import Server

CLIENT = """
import sys, threading, lissom
vm = lissom.rpc.connect(sys.argv[1]).load(sys.argv[2])
threading.Thread(target=vm.invoke, args=["endless"]).start()
while not vm.memory_stats()["in_use_bytes"]:
    pass
print("running", flush=True)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--max-sessions", 2) as server:
        yield server


@contextmanager
def endless_client(server, folder):
    lissom.save(trouble(), folder / "trouble.lsm")
    command = [sys.executable, "-c", CLIENT, server.address, folder / "trouble.lsm"]
    variables = os.environ | {"LISSOM_TOKEN": server.token}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout.readline() == b"running\n"
            yield client
        finally:
            client.kill()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.unsanitized
def test_a_crashing_kernel_costs_its_session_alone(server):
    with server.connect() as bystander, server.connect() as session:
        other, vm = bystander.load(trouble()), session.load(trouble())
        for name in ("crash", "main"):
            with pytest.raises(SessionCrashError, match="crashed: Segmentation fault"):
                vm.invoke(name)
        assert other.run(ONES, ONES).numpy().tolist() == [2, 2, 2]
        assert_usable(server)


def test_an_endless_loop_ends_with_the_time_that_the_client_asked_for(server):
    exe = trouble()
    with server.connect(session_timeout=5) as session:
        vm = session.load(exe)
        with pytest.raises(SessionTimeError, match="passed its time limit of 5 s"):
            vm.invoke("endless")
    assert not server.sessions()
    assert_usable(server)


def test_a_client_cannot_ask_for_more_time_than_the_server_gives(tmp_path):
    with (
        Server(tmp_path, "--session-timeout", 0.5) as server,
        pytest.raises(SessionTimeError, match=r"passed its time limit of 0\.5 s"),
    ):
        server.connect(session_timeout=100).load(trouble()).invoke("endless")


def test_closing_ends_the_running_calls_and_frees_a_place(server):
    with ThreadPoolExecutor() as threads, server.connect(), server.connect() as session:
        with pytest.raises(RemoteError, match="it has 2 open, which is its limit"):
            server.connect()
        vm = session.load(trouble())
        call = threads.submit(vm.invoke, "endless")
        wait_until_running(vm)
        session.close()
        assert "is closed" in str(call.exception())
        assert_usable(server)


def test_a_dropped_session_is_closed(server):
    server.connect().load(trouble())
    wait_until(lambda: not server.sessions())


@pytest.mark.slow
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_session_of_a_client_that_vanishes_ends(server, tmp_path, fate):
    with endless_client(server, tmp_path) as client:
        client.send_signal(fate)
        wait_until(lambda: not server.sessions())
    with server.connect():  # so both places must be free
        assert_usable(server)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda x: x.name
)
def test_a_server_that_vanishes_is_an_error_and_leaves_no_process(tmp_path, fate):
    with ThreadPoolExecutor() as threads, Server(tmp_path) as server, server.connect() as session:
        vm, (child,) = session.load(trouble()), server.sessions()
        call = threads.submit(vm.invoke, "endless")
        wait_until_running(vm)
        server.process.send_signal(fate)
        with pytest.raises(RemoteError, match=f"lost the server at {server.address}"):
            call.result(15)
        with pytest.raises(RemoteError, match="lost the server"):
            vm.run(ONES, ONES)
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: has_ended(child))
        if fate == signal.SIGSTOP:
            assert_usable(server)
        elif fate == signal.SIGTERM:
            assert server.process.wait(15) == 0


def test_bytes_that_are_no_message_end_their_session_alone(server):
    with server.connect() as session:
        session._connection._outgoing.put([memoryview((4).to_bytes(8, "little") + b"junk")])
        with pytest.raises(RemoteError, match="a message is malformed"):
            session.to_device(ONES)
    assert_usable(server)
