import hashlib
import socket
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub import constants, file_download, hf_hub_download, hf_hub_url
from huggingface_hub.utils import _cache_assets, _http
from onnx import helper, numpy_helper

import lissom
from lissom.frontend.hub import HubUnreachableError, resolve

IS_OLD_CLIENT = huggingface_hub.__version__.startswith("0.")
WEIGHTS = np.arange(6, dtype=np.float32)


class MockHub(HTTPServer):
    """Serves the repository `acme/net` on the loopback interface, at the port of `reserved`.

    That socket never listens. After `stop` it refuses connections, and keeps the port from others.
    """

    allow_reuse_port = True

    def __init__(self, reserved: socket.socket) -> None:
        super().__init__(reserved.getsockname(), MockHubHandler)
        self.revisions: dict[str, dict[str, bytes]] = {"main": {}}
        self.failures: list[int] = []
        self.user_agents: list[str] = []

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


def commit_of(revision: str) -> str:
    return hashlib.sha1(revision.encode()).hexdigest()


class MockHubHandler(BaseHTTPRequestHandler):
    server: MockHub

    def do_HEAD(self) -> None:
        self.answer()

    def do_GET(self) -> None:
        self.wfile.write(self.answer())

    def answer(self) -> bytes:
        self.server.user_agents.append(self.headers["User-Agent"])
        if self.server.failures:
            return self.reply(self.server.failures.pop(), {})
        repository, _, rest = self.path.partition("/resolve/")
        wanted, _, path = rest.partition("/")
        if repository not in ("/acme/net", "/datasets/acme/samples"):
            code = "GatedRepo" if repository == "/acme/gated" else "RepoNotFound"
            return self.reply(401, {"X-Error-Code": code})
        for revision, files in self.server.revisions.items():
            if unquote(wanted) in (revision, commit_of(revision)):
                if path not in files:
                    return self.reply(404, {"X-Error-Code": "EntryNotFound"})
                etag = hashlib.sha256(files[path]).hexdigest()
                headers = {"X-Repo-Commit": commit_of(revision), "ETag": f'"{etag}"'}
                return self.reply(200, headers, files[path])
        return self.reply(404, {"X-Error-Code": "RevisionNotFound"})

    def reply(self, status: int, headers: dict[str, str], body: bytes = b"") -> bytes:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *args: object) -> None:
        pass


@pytest.fixture
def reserved(monkeypatch: pytest.MonkeyPatch) -> Iterator[socket.socket]:
    """A bound socket. A client that turns to any other address is stopped, and the test fails."""
    look_up, strays = socket.getaddrinfo, []

    def only_reserved(host, port, *args, **options):
        if (host, port) != bound.getsockname():
            strays.append((host, port))
            raise socket.gaierror(f"{host}:{port} is not the mock hub")
        return look_up(host, port, *args, **options)

    with socket.socket() as bound:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setattr(socket, "getaddrinfo", only_reserved)
        monkeypatch.setenv("no_proxy", "*")
        yield bound
    assert not strays


@pytest.fixture
def hub(
    reserved: socket.socket, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[MockHub]:
    server = MockHub(reserved)
    endpoint = f"http://127.0.0.1:{server.server_port}"
    # The client has read its environment variables by now, so its settings are changed directly.
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        for module in (constants, file_download, _cache_assets):  # Old clients copy some.
            monkeypatch.setattr(module, name, value, raising=module is constants)
    assert hf_hub_url("acme/net", "net.onnx").startswith(f"{endpoint}/")
    no_pauses = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
    monkeypatch.setattr(_http, "time", no_pauses)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    if IS_OLD_CLIENT:  # Its session reads HF_HUB_OFFLINE once, when it is made.
        _http.reset_sessions()
    yield server
    if IS_OLD_CLIENT:
        _http.reset_sessions()
    server.stop()


def model_with_data_at(location: str) -> bytes:
    tensor = numpy_helper.from_array(WEIGHTS, "weights")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    node = helper.make_node("Constant", [], ["y"], value=tensor)
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph).SerializeToString()


def weights_of(model: Path) -> np.ndarray:
    return numpy_helper.to_array(onnx.load(model).graph.node[0].attribute[0].t)


@pytest.mark.parametrize("source", ["models/net.onnx", Path("models/net.onnx")])
def test_a_local_path_passes_through(source: str | Path) -> None:
    assert resolve(source) == Path("models/net.onnx")


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("acme/net", "main"),
        ("models/acme/net", "main"),
        ("datasets/acme/samples", "main"),
        ("acme/net@v1", "v1"),
        ("acme/net@refs/pr/1", "refs/pr/1"),
        ("acme/net@refs%2Fpr%2F1", "refs/pr/1"),
        (f"acme/net@{commit_of('v1')}", "v1"),
    ],
)
def test_fetches_the_revision_that_is_named(hub: MockHub, address: str, revision: str) -> None:
    hub.revisions = {name: {"onnx/net.onnx": name.encode()} for name in ("main", "v1", "refs/pr/1")}
    assert resolve(f"hf://{address}/onnx/net.onnx").read_text() == revision


@pytest.fixture
def with_data(hub: MockHub) -> str:
    hub.revisions["main"] = {
        "onnx/net.onnx": model_with_data_at("net.data"),
        "onnx/net.data": WEIGHTS.tobytes(),
    }
    return "hf://acme/net/onnx/net.onnx"


@pytest.mark.parametrize("fetched_by", ["Lissom", "another program"])
def test_external_data_comes_from_the_shared_cache(
    hub: MockHub, with_data: str, fetched_by: str, tmp_path: Path
) -> None:
    if fetched_by == "Lissom":
        resolve(with_data)
    else:
        for name in hub.revisions["main"]:
            hf_hub_download("acme/net", name)
    hub.stop()
    result = lissom.VirtualMachine(lissom.compile(with_data)).run()
    np.testing.assert_array_equal(result.numpy(), WEIGHTS)
    assert not (tmp_path / "assets").exists()
    assert resolve(with_data, for_peers=True) == resolve(with_data)


def test_peers_get_plain_files_also_offline(hub: MockHub, with_data: str) -> None:
    np.testing.assert_array_equal(weights_of(resolve(with_data, for_peers=True)), WEIGHTS)
    hub.stop()
    np.testing.assert_array_equal(weights_of(resolve(with_data, for_peers=True)), WEIGHTS)


def test_a_cached_commit_needs_no_request(hub: MockHub, with_data: str) -> None:
    pinned = with_data.replace("net/", f"net@{commit_of('main')}/", 1)
    fetched = resolve(pinned)
    hub.user_agents.clear()
    assert resolve(pinned) == fetched
    assert not hub.user_agents


def test_external_data_outside_the_folder_is_refused(hub: MockHub) -> None:
    hub.revisions["main"] = {"net.onnx": model_with_data_at("../net.data")}
    with pytest.raises(lissom.CompileError, match="outside its folder"):
        resolve("hf://acme/net/net.onnx")


def test_only_the_cache_serves_when_the_hub_is_gone(hub: MockHub) -> None:
    hub.revisions["main"] = {"seen.onnx": b"seen", "unseen.onnx": b"unseen"}
    fetched = resolve("hf://acme/net/seen.onnx")
    hub.stop()
    assert resolve("hf://acme/net/seen.onnx") == fetched
    with pytest.raises(HubUnreachableError, match=r"out of reach.*'unseen\.onnx'"):
        resolve("hf://acme/net/unseen.onnx")


@pytest.mark.parametrize("status", [429, 503])
def test_a_lasting_failure_is_named(hub: MockHub, status: int) -> None:
    hub.failures = [status] * 100
    with pytest.raises(HubUnreachableError, match=str(status)):
        resolve("hf://acme/net/net.onnx")


@pytest.mark.skipif(IS_OLD_CLIENT, reason="huggingface_hub 0 does not retry its first request")
@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_failure_is_retried(hub: MockHub, status: int) -> None:
    hub.revisions["main"] = {"net.onnx": b"net"}
    hub.failures = [status] * 2
    assert resolve("hf://acme/net/net.onnx").read_bytes() == b"net"


def test_offline_mode_sends_nothing(hub: MockHub, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(HubUnreachableError, match="HF_HUB_OFFLINE"):
        resolve("hf://acme/net/net.onnx")
    assert not hub.user_agents


def test_telemetry_is_off_only_during_the_download(hub: MockHub) -> None:
    hub.revisions["main"] = {"net.onnx": b"net"}
    resolve("hf://acme/net/net.onnx")
    assert not any("torch" in agent or "agent" in agent for agent in hub.user_agents)
    assert not constants.HF_HUB_DISABLE_TELEMETRY


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("hf://", "Invalid.* Write hf://owner/repo/model.onnx"),
        ("hf://buckets/acme/net/net.onnx", "names no file"),
        ("hf://acme/net", "names no file"),
        ("hf://acme/net@/net.onnx", "(?i)revision.* Write"),
        ("hf://acme/net/../net.onnx", "names no file"),
        ("hf://acme/two words/net.onnx", "Invalid.*two words"),
        ("hf://acme/other/net.onnx", "no repository 'acme/other'"),
        ("hf://acme/gated/net.onnx", "'acme/gated' is gated"),
        ("hf://acme/net@v9/net.onnx", "no revision 'v9'"),
        ("hf://acme/net/other.onnx", "no file 'other.onnx'"),
    ],
)
@pytest.mark.usefixtures("hub")
def test_a_mistake_is_named_in_one_line(url: str, message: str) -> None:
    with pytest.raises(lissom.CompileError, match=message) as raised:
        resolve(url)
    assert not isinstance(raised.value, HubUnreachableError)
    assert "\n" not in str(raised.value)
