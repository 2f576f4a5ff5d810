"""A remote VM behaves as a local one."""

import gc
import hashlib
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from lissom import _core, rpc
from lissom.rpc import values
from lissom.rpc.messages import Message
from lissom.rpc.operations import Operations
from lissom.rpc.store import Store
from lissom.runtime import dtypes
from lissom.runtime.assembler import assemble
from rpc.samples import ONES, table_of, trouble, wait_until, wait_until_running
from runtime.programs import identity, program
from runtime.structures import Cons, Leaf, Nil, Node, Some, echo_function, executable, layout
from support.onnx_models import parse
from support.programs import plain
from support.servers import Server

FOUR = np.arange(4, dtype=np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server
    assert server.errors() == ""


@pytest.fixture(scope="module")
def session(server):
    with server.connect() as session:
        yield session


@pytest.fixture(scope="module")
def net(session):
    text = "(float[n, 8] x) => (y) { a = MatMul(x, w)  b = Softmax(a)  y = MatMul(b, w) }"
    weights = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    return lissom.compile(parse(text, w=weights), session.target)


@pytest.fixture
def x():
    return np.random.default_rng(1).standard_normal((5, 8), np.float32)


def echo(kind):
    return executable(echo_function("main", layout(kind)))


def outcome(call, *args, **kwargs):
    try:
        return plain(call(*args, **kwargs))
    except lissom.Error as error:
        return type(error), str(error)


def test_a_compiled_model_gives_the_same_bits(session, net, x, tmp_path):
    expected = lissom.VirtualMachine(net).run(x).numpy()
    lissom.save(net, tmp_path / "net.lsm")
    for vm in (session.load(net, session.cpu()), session.load(tmp_path / "net.lsm", threads=1)):
        for result in (vm.run(x), vm.run(x=x), vm.run({"x": x}), vm["main"](x)):
            assert isinstance(result, lissom.Tensor)
            np.testing.assert_array_equal(np.from_dlpack(result), expected)
    np.testing.assert_array_equal(vm.run(lissom.donate(x)), expected)
    assert vm.threads == 1


@pytest.mark.parametrize("code", range(len(_core.DTYPES)), ids=_core.DTYPES)
def test_each_dtype_crosses_whether_dense_strided_or_empty(session, code):
    dtype = dtypes.from_code(code)
    vm = session.load(assemble(program(identity(dtype, "m", "n"))))
    dense = np.arange(12, dtype=np.int8).reshape(3, 4).astype(dtype)
    for array in (dense, dense.T, dense[::-1, ::2], dense[:0], np.broadcast_to(dense[0], (2, 4))):
        result = vm.run(array)
        assert (result.shape, result.dtype) == (array.shape, dtype)
        assert result.numpy().tobytes() == array.tobytes()


def test_a_tensor_of_many_chunks_crosses(session):
    array = np.random.default_rng(0).standard_normal(3_000_001, np.float32)
    np.testing.assert_array_equal(session.load(echo("vector")).run(array), array)


VALUES = {
    "vector": [
        *(FOUR.astype(">f4"), FOUR.astype(np.float64) / 3, FOUR.astype(np.longdouble), range(3)),
        *([0.1, float("inf"), 2], [], np.array([2**24 + 1]), np.ones((2, 2)), FOUR.astype("c8")),
        *(np.array(["a"]), "text", None, b"bytes", {1, 2}, Ellipsis, [[1], [1, 2]]),
        *(np.ma.array(FOUR, mask=[1, 0, 0, 0]), np.ma.array(FOUR), [np.ma.masked, 1.0]),
    ],
    "integer": [3, True, np.int8(-1), 2**63 - 1, 2**63, 2**80, 1.0, 1.5],
    "string": ["", "naïve \0 \U0001f600", "\ud800", 3],
    "none": [None, (), 1],
    "tuple": [
        ("s", FOUR, (FOUR, None)),
        ["s", FOUR, [FOUR, ()]],
        ("s", FOUR),
        ("s", FOUR, (1j, ())),
    ],
    "tree": [Node(Leaf(FOUR), Node(Leaf(-FOUR), Leaf(FOUR))), Leaf(ONES), Some(1), Node(1, 2)],
    "list": [[], [1, 2], Cons(1, Nil()), [1, "2"]],
    "lists": [[[1], [], [2, 3]]],
    "option": [Some(4), None],
    "union": [1, FOUR, None, "text"],
}


@pytest.mark.parametrize("kind", VALUES)
def test_values_and_their_errors_are_the_local_ones(session, kind):
    local, remote = lissom.VirtualMachine(echo(kind)), session.load(echo(kind))
    for value in VALUES[kind]:
        assert outcome(remote.run, value) == outcome(local.run, value)


def test_deep_long_and_shared_values_cross(session):
    vm = session.load(echo("tree"))
    deep = shared = leaf = Leaf(FOUR)
    for _ in range(5000):
        deep = Node(leaf, deep)
    for _ in range(100):
        shared = Node(shared, shared)
    for tree, expected in ((deep, 5000), (shared, 100)):
        node, depth = vm.run(tree), 0
        while isinstance(node, Node):
            node, depth = node.right, depth + 1
        assert (depth, plain(node)) == (expected, plain(leaf))
    numbers = list(range(10_000))
    assert plain(session.load(echo("list")).run(numbers)) == numbers
    numbers.append(numbers)
    with pytest.raises(lissom.InputError, match="leads back"):
        vm.run(numbers)


def test_a_sequence_of_calls_goes_as_it_does_locally(session):
    def story(vm):
        return [
            outcome(vm.get_outputs),
            outcome(vm.run),
            outcome(vm.run, ONES, FOUR),
            outcome(vm.run, ONES, a=-ONES, unused=object()),
            outcome(vm.invoke, "absent"),
            outcome(vm.__getitem__, "absent"),
            outcome(vm.set_input, "main", ONES, b=ONES),
            outcome(vm.run),
            outcome(vm.set_one_input, "main", np.int64(1), 2 * ONES),
            outcome(vm.set_one_input, "main", a=5 * ONES),
            outcome(vm.set_one_input, "main", "c", ONES),
            outcome(vm.invoke_stateful, "main"),
            outcome(vm.get_outputs),
            outcome(lambda: [vm.get_input_index(name) for name in "abc"]),
            outcome(vm.benchmark, lissom.cpu(), repet=1),
            outcome(vm.benchmark, lissom.cpu(), repeat=0),
            outcome(vm.trim),
        ]

    remote = story(session.load(trouble()))
    assert remote == story(lissom.VirtualMachine(trouble()))
    assert [[7, 7, 7]] in remote


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, lissom.ExecutionError),
        ({"memory_limit": 100}, lissom.MemoryLimitError),
        ({"threads": 0}, lissom.Error),
        ({"memory_cfg": "other"}, lissom.Error),
    ],
)
def test_failures_have_the_local_class_and_text(session, options, error):
    def run(load):
        return load(table_of(1, 0.001), **options).run(np.full(1000, -1))

    assert outcome(run, session.load) == outcome(run, lissom.VirtualMachine)
    assert outcome(run, session.load)[0] is error


def test_an_endless_call_ends_by_timeout_or_cancel(session):
    with pytest.raises(lissom.TimeLimitError):
        session.load(trouble(), timeout=0.05).invoke("endless")
    vm = session.load(trouble(), timeout=30)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(vm.invoke, "endless")
        wait_until_running(vm)
        vm.cancel()
        assert isinstance(call.exception(), lissom.CancelledError)
    assert plain(vm.run(ONES, ONES)) == [2, 2, 2]


def test_cancel_also_ends_a_call_that_has_arrived_but_not_begun(tmp_path):
    operations, image = Operations(Store(tmp_path, 10**6, 10**6)), trouble()._image

    def prepare(operation, handle, *arguments):
        nodes, buffers = values.encode(arguments, lambda _: None)
        header = {"operation": operation, "handle": handle, "keep": False, "value": nodes}
        return operations.prepare(Message(header, buffers))

    def ask(*request):
        reply = prepare(*request)()
        return values.decode(reply.header["value"], reply.buffers, None)

    upload = ask("begin_upload", None, hashlib.sha256(image).hexdigest(), len(image))
    ask("write", upload, np.frombuffer(image, np.uint8))
    vm, *_ = ask("machine", ask("finish_upload", upload), False, {"timeout": 10})
    waiting = prepare("method", vm, "invoke", ("endless",), {})
    prepare("cancel", vm)
    with pytest.raises(lissom.CancelledError):
        waiting()
    assert plain(ask("method", vm, "invoke", ("main", ONES, ONES), {})) == [2, 2, 2]


def test_threads_get_their_own_answers(session):
    vm = session.load(trouble())
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda n: vm.run(ONES * n, ONES), range(200))
        assert [plain(result) for result in results] == [[n + 1] * 3 for n in range(200)]


def test_a_call_keeps_no_input(session):
    array = np.ones(1 << 20, np.float32)
    watch = weakref.ref(array)
    session.load(trouble()).run(array, array)
    del array
    wait_until(lambda: watch() is None)


def test_timing_takes_one_request_however_many_calls(session, net, x, monkeypatch):
    vm, requests, ask = session.load(net), [], session._connection.ask
    monkeypatch.setattr(session._connection, "ask", lambda m: requests.append(m) or ask(m))
    results = [
        vm.benchmark(session.cpu(), x, repeat=np.int64(3), number=50),
        vm.benchmark(session.cpu(), x=x, repeat=3, number=50, end_to_end=True),
        lissom.time_evaluator(vm["main"], session.cpu(), number=50, repeat=3)(x),
    ]
    assert [(len(result.results), result.number) for result in results] == [(3, 50)] * 3
    assert len(requests) == 3
    with pytest.raises(lissom.Error, match="f_preproc cannot run on another machine"):
        lissom.time_evaluator(vm["main"], session.cpu(), f_preproc=print)
    with pytest.raises(lissom.Error, match="there is no device"):
        lissom.VirtualMachine(net, session.cpu())


def test_profiles_and_values_inside_are_the_local_ones(session, net, x, tmp_path):
    def calls(report):
        return sorted((row["name"], row["calls"]) for row in report.calls)

    local, remote = lissom.VirtualMachineProfiler(net), session.load_profiler(net)
    for vm in (local, remote):
        vm.run(x)
        vm.reset()
        vm.run(x)
    assert calls(remote.get_report()) == calls(local.get_report())
    assert calls(remote.run_individual(1)) == calls(local.run_individual(1))
    assert net.primitive_ops[0] in remote.get_stat()
    for name in ("b", "absent", 3):
        assert outcome(remote.debug_get_output, name) == outcome(local.debug_get_output, name)
    assert remote.debug_dump(tmp_path / "r.npz") == local.debug_dump(tmp_path / "l.npz")

    vm = session.load(net)
    vm.set_input("main", x)
    assert calls(vm.profile()) == calls(local.profile(x))
    assert "page_faults" in vm.profile(x, collectors=[lissom.SystemCounters()]).table()


def test_tensors_stay_on_the_device_until_they_are_dropped(server, session):
    vm = session.load(trouble(), keep_on_device=True)
    ones = session.to_device(ONES)
    total = vm.run(vm.run(ones, ones), ones)
    assert isinstance(total, rpc.RemoteTensor)
    assert (total.shape, total.dtype, total.device) == ((3,), np.float32, session.cpu())
    assert plain(total) == [3, 3, 3]
    local = lissom.VirtualMachine(trouble())
    assert plain(local.run(total, session.load(trouble()).run(total, ones))) == [7, 7, 7]
    with server.connect() as other:
        with pytest.raises(lissom.InputError, match="belongs to another session"):
            other.load(trouble()).run(total, total)
        orphan = other.to_device(ONES)
    with pytest.raises(rpc.RemoteError, match="is closed"):
        orphan.numpy()
    with pytest.raises(lissom.InputError, match="must be an array"):
        session.to_device([object()])

    assert vm.memory_stats()["in_use_bytes"]
    del total
    gc.collect()
    wait_until(lambda: not vm.memory_stats()["in_use_bytes"])


def test_late_bound_constants_are_sent_once_they_are_loaded(session, tmp_path):
    exe = table_of(7, 0.01)
    exe.move_late_bound_consts(tmp_path / "constants", 1000)
    with pytest.raises(lissom.LoadError, match="call load_late_bound_consts first"):
        session.load(exe)
    exe.load_late_bound_consts(tmp_path / "constants")
    assert plain(session.load(exe).run([5])) == [7]


def test_run_module_via_rpc_cleans_up_even_after_an_error(server, session):
    def add(vm, device, inputs):
        assert {tensor.device for tensor in inputs.values()} == {device}
        return vm.run(**inputs)

    config, inputs = rpc.Config(server.address, token=server.token), {"b": ONES, "a": 2 * ONES}
    assert plain(rpc.run_module_via_rpc(config, trouble(), inputs, add)) == [3, 3, 3]
    fields = {"address": server.address, "token": server.token}
    with pytest.raises(ZeroDivisionError):
        rpc.run_module_via_rpc(fields, trouble(), inputs, lambda *_: 1 / 0)
    assert len(server.sessions()) == 1
    with pytest.raises(lissom.Error, match="a Config has no field 'port'"):
        rpc.run_module_via_rpc(fields | {"port": 1}, trouble(), inputs, add)
