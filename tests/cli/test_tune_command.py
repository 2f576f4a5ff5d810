import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import psutil
import pytest

from support.pools import wait_until
from support.tuning import dense_model, query, trial_count

FILE = Path("tuning.db")


@pytest.fixture(autouse=True)
def dense(table):
    onnx.save(dense_model(), "dense.onnx")


def test_tune_reports_and_other_commands_take_its_file(cli):
    status, out, err = cli("tune dense.onnx --trials 3 --dim n=8,50 --plot plot.svg --json")
    assert (status, json.loads(out)["trials"]) == (0, 3)
    assert "speed-up" in err
    assert "latency" in Path("plot.svg").read_text()
    assert "[[8], [50]]" in query(FILE, "SELECT setting FROM trials")[0][0]

    query(FILE, "UPDATE verdicts SET trace = '[]'")
    assert "Split" not in cli("inspect dense.onnx --ir schedule --tuning tuning.db").out
    assert "Split" in cli("inspect dense.onnx --ir schedule").out
    assert cli("verify dense.onnx --tuning tuning.db").status == 0
    status, _, err = cli("compile net.onnx --tuning tuning.db")
    assert status == 0
    assert "note: skipped kernels of 'tuning.db': 1 of another model" in err


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_tuner_leaves_its_trials_and_no_process(cli, number):
    command = [sys.executable, "-m", "lissom", "tune", "dense.onnx", "--dim", "n=50"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            seen = wait_until(lambda: trial_count(FILE) >= 3 and trial_count(FILE))
            children = psutil.Process(process.pid).children(recursive=True)
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "Traceback" not in err
    if number == signal.SIGINT:
        assert (process.returncode, "Tune again" in err) == (130, True)
    assert children
    wait_until(lambda: all(not x.is_running() or x.status() == "zombie" for x in children))
    assert (kept := trial_count(FILE)) >= seen
    assert query(FILE, "SELECT count(*) FROM trials WHERE status = 'crash'") == [(0,)]

    status, out, err = cli("tune dense.onnx --dim n=50 --trials 2")
    assert (status, trial_count(FILE)) == (0, kept + 2)
    assert f"resuming after {kept} trials" in err
    assert "the whole model" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o dense.onnx", "refusing to overwrite"),
        ("-o net.onnx", "not a database"),
        ("-o nowhere/t.db", "no folder"),
        ("--plot plot.bmp", "png, svg, pdf"),
        ("--dim a=1,2 --dim b=1,2,3", "--dim a has 2 sizes"),
        ("--dim n=1,x", "'x' is not a size"),
        ("--seconds nan", "seconds must be"),
        ("--target host --target aarch64", "one --target"),
        ("--pool tcp://127.0.0.1:1", "go together"),
    ],
)
def test_mistakes_are_named(cli, arguments, message):
    status, _, err = cli(f"tune dense.onnx {arguments}")
    assert (status, message in err) == (1, True)
    assert not FILE.exists()
