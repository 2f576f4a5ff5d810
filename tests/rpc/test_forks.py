"""Forks while sessions and pools are open. Each scenario is a program of its own."""

import os
import subprocess
import sys

import psutil
import pytest

from support.pools import is_alive, wait_until
from support.servers import Server

PRELUDE = """
import gc, os, signal, sys, threading
import lissom, numpy

def echoes(session):
    return session.to_device(numpy.ones(30_000)).numpy().sum() == 30_000

def error_of(action):
    try:
        action()
    except lissom.Error as error:
        return str(error)
    return ""

def in_child(work):
    # The child leaves by the ordinary way, with all of its finalisers.
    if not (child := os.fork()):
        signal.alarm(50)
        work()
        gc.collect()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def keep_busy(work):
    def repeat():
        while not stop.is_set():
            work()

    stop, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    thread.start()
    return lambda: (stop.set(), thread.join())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def start(server, tmp_path):
    def start(program):
        variables = os.environ | {"LISSOM_TOKEN": server.token, "LISSOM_CACHE": str(tmp_path)}
        return subprocess.Popen(
            [sys.executable, "-c", PRELUDE + program, server.address],
            env=variables,
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )

    return start


def assert_succeeds(process):
    assert (process.communicate(timeout=150)[1], process.returncode) == ("", 0)


def test_a_child_cannot_use_or_harm_its_parents_session_and_can_open_its_own(start):
    program = """
connect = lambda **options: lissom.rpc.connect(sys.argv[1], **options)
session = connect()
held = session.to_device(numpy.ones(3))

def use_and_drop():
    global held, session
    assert "forked from" in error_of(held.numpy)
    del held
    session.close()
    del session

def open_another():
    from lissom.tuning.private_server import private_server

    with connect() as own:
        assert echoes(own)
    assert "cannot serve or tune" in error_of(private_server().__enter__)

def be_refused():
    assert "the token is wrong" in error_of(lambda: connect(token="another"))

stop = keep_busy(be_refused)  # gRPC's own fork handlers crash while channels come and go
for _ in range(8):
    in_child(use_and_drop)
stop()
in_child(open_another)
assert held.numpy().sum() == 3
"""
    assert_succeeds(start(program))


def test_a_program_that_uses_grpc_itself_keeps_its_settings_and_gets_the_same_errors(start):
    program = """
os.environ.pop("GRPC_ENABLE_FORK_SUPPORT", None)
import grpc

assert "the token is wrong" in error_of(lambda: lissom.rpc.connect(sys.argv[1], token="another"))
session = lissom.rpc.connect(sys.argv[1])
in_child(session.close)
assert echoes(session)
assert "GRPC_ENABLE_FORK_SUPPORT" not in os.environ
"""
    assert_succeeds(start(program))


@pytest.mark.slow
def test_a_child_cannot_use_or_end_its_parents_pool_and_can_join_it(start):
    program = """
pool = lissom.rpc.Pool()
session = pool.request("local")

def use_and_close():
    for action in (pool.summary, lambda: pool.request("local")):
        assert "forked from" in error_of(action)
    session.close()
    pool.close()

def lease():
    with lissom.rpc.Pool(pool.address) as own, own.request("local") as leased:
        assert echoes(leased)

stop = keep_busy(pool.summary)
for work in (use_and_close, lambda: None):
    in_child(work)
assert echoes(session)
session.close()
in_child(lease)
stop()
assert echoes(pool.request("local"))
"""
    assert_succeeds(start(program))


@pytest.mark.slow
def test_a_killed_programs_pool_and_relay_end_while_its_forked_child_lives(start):
    program = """
import grpc

session = lissom.rpc.Pool().request("local")
if child := os.fork():
    print(child, flush=True)
sys.stdin.read()
"""
    with start(program) as process:
        child = int(process.stdout.readline())
        others = [x for x in psutil.Process(process.pid).children(True) if x.pid != child]
        assert len(others) == 3  # the pool, its session's process, and the relay
        process.kill()
        wait_until(lambda: not any(map(is_alive, others)))
        assert is_alive(psutil.Process(child))
