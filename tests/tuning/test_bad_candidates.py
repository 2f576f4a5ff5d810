"""Real code that misbehaves is put in the place of what the builders made."""

import dataclasses
import platform
import threading

import pytest

import lissom
from lissom.compiler.backends.llvm import toolchain
from lissom.compiler.backends.platform import find_platform
from lissom.compiler.emit.jobs import KernelJob
from lissom.tuning import builders, session
from lissom.tuning.trial_program import trial_image
from support.onnx_models import compilation, parse
from support.tuning import assert_dense_is_right, dense_model, normal, query

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it holds x86-64 code")

CODE = {
    "crash": b"\x0f\x0b",  # ud2
    "timeout": b"\xeb\xfe",  # jmp .
    "wrong": b"\x31\xc0\xc3",  # return 0, having written nothing
}


def image_of(schedule, start, monkeypatch):
    real = toolchain.machine_code

    def patched(job):
        code = real(job)
        image = bytearray(code.image)
        image[code.entry : code.entry + len(start)] = start
        return dataclasses.replace(code, image=bytes(image))

    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "machine_code", patched)
        return trial_image(schedule, find_platform("host"))


@pytest.mark.slow
def test_bad_candidates_are_recorded_and_never_chosen(path, slow_defaults, monkeypatch):
    real, faults, lock = builders.Builders._build, iter([*CODE, "unbuilt"]), threading.Lock()

    def build(self, schedule, seconds, worker):
        with lock:
            fault = next(faults, None) if schedule.trace else None
            if fault in CODE:
                return builders.Built(image_of(schedule, CODE[fault], monkeypatch))
        return real(self, schedule, 1e-3 if fault else seconds, worker)

    monkeypatch.setattr(builders.Builders, "_build", build)
    monkeypatch.setattr(session, "_GRACE_SECONDS", 1)
    report = lissom.tune(dense_model(), path, trials=8, inputs={"n": 64}, progress=False)
    failed = query(path, "SELECT status, trace FROM trials WHERE status != 'ok' AND ratio IS NULL")
    assert {status for status, _ in failed} == {*CODE, "unbuilt"}
    assert report.trials == 8
    [(winner,)] = query(path, "SELECT trace FROM verdicts")
    assert winner not in [None, *(trace for _, trace in failed)]
    assert_dense_is_right(lissom.compile(dense_model(), tuning=path))


def test_a_winner_that_changes_the_models_output_is_dropped(path, slow_defaults, monkeypatch):
    """As if it were right in its trial alone."""
    other = parse(
        """(float[n, 96] x, float[n, 80] skip) => (y) {
            p = MatMul(x, w) s = Sub(p, skip) y = Relu(s)
        }""",
        w=normal(96, 80),
    )
    [wrong], generate = compilation(other)._kernel_table().jobs, KernelJob.generate

    def wrong_if_tuned(job):
        return generate(dataclasses.replace(job, source=wrong.source) if any(job.traces) else job)

    monkeypatch.setattr(KernelJob, "generate", wrong_if_tuned)
    report = lissom.tune(dense_model(), path, trials=3, inputs={"n": 64}, progress=False)
    assert report.speedup == 1
    assert "the model's output differs" in report.table()
    assert query(path, "SELECT count(*) > 0 FROM trials WHERE status = 'wrong'") == [(1,)]
    assert query(path, "SELECT trace FROM verdicts") == [(None,)]
