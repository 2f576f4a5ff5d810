import contextlib
import datetime as dt
import gc
import ipaddress
import itertools
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import lissom
from lissom.rpc import Pool, RemoteError, SessionTimeError, lease_queue
from lissom.rpc import cluster as rpc_cluster
from support.pools import KEY, Cluster, scheduler_address, wait_until

pytestmark = pytest.mark.slow

PATIENCE = 60
X = np.arange(4, dtype=np.float32)

# Notes each address that Python code uses, and stops any that is not loopback before it is used.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    else:
        host = arguments[0] if event in ("socket.getaddrinfo", "socket.gethostbyname") else None
    if host is not None:
        with open(os.path.join(os.path.dirname(__file__), "hosts.txt"), "a") as log:
            log.write(f"{os.getpid()} {host!r}\\n")
        if host not in ("127.0.0.1", "::1", "localhost"):
            raise PermissionError(f"{host!r} is not loopback")

sys.addaudithook(watch)
"""

CLIENT = """
import sys, lissom
session = lissom.rpc.Pool(sys.argv[1]).request(sys.argv[2], priority=7)
print(session.address, flush=True)
sys.stdin.read()
"""


class Watcher:
    def __init__(self, folder):
        (folder / "sitecustomize.py").write_text(WATCHER)
        self._log = folder / "hosts.txt"
        paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = {"PYTHONPATH": os.pathsep.join(paths)}

    def assert_loopback_only(self, listeners):
        uses = [line.split() for line in self._log.read_text().splitlines()]
        assert {int(pid) for pid, _ in uses} >= set(listeners)
        assert {host for _, host in uses} <= {"'127.0.0.1'", "'::1'", "'localhost'"}
        for pid in listeners:  # gRPC's sockets are not Python's
            sockets = psutil.Process(pid).net_connections()
            assert psutil.CONN_LISTEN in {each.status for each in sockets}
            for end in filter(None, (end for each in sockets for end in (each.laddr, each.raddr))):
                assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback


@lissom.function
def double(x: lissom.f32[4]) -> lissom.f32[4]:
    return x + x


@pytest.fixture(scope="module")
def exe():
    return lissom.compile(double)


@pytest.fixture(scope="module")
def watcher(tmp_path_factory):
    return Watcher(tmp_path_factory.mktemp("watcher"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, watcher):
    with Cluster(tmp_path_factory.mktemp("pool"), environment=watcher.environment) as cluster:
        yield cluster


@pytest.fixture
def pool(cluster, threads):
    with cluster.pool() as pool:
        wait_until(lambda: state(pool) == ([False, False], []))
        yield pool
    assert [device.errors() for device in cluster.devices] == ["", ""]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(20) as threads:
        yield threads


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(rpc_cluster, "TIMEOUT_SECONDS", 1)


def state(pool):
    summary = pool.summary()
    leased = sorted(device["leased"] for device in summary["devices"])
    return leased, [waiter["priority"] for waiter in summary["waiters"]]


def echoes(session):
    return np.array_equal(session.to_device(X).numpy(), X)


@contextlib.contextmanager
def started(*command, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def client_process(cluster):
    return started(sys.executable, "-c", CLIENT, cluster.address, KEY)


class Line:
    """Requests that arrive one after another, and the order in which they are served."""

    def __init__(self, pool, threads, priorities):
        self._served, self._calls = [], []
        for number, priority in enumerate(priorities):
            self._calls.append(threads.submit(self._visit, pool, number, priority))
            wait_until(lambda: len(state(pool)[1]) == len(self._calls))

    def served(self):
        for call in self._calls:
            call.result(PATIENCE)
        return self._served

    def _visit(self, pool, number, priority):
        with pool.request(KEY, priority):
            self._served.append(number)


def use(cluster, session, exe):
    """Where and when the session ran, and the processes that its device had meanwhile."""
    start = time.monotonic()
    np.testing.assert_array_equal(session.load(exe).run(X).numpy(), 2 * X)
    processes = len(cluster.device_of(session).sessions())
    return session.address, start, time.monotonic(), processes


def test_twenty_clients_never_share_a_device(cluster, pool, threads, exe):
    def client(_):
        with cluster.pool() as own, own.request(KEY) as session:
            return use(cluster, session, exe)

    uses = sorted(threads.map(client, range(20), timeout=2 * PATIENCE))
    assert {address for address, *_ in uses} == {device.address for device in cluster.devices}
    assert [processes for *_, processes in uses] == [1] * 20
    for (address, _, end, _), (next_address, next_start, _, _) in itertools.pairwise(uses):
        assert address != next_address or end < next_start


def test_direct_sessions_do_share_a_device_and_that_would_be_seen(cluster, pool, exe):
    with cluster.devices[0].connect() as session, cluster.devices[0].connect():
        assert use(cluster, session, exe)[-1] == 2


def test_priority_then_arrival_decides_and_the_summary_says_so(cluster, pool, threads):
    with pool.request(KEY) as first, pool.request(KEY):
        line = Line(pool, threads, [0, -1_000_000, 5, 0, 1_000_000, 5])
        assert pool.summary() == {
            "devices": [
                {"key": KEY, "address": address, "target": first.target, "leased": True}
                for address in sorted(device.address for device in cluster.devices)
            ],
            "waiters": [{"key": KEY, "priority": p} for p in [1_000_000, 5, 5, 0, 0, -1_000_000]],
        }
        first.close()
        assert line.served() == [4, 2, 5, 0, 3, 1]
        assert state(pool) == ([False, True], [])


def test_a_direct_session_cannot_barge_in_and_is_waited_for(cluster, pool, threads):
    with pool.request(KEY) as lease:
        leased = cluster.device_of(lease)
        with pytest.raises(RemoteError, match="leased through its pool"):
            leased.connect()
        (other,) = set(cluster.devices) - {leased}
        with other.connect() as direct:
            line = Line(pool, threads, [0, 0, 3])
            with pytest.raises(RemoteError, match="became free in time"):
                pool.request(KEY, priority=9, timeout=0.3)
            with pytest.raises(RemoteError, match="leased through its pool"):
                other.connect()
            assert echoes(direct)
            wait_until(lambda: state(pool) == ([False, True], [3, 0, 0]))
        assert line.served() == [2, 0, 1]
        assert echoes(lease)
    with leased.connect() as direct:
        assert echoes(direct)


def test_a_dead_client_frees_its_place_and_its_lease(cluster, pool, threads):
    with pool.request(KEY), client_process(cluster) as holder:
        address = holder.stdout.readline().strip()
        with client_process(cluster):
            call = threads.submit(pool.request, KEY)
            wait_until(lambda: state(pool) == ([True, True], [7, 0]))
        wait_until(lambda: state(pool) == ([True, True], [0]))
        assert not call.done()
        holder.kill()
        with call.result(PATIENCE) as session:
            assert session.address == address
            assert len(cluster.device_of(session).sessions()) == 1


def test_a_client_that_dies_with_a_grant_unclaimed_frees_the_device(cluster, pool):
    with pool.request(KEY), pool.request(KEY) as second:
        with client_process(cluster) as waiter:
            wait_until(lambda: state(pool)[1] == [7])
            time.sleep(0.3)  # its tasks follow its ticket
            waiter.send_signal(signal.SIGSTOP)
            second.close()
            wait_until(lambda: state(pool) == ([True, True], []))
            assert cluster.device_of(second).sessions() == []
        with pool.request(KEY, timeout=PATIENCE) as session:
            assert session.address == second.address


def test_session_timeout_ends_a_lease(pool):
    with pool.request(KEY), pool.request(KEY, session_timeout=3) as brief:
        with pool.request(KEY, timeout=PATIENCE) as following:
            assert following.address == brief.address
        with pytest.raises(SessionTimeError, match="time limit of 3 s"):
            echoes(brief)


def test_a_killed_device_rejoins_and_serves_its_waiters_in_order(cluster, pool, threads):
    with pool.request(KEY), pool.request(KEY) as lost:
        line = Line(pool, threads, [0, 0, 2, 0])
        index = cluster.devices.index(cluster.device_of(lost))
        cluster.devices[index].kill()
        with pytest.raises(RemoteError, match="lost the server"):
            echoes(lost)
        wait_until(lambda: state(pool) == ([True], [2, 0, 0, 0]))
        cluster.start_device(index)
        assert line.served() == [2, 0, 1, 3]


def test_a_session_keeps_its_pool_alive_and_a_dropped_one_frees_its_device(cluster, pool):
    session = cluster.pool().request(KEY)
    gc.collect()
    assert echoes(session)
    assert state(pool) == ([False, True], [])
    del session
    gc.collect()
    wait_until(lambda: state(pool) == ([False, False], []))


def test_closing_a_pool_ends_its_sessions_and_requests(cluster, pool, threads):
    with cluster.pool() as own:
        sessions = [own.request(KEY), own.request(KEY)]
        # No device has this key, so it cannot be served while the sessions close.
        call = threads.submit(own.request, "later", 4, timeout=PATIENCE)
        wait_until(lambda: pool.summary()["waiters"] == [{"key": "later", "priority": 4}])
    for action in (call.result, own.summary, lambda: own.request(KEY), lambda: echoes(sessions[0])):
        with pytest.raises(RemoteError, match="is closed"):
            action()
    wait_until(lambda: state(pool) == ([False, False], []))


def test_run_module_via_rpc_leases_a_device(cluster, pool, exe):
    config = {"pool": cluster.address.removeprefix("tcp://"), "key": KEY}
    result, during = lissom.rpc.run_module_via_rpc(
        config, exe, {"x": X}, lambda vm, _, inputs: (vm.run(**inputs).numpy(), state(pool))
    )
    np.testing.assert_array_equal(result, 2 * X)
    assert (during, state(pool)) == (([False, True], []), ([False, False], []))


@pytest.mark.parametrize("timeout", [None, 0.3])
def test_an_unknown_key_is_an_error_that_names_the_known(pool, timeout):
    with pytest.raises(RemoteError, match=f"no device with the key 'bored'; it has '{KEY}'"):
        pool.request("bored", timeout=timeout)


def test_bad_requests_are_refused(pool):
    for name, values in {
        "key": ["", None, 3, "a\nb"],
        "priority": [0.5, "1", None, 1_000_001],
        "session_timeout": [0, "1"],
        "timeout": [-1, float("nan")],
    }.items():
        for value in values:
            with pytest.raises(lissom.Error, match=f"{name} (is|must be) a"):
                pool.request(**{"key": KEY} | {name: value})


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        (8786, {}, "a pool's address is"),
        ("", {}, "a pool's address is"),
        ("http://127.0.0.1:{port}", {}, "a pool's address is"),
        ("tcp://127.0.0.1:port", {}, "a pool's address is"),
        ("tls://127.0.0.1:{port}", {}, "needs a certificate"),
        ("tcp://127.0.0.1:{port}", {"security": "ca.pem"}, "must be a distributed.Security"),
        (None, {"tls": True}, "a local pool makes its own"),
    ],
)
def test_bad_pools_are_refused(cluster, address, options, message):
    if isinstance(address, str):
        address = address.format(port=cluster.scheduler.port)
    with pytest.raises(lissom.Error, match=message):
        Pool(address, **options)


def test_dask_stays_on_loopback(cluster, pool, watcher):
    with pool.request(KEY):
        processes = [each.process for each in (cluster.scheduler, *cluster.devices)]
        watcher.assert_loopback_only([process.pid for process in processes])


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused|no answer"), (True, "no answer")])
def test_an_absent_or_silent_scheduler_is_an_error(impatient, listens, cause):
    with socket.socket() as place:
        place.bind(("127.0.0.1", 0))
        if listens:
            place.listen()
        with pytest.raises(RemoteError, match=f"cannot reach the pool at tcp://.*({cause})"):
            Pool(f"127.0.0.1:{place.getsockname()[1]}")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("tcp://127.0.0.1", "cannot join the pool at"),
        ("tls://0.0.0.0", "could not reach 127.0.0.1"),
    ],
)
def test_a_device_that_cannot_join_says_why(tmp_path, address, message):
    program = (
        "from lissom.rpc import cluster; cluster.TIMEOUT_SECONDS = 0.5\n"
        "from lissom.cli.main import main; main()"
    )
    with socket.socket() as place:
        place.bind(("127.0.0.1", 0))
        options = ["--port", "0", "--store", tmp_path, "--key", KEY, "--insecure"]
        options += ["--pool", f"{address}:{place.getsockname()[1]}"]
        with started(sys.executable, "-c", program, "serve", *options) as process:
            errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode != 0
    assert message in errors
    assert "Traceback" not in errors


def test_a_pool_outlives_its_scheduler_and_its_devices(tmp_path, threads, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("distributed"), "handlers", [caplog.handler])
    with Cluster(tmp_path, [KEY]) as cluster, cluster.pool() as pool:
        (device,) = cluster.devices
        with pool.request(KEY) as session:
            call = threads.submit(pool.request, KEY)
            wait_until(lambda: state(pool)[1])
            cluster.restart_scheduler()
            with pytest.raises(RemoteError, match="the pool at tcp://"):
                call.result(PATIENCE)
            assert echoes(session)
            assert state(pool) == ([True], [])
            call = threads.submit(pool.request, KEY)
            wait_until(lambda: state(pool) == ([True], [0]))
        with call.result(PATIENCE):
            assert device.stop() == 0
        assert device.errors() == ""

        monkeypatch.setattr(lease_queue, "_ABSENCE_SECONDS", 0.3)
        with pytest.raises(RemoteError, match=f"no device with the key '{KEY}'; it has none"):
            pool.request(KEY)

        cluster.scheduler.freeze()
        monkeypatch.setattr(rpc_cluster, "TIMEOUT_SECONDS", 0.5)
        for action in (pool.summary, lambda: pool.request(KEY)):
            with pytest.raises(RemoteError, match=r"lost the pool at .*: no answer"):
                action()
        cluster.scheduler.kill()
        with pytest.raises(RemoteError, match="the pool at"):
            pool.summary()
    assert caplog.text == ""
    logging.getLogger("distributed.client").error("the program's own use of Dask")
    assert "own use of Dask" in caplog.text


@pytest.mark.parametrize("ending", ["session.close(); pool.close()", "", "os._exit(0)"])
def test_a_local_pool_stays_on_loopback_and_leaves_nothing_behind(tmp_path, exe, ending):
    program = f"""
import os, sys, lissom, numpy
pool = lissom.rpc.Pool()
session = pool.request("local")
print(session.load(sys.argv[1]).run(numpy.ones(4)).numpy().tolist(), flush=True)
sys.stdin.readline()
{ending}
"""
    lissom.save(exe, tmp_path / "double.lsm")
    watcher = Watcher(tmp_path)
    variables = os.environ | watcher.environment | {"LISSOM_CACHE": str(tmp_path)}
    command = [sys.executable, "-W", "error", "-c", program, tmp_path / "double.lsm"]
    with started(*command, env=variables) as process:
        assert process.stdout.readline() == "[2.0, 2.0, 2.0, 2.0]\n"
        client = psutil.Process(process.pid)
        assert psutil.CONN_LISTEN not in {each.status for each in client.net_connections()}
        watcher.assert_loopback_only([child.pid for child in client.children()])
        # Its descendants hold standard error too, so this waits for them.
        assert process.communicate("\n", PATIENCE) == ("", "")
    assert process.returncode == 0


def write_certificates(folder):
    """An authority's, and one for this machine that it has signed."""
    folder.mkdir()
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "machine")}
    subjects = {x: x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, x)]) for x in keys}
    now, day = dt.datetime.now(dt.UTC), dt.timedelta(days=1)
    for name, key in keys.items():
        certificate = (
            x509.CertificateBuilder()
            .subject_name(subjects[name])
            .issuer_name(subjects["ca"])
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(x509.BasicConstraints(name == "ca", None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
        (folder / f"{name}.key").write_bytes(
            key.private_bytes(pem, form, serialization.NoEncryption())
        )
    return folder


def test_the_documented_tls_cluster_works_and_admits_no_stranger(tmp_path, monkeypatch):
    import distributed

    page = (Path(__file__).parents[2] / "docs/guides/pools.md").read_text()
    blocks = dict(re.findall(r"On ([a-z ]+):\n\n```sh\n(.*?)```", page, re.DOTALL))
    ours, theirs = (write_certificates(tmp_path / name) for name in ("ours", "theirs"))
    watcher, log = Watcher(tmp_path), tmp_path / "scheduler.txt"
    scratch = dict.fromkeys(["LISSOM_CACHE", "HOME"], str(tmp_path))

    def on(machine, port, **options):
        """Its commands, with only the hosts, the ports and the programs' places changed."""
        command = re.sub(r"\w+\.lab", "localhost", blocks[machine])
        command = command.replace("8786", port).replace("9091", "0")
        exports = "".join(re.findall(r"^export .*\n", command, re.MULTILINE))
        program, _, arguments = command.removeprefix(exports).partition(" ")
        module = "" if program == "python" else f"-m {program}"
        script = f'{blocks["every machine"]}{exports}exec "{sys.executable}" {module} {arguments}'
        variables = os.environ | watcher.environment | scratch
        return started("sh", "-c", script, cwd=ours, env=variables, **options)

    def pool_with(folder, **options):
        security = distributed.Security(
            tls_ca_file=str(ours / "ca.pem"),
            tls_client_cert=str(folder / "machine.pem"),
            tls_client_key=str(folder / "machine.key"),
        )
        return Pool(f"tls://localhost:{port}", security=security, **options)

    with log.open("w") as output, on("the scheduler", "0", stderr=output) as scheduler:
        port = scheduler_address(scheduler, log).rpartition(":")[2]
        with on("each device", port) as device:
            assert any("joined the pool" in line for line in device.stdout), device.stderr.read()
            with on("a client", port) as client:
                target, errors = client.communicate(timeout=PATIENCE)
            assert (errors, client.returncode) == ("", 0)
            with pool_with(ours, tls=ours / "ca.pem") as pool, pool.request("pi5") as session:
                assert echoes(session)
                assert session.target == target.strip()
                watcher.assert_loopback_only([scheduler.pid, device.pid])
            with pool_with(ours, tls=theirs / "ca.pem") as pool:
                with pytest.raises(RemoteError, match="cannot reach the server"):
                    pool.request("pi5")
                wait_until(lambda: state(pool) == ([False], []))

            monkeypatch.setattr(rpc_cluster, "TIMEOUT_SECONDS", 1)
            for stranger in (lambda: pool_with(theirs), lambda: Pool(f"tcp://localhost:{port}")):
                with pytest.raises(RemoteError, match="cannot reach the pool"):
                    stranger()
            device.terminate()
            assert (device.communicate(timeout=PATIENCE)[1], device.returncode) == ("", 0)


def test_a_request_passes_over_a_device_that_it_cannot_reach(pool, cluster, threads, monkeypatch):
    connect, refusals = lissom.rpc.pool.connect, []

    def connect_to_one(address, **options):
        if address == cluster.devices[0].address:
            refusals.append(address)
            raise RemoteError("cannot reach it")
        return connect(address, **options)

    monkeypatch.setattr(lissom.rpc.pool, "connect", connect_to_one)
    with pool.request(KEY):
        refusals.clear()
        waiter = threads.submit(pool.request, KEY)
        wait_until(lambda: refusals and pool.summary()["waiters"])
    with waiter.result(PATIENCE) as session:
        assert (session.address, len(refusals)) == (cluster.devices[1].address, 1)
