"""`lissom exec` as a launcher, and its report with `--compare`."""

import math
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from lissom.cli.main import main
from lissom.measure.comparison import differing_parts, result_error
from lissom.substitution.records import ModelRecord, report

EXEC = [sys.executable, "-m", "lissom", "exec"]
BOTH_MODES = pytest.mark.parametrize("mode", [["--"], ["--compare", "--"], ["--compare"]])


@BOTH_MODES
def test_the_program_keeps_its_arguments_streams_path_and_status(mode):
    script = 'cat; printf "%s|" "$@" "${PYTHONPATH#*:}"; yes | head -1; exit 7'
    done = subprocess.run(
        [*EXEC, *mode, "sh", "-c", script, "sh", "--compare", "--", "a b", "$HOME", b"\xff"],
        input=b"in|",
        capture_output=True,
        env=os.environ | {"PYTHONPATH": "mine"},
        check=False,
    )
    assert (done.returncode, done.stdout) == (7, b"in|--compare|--|a b|$HOME|\xff|mine|y\n")
    assert done.stderr.strip() == (report([], "").encode() if "--compare" in mode else b"")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_the_report_still_comes(number):
    script = (
        # A shell's background job starts with SIGINT ignored.
        "import signal, time; signal.signal(signal.SIGINT, signal.SIG_DFL);"
        "print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [*EXEC, "--compare", "--", sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert "opened no model" in process.communicate(timeout=30)[1]
    assert process.returncode == 128 + number


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "no-such-program"], "cannot start 'no-such-program': No such file"),
        (["--compare", "--", "app.py"], "Try: lissom exec -- python app.py"),
        (["--", ""], "cannot start ''"),
        (["--precision", "f8", "--", "true"], "there is no precision 'f8'"),
        (["--"], "Missing argument"),
    ],
)
def test_mistakes(words, message):
    done = subprocess.run([*EXEC, *words], capture_output=True, text=True, check=False)
    assert done.returncode in (1, 2)
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_compare_needs_onnx_runtime(monkeypatch, capsys):
    monkeypatch.setattr("lissom.substitution.original.is_installed", lambda: False)
    with pytest.raises(SystemExit):
        main(["exec", "--compare", "--", "true"])
    assert "pip install onnxruntime" in capsys.readouterr().err


def test_the_launcher_imports_no_library():
    command = [sys.executable, "-X", "importtime", *EXEC[1:], "--", "true"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "lissom.substitution.launch" in imported
    assert not re.search("numpy|typer", imported)


def test_compare_reports_every_model_of_every_process(python):
    script = """
        import os, onnxruntime as ort
        square = ort.InferenceSession("square.onnx")
        assert run(square, [3]) == [9]
        if not (child := os.fork()):
            run(ort.InferenceSession(open("random.onnx", "rb").read()), [0] * 100)
            run(ort.InferenceSession("square.onnx"), [5])
            os._exit(0)
        os.waitpid(child, 0)
        # Lissom converts this input, and ONNX Runtime refuses it.
        assert run(square, [3], np.float64) == [9]
        run(ort.InferenceSession("refused.onnx"), [[1, 0], [0, 1]])
        rankless = ort.InferenceSession("rankless.onnx")
        for x in ([1], [2], [[3]]):
            run(rankless, x)
        print("done", flush=True)
        os.kill(os.getpid(), 9)
    """
    done = python(script, "exec --compare --", status=137)
    assert done.stdout == "done\n"
    timed = r"\d+\.\d\d× +\d+\.\d\d s +\d+\.\d\d s"
    for line in (
        rf"^ +3 +0\.0e\+00 +{timed} +square\.onnx$",
        rf"^ +1 +\d\.\de(\+00|-01) +{timed} +a model of \d+ bytes \(\w+\)$",
        r"^ +1 +- +- +- +- +refused\.onnx$",
        r"^a model of .*: at the largest difference, 'y' had \S+ in Lissom, and \S+ in ONNX",
        r"^rankless\.onnx: 2 of the calls compiled a variant",
        r"^refused\.onnx: it ran on ONNX Runtime: .*Inverse",
        r"^square\.onnx: a call was not compared: .*tensor\(double\)",
    ):
        assert re.search(line, done.stderr, re.MULTILINE), done.stderr
    assert done.stderr.count("at the largest difference") == 1


def test_a_child_forked_for_one_call_does_not_race_again(python):
    script = """
        import os, onnxruntime as ort
        from lissom.onnxruntime import comparing
        square = ort.InferenceSession("square.onnx")
        run(square, [3])
        comparing.time_engines = None
        if not (child := os.fork()):
            run(square, [5])
            os._exit(0)
        os.waitpid(child, 0)
    """
    report = python(script, "exec --compare --").stderr
    assert re.search(r"^ +2 +0\.0e\+00 .* square\.onnx$", report, re.MULTILINE)
    assert "not compared" not in report


def test_a_precision_applies_to_sessions_that_name_none(python):
    script = """
        import onnx, onnxruntime as ort
        from onnx import numpy_helper
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> '
            "net (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }"
        )
        x, w = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(w, "w"))
        def error(**named):
            session = ort.InferenceSession(model.SerializeToString(), **named)
            return np.abs(run(session, x) - x @ w).max()
        assert error(precision="f32") < 1e-3 < error() < 2
    """
    python(script, "exec --precision int8 --")


def test_the_report_adds_up_processes():
    records = [
        ModelRecord("/here/a.onnx", 1000, 1e-6, 3.0, 1.0, 0.5, 0.25),
        ModelRecord("/here/a.onnx", 500, 2e-5, 1.0, 1.0, 4.0, 0.125),
    ]
    row = report(records, "/here").splitlines()[1].strip()
    assert re.split("  +", row) == ["1,500", "2.0e-05", "2.00×", "4.00 s", "0.25 s", "a.onnx"]


@pytest.mark.parametrize(
    ("value", "expected", "error"),
    [
        ([np.float32([1, 3])], [np.float32([1, 4])], 0.25),
        ([[{"b": 0.5, "a": 1.0}], None], [[{"a": 2.0, "b": 0.5}], None], 0.5),
        ([{"a": 1.0}], [{"b": 1.0}], math.inf),
        (np.array(["a"], object), np.array(["a"], object), 0),
        (np.array(["a"], object), np.array(["b"], object), math.inf),
        (np.float32([1]), np.float64([1]), math.inf),
        ([np.float32([1])], [], math.inf),
        (None, np.float32([1]), math.inf),
    ],
)
def test_the_difference_of_any_result(value, expected, error):
    assert result_error(value, expected) == error


@pytest.mark.parametrize(
    ("value", "expected", "parts"),
    [
        (np.float32([[1, 6e-8]]), np.float32([[1, 0]]), ("6e-08", "0.0")),
        (np.float32([np.nan, np.inf, 2]), np.float32([np.nan, np.inf, 3]), ("2.0", "3.0")),
        (np.float32([9, np.nan]), np.float32([0, 1]), ("nan", "1.0")),
        (np.array(7), np.array(8), ("7", "8")),
        ([{"a": 1.0}, {"b": 0.5, "a": 1.0}], [{"a": 1.0}, {"a": 2.0, "b": 0.5}], ("1.0", "2.0")),
        ([{"a": 1.0}], [{"b": 1.0}], ("{'a': 1.0}", "{'b': 1.0}")),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), ("'b'", "'c'")),
        (np.float32([1]), np.float32([[1, 2]]), ("float32[1]", "float32[1, 2]")),
        ([np.float32([1])], [], ("a list of 1", "a list of 0")),
    ],
)
def test_the_parts_that_differ_most(value, expected, parts):
    assert differing_parts(value, expected) == parts
