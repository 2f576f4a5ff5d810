"""Forks and Ctrl-C during a compilation. Each runs in a process of its own, which may hang."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx.parser
import psutil
import pytest

import lissom

LARGE_KERNEL = Path(__file__).parents[1] / "released/1254bec/net.onnx"
PATIENCE = 100
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')


def summing_session():
    return lissom.InferenceSession(
        parse("(float[n, m] x, int64[k] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }")
    )


def assert_sums(session, axis):
    [y] = session.run(None, {"x": X, "axes": [axis]})
    np.testing.assert_array_equal(y, X.sum(axis, keepdims=True))


def fork_at_each_lock():
    """Children live until the parent has finished, and then compile with what it held."""
    moments = {
        "an import": lambda code: code.co_filename.endswith("compiler/pipeline.py"),
        "a cached property": lambda code: code.co_qualname.endswith("._readers"),
        "a session's lock": lambda code: code.co_name == "_compile_or_specialize",
        "LLVM's import": lambda code: code.co_qualname == "_LLVMLock.__enter__",
        "LLVM's work": lambda code: code.co_qualname == "_LLVMLock.__enter__" and sessions,
        "a spawn": lambda code: code.co_qualname == "Popen._close_pipe_fds",
    }
    reached, sessions, children = threading.Semaphore(0), [], []
    count, (finished, finish) = len(moments), os.pipe()

    def linger(frame, event, _):
        for name, matches in list(moments.items()) if event == "return" else ():
            if matches(frame.f_code) and moments.pop(name, None):
                reached.release()
                time.sleep(0.2)

    def work():
        sessions.append(summing_session())
        assert_sums(sessions[0], 0)
        use_a_worker()
        lissom.compile(LARGE_KERNEL)
        os.write(finish, bytes(count))

    threading.setprofile(linger)
    threading.Thread(target=work).start()
    for _ in range(count):
        assert reached.acquire(timeout=PATIENCE), moments
        if not (pid := os.fork()):
            threading.setprofile(None)
            os.read(finished, 1)
            # A new thread could get the id of a lock's owner, and so get through.
            for _ in range(4):
                threading.Thread(target=signal.pause, daemon=True).start()
            assert_sums(sessions[0] if sessions else summing_session(), 1)
            os._exit(0)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * count


def fork_while_weights_are_multiplied():
    model = parse(
        "(float[1, 256, 56, 56] x) => (float[?] y, float[?] z) { y = Conv(x, w) z = MatMul(m, m) }"
    )
    for name, shape in (("w", (256, 256, 3, 3)), ("m", (700, 700))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    lissom.compile(model)
    thread = threading.Thread(target=lambda: [lissom.compile(model) for _ in range(2)])
    thread.start()
    while thread.is_alive():
        os.waitpid(os.fork() or os._exit(0), 0)


def use_a_worker():
    from lissom.compiler.emit import workers

    lissom._core.usable_cpus, workers._LARGE_FILE_BYTES = lambda: 2, 0


def use_a_child_for_llvm():
    from lissom.compiler.backends.llvm import interruptible

    lissom._core.usable_cpus, interruptible._LARGE_IR = lambda: 1, 0


def stop_a_worker_and_send(number):
    """A kernel that it has taken then lasts for ever, until it is resumed."""

    def watch():
        while not (workers := [x for x in psutil.Process().children() if "-c" in x.cmdline()]):
            time.sleep(0.005)
        workers[0].suspend()
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, daemon=True).start()


def interrupt(prepare=use_a_worker):
    prepare()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stop_a_worker_and_send(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        lissom.compile(LARGE_KERNEL)
    assert not psutil.Process().children()
    assert_sums(summing_session(), 0)


def interrupt_llvm():
    interrupt(use_a_child_for_llvm)


def fork_in_a_signal_handler(prepare=use_a_worker):
    prepare()
    parent, statuses = os.getpid(), []

    def handle(*_):
        if pid := os.fork():
            statuses.append(os.waitpid(pid, 0)[1])
            for worker in psutil.Process().children():
                worker.resume()

    signal.signal(signal.SIGUSR1, handle)
    stop_a_worker_and_send(signal.SIGUSR1)
    try:
        lissom.compile(LARGE_KERNEL)
    except lissom.CompileError as error:
        os._exit(os.getpid() == parent or "forked" not in str(error))
    assert statuses == [0]


def fork_while_llvm_runs():
    fork_in_a_signal_handler(use_a_child_for_llvm)


@pytest.mark.parametrize(
    "scenario",
    [
        fork_at_each_lock,
        interrupt,
        pytest.param(fork_while_weights_are_multiplied, marks=pytest.mark.slow),
        pytest.param(fork_in_a_signal_handler, marks=pytest.mark.slow),
        pytest.param(interrupt_llvm, marks=pytest.mark.slow),
        pytest.param(fork_while_llvm_runs, marks=pytest.mark.slow),
    ],
)
def test_nothing_hangs(scenario, tmp_path):
    command = [sys.executable, "-P", __file__, scenario.__name__]
    environment = os.environ | {"LISSOM_CACHE": str(tmp_path)}
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            assert process.wait(PATIENCE) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
