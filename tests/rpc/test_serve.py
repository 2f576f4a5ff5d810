"""Whom `lissom serve` admits, where it listens, and what it needs."""

import datetime as dt
import ipaddress
import re
import socket

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import lissom
from lissom.cli.main import main
from lissom.rpc import RemoteError
from lissom.rpc import server as server_module
from lissom.rpc.connection import Connection
from lissom.rpc.transport import channel_target
from lissom.runtime.cpus import host_target
from rpc.samples import ONES, assert_usable, trouble
from support.servers import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    variables = {"PYTHONPROFILEIMPORTTIME": "1"}
    with Server(tmp_path_factory.mktemp("server"), token=None, environment=variables) as server:
        yield server


@pytest.fixture
def refusal(capsys, tmp_path):
    def serve(*arguments):
        with pytest.raises(SystemExit, match="1"):
            main(["serve", "--port", "0", "--store", str(tmp_path), *map(str, arguments)])
        return capsys.readouterr().err

    return serve


def make_certificate(stem, host="127.0.0.1"):
    """A self-signed one, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), dt.datetime.now(dt.UTC)
    is_name = host[0].isalpha()
    holder = x509.DNSName(host) if is_name else x509.IPAddress(ipaddress.ip_address(host))
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, stem.name)])
    day = dt.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([holder]), False)
        .sign(key, hashes.SHA256())
    )
    pem, files = serialization.Encoding.PEM, (stem.with_suffix(".pem"), stem.with_suffix(".key"))
    files[0].write_bytes(certificate.public_bytes(pem))
    files[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [(ip.removeprefix("::ffff:"), port) for ip, port in listening] == [
        ("127.0.0.1", server.port)
    ]


def test_it_makes_a_token_and_admits_no_other(server, monkeypatch):
    assert re.fullmatch("[0-9a-f]{48}", server.token)
    for token in (server.token[:-1], server.token + "0", "é\n"):
        with pytest.raises(RemoteError, match="the token is wrong"):
            server.connect(token=token)
    with pytest.raises(RemoteError, match="the token is missing"):
        Connection(server.address, "", False, None)
    monkeypatch.delenv("LISSOM_TOKEN", raising=False)
    with pytest.raises(RemoteError, match="needs the server's token"):
        server.connect(token=None)
    assert not server.sessions()
    monkeypatch.setenv("LISSOM_TOKEN", server.token)
    assert_usable(server, token=None)


def test_it_reports_its_target_and_imports_no_compiler(server):
    with server.connect() as session:
        assert session.target == host_target()
        vm = session.load(trouble())
        vm.benchmark(session.cpu(), ONES, ONES)
        vm.profile(ONES, ONES)
    imported = re.findall(r"\| +([\w.]+)$", server.errors(), re.MULTILINE)
    assert {"lissom.rpc.server", "lissom.rpc.operations"} <= set(imported)
    compiler = ("lissom.compiler", "lissom.api", "llvmlite", "onnx", "elftools", "distributed")
    assert not [name for name in imported if name.startswith(compiler)]


def test_with_tls_both_sides_are_checked(tmp_path, monkeypatch):
    (certificate, key), (other, _) = (make_certificate(tmp_path / name) for name in "ab")
    with Server(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server:
        for tls in (False, True, other):
            with pytest.raises(RemoteError, match="cannot reach"):
                server.connect(tls=tls)
        with pytest.raises(RemoteError, match="the token is wrong"):
            server.connect(tls=certificate, token="another")
        monkeypatch.setenv("LISSOM_TLS_CA", str(certificate))
        assert_usable(server)


def test_a_certificate_for_another_host_is_not_trusted(tmp_path):
    certificate, key = make_certificate(tmp_path / "a", "127.0.0.2")
    with (
        Server(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server,
        pytest.raises(RemoteError, match="a certificate for this name"),
    ):
        server.connect(tls=certificate)


@pytest.fixture
def system_names(monkeypatch):
    """Stands for a resolver, such as mDNS, that only the system's own lookup reaches."""
    lookup, names = socket.getaddrinfo, {"board.localhost": ["127.0.0.3", "127.0.0.2"]}

    def getaddrinfo(host, *arguments, **options):
        if host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [x for ip in names[host] for x in lookup(ip, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


def test_names_resolve_as_the_system_resolves_them(system_names, tmp_path):
    certificate, key = make_certificate(tmp_path / "a", "board.localhost")
    system_names["other.localhost"] = ["127.0.0.2"]
    tls = certificate.read_bytes(), key.read_bytes()
    settings = server_module.Settings("token", "other.localhost", 0, tls, folder=tmp_path)
    server = server_module.Server(settings)
    try:

        def connect(host):
            return lissom.rpc.connect(f"{host}:{server.port}", token="token", tls=certificate)

        with connect("board.localhost") as session:  # nothing listens at its first address
            assert session.target == host_target()
        with pytest.raises(RemoteError, match="a certificate for this name"):
            connect("other.localhost")
        with pytest.raises(RemoteError, match=r"cannot find the host 'absent\.localhost'"):
            connect("absent.localhost")
    finally:
        server.stop()


def test_a_name_for_both_loopbacks_tries_the_servers_default_first(system_names):
    system_names["localhost"] = ["::1", "127.0.0.1"]
    assert channel_target("localhost:9091") == "ipv6:[::ffff:127.0.0.1]:9091,[::1]:9091"


def test_a_pool_without_tls_needs_an_explicit_wish_on_loopback_too(refusal):
    for address in ("tcp://127.0.0.1:1", "localhost:1"):
        assert "refusing to join" in refusal("--pool", address, "--key", "board")


def test_uploads_are_private_in_a_folder_that_others_can_read(server):
    server.store.chmod(0o755)
    assert_usable(server)
    assert {file.stat().st_mode & 0o077 for file in server.store.iterdir()} == {0}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_another_address_needs_tls_or_an_explicit_wish(refusal, monkeypatch, tmp_path, host):
    def never_bind(*_):
        raise lissom.Error("it would listen")

    monkeypatch.setattr(server_module.Server, "_bind", never_bind)
    certificate, key = make_certificate(tmp_path / "a")
    assert f"refusing to serve on {host} without TLS" in refusal("--host", host)
    assert "would listen" in refusal("--host", host, "--insecure")
    assert "would listen" in refusal("--host", host, "--tls-cert", certificate, "--tls-key", key)


def test_mistakes_at_the_start(server, refusal, tmp_path):
    (certificate, _), (_, key) = (make_certificate(tmp_path / name) for name in "ab")
    assert "the port is taken" in refusal("--port", server.port)
    assert "go together" in refusal("--tls-cert", certificate)
    assert "not the certificate's" in refusal("--tls-cert", certificate, "--tls-key", key)
    assert "in PEM format" in refusal("--tls-cert", certificate, "--tls-key", "/dev/null")
    assert "positive number of seconds" in refusal("--session-timeout", "nan")
    tmp_path.chmod(0o777)
    assert "every user may write" in refusal()
