import json
import subprocess
import sys

import pytest

from benchmarks import run
from benchmarks.processes import CompileCost, Startup, peak_memory
from benchmarks.report import Report
from lissom.profiling.race import Standing


def test_the_tables_hold_ratios_means_and_bounds() -> None:
    def standings(ours: float, theirs: float) -> dict[str, Standing]:
        return {"lissom": Standing((ours,), 2e-6), "onnxruntime": Standing((theirs,), 0)}

    report = Report("host", 2, ["onnxruntime"])
    report.races = {"small": standings(0.001, 0.004), "large": standings(0.009, 0.009)}
    report.compiles = {"net": CompileCost(1.5, 600_000_000, 100_000_000)}
    report.startups = {"net": Startup(0.1, 5e7, 0.3, 9e7)}
    rows = [
        [cell.strip() for cell in row.split("|")[1:-1]] for row in report.markdown().split("\n")
    ]
    assert ["small", "1.00", "4.00", "4.00", "2.0e-06"] in rows
    assert ["geometric mean", "3.00", "6.00", "2.00", ""] in rows
    assert ["net", "1.5", "600", "800", "100", "300", "50", "90"] in rows


def test_peak_memory_counts_child_processes() -> None:
    child = "import time; block = b'x' * 200_000_000; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    with subprocess.Popen([sys.executable, "-c", parent]) as process:
        assert 200e6 < peak_memory(process) < 300e6


def test_one_case_from_end_to_end(capsys: pytest.CaptureFixture[str]) -> None:
    run.main(["--case", "lstm", "--against", "onnxruntime", "--rounds", "1", "--json"])
    report = json.loads(capsys.readouterr().out)
    (race,) = report["speed"].values()
    assert list(race) == ["lissom", "onnxruntime"]
    assert report["compile"]["lstm"]["peak_bytes"] > report["compile"]["lstm"]["weight_bytes"]
    assert report["startup"]["lstm"]["lissom_bytes"] > report["compile"]["lstm"]["weight_bytes"]
    assert 0 < next(iter(report["share_of_limit"].values())) <= 1


def test_a_wrong_result_fails_the_run(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(run, "lissom_engine", lambda vm: lambda inputs: [inputs["X"]])
    with pytest.raises(SystemExit, match=r"from ONNX Runtime: LSTM"):
        run.main(["--case", "lstm", "--only", "speed", "--against", "", "--rounds", "1"])


def test_an_unknown_case_lists_the_cases() -> None:
    with pytest.raises(SystemExit, match=r"no case has 'gpt'.*ResNet-50"):
        run.main(["--case", "gpt"])
