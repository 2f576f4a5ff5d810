"""What `compile` makes of a tuning file."""

import contextlib
import sqlite3

import onnx
import pytest

import lissom
from lissom.cli.main import main
from lissom.compiler.backends.cpu.backend import CpuBackend
from lissom.compiler.backends.cpu.target import find_target
from lissom.compiler.backends.platform import Platform
from lissom.runtime.cpus import describe_host
from lissom.tuning.variants import VariantCompiler
from lissom.tuning_file.applying import TuningLookup
from lissom.tuning_file.records import (
    Records,
    Subject,
    Verdict,
    baseline_of,
    setting_text,
    trace_text,
)
from support.onnx_models import compilation, parse
from support.tuning import assert_dense_is_right, dense_model, query

VERSION_1 = """
PRAGMA application_id = 1282633044;
PRAGMA user_version = 1;
CREATE TABLE trials (
    id INTEGER PRIMARY KEY, kernel TEXT NOT NULL, target TEXT NOT NULL, processor TEXT NOT NULL,
    baseline TEXT NOT NULL, setting TEXT NOT NULL, trace TEXT NOT NULL, status TEXT NOT NULL,
    ratio REAL, detail TEXT NOT NULL, genes TEXT, seconds REAL NOT NULL,
    made TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
) STRICT;
CREATE TABLE verdicts (
    kernel TEXT NOT NULL, target TEXT NOT NULL, processor TEXT NOT NULL, baseline TEXT NOT NULL,
    trace TEXT, made TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (kernel, target, processor)
) STRICT;
"""


@pytest.fixture
def won(path):
    """A file of the first format, in which the plain loop nest has won."""
    host = find_target("host")
    [kernel] = VariantCompiler(compilation(dense_model()), "main").kernels({})
    baseline = baseline_of(CpuBackend((host,)), kernel.definition, host.name)
    subject = kernel.fingerprint, host.name, describe_host()["processor"], baseline
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(VERSION_1)
    query(path, "INSERT INTO verdicts VALUES (?, ?, ?, ?, '[]', '')", *subject)
    trial = "INSERT INTO trials VALUES (1, ?, ?, ?, ?, '', '[]', 'ok', 0.5, '', NULL, 1, '')"
    query(path, trial, *subject)
    return path


@pytest.mark.filterwarnings("error::lissom.TuningWarning")
def test_the_first_format_is_applied(won):
    tuned = lissom.compile(dense_model(), tuning=won)
    assert tuned._image != lissom.compile(dense_model())._image
    assert_dense_is_right(tuned)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ("baseline = 'older'", "1 stale"),
        ("""trace = '[["Split", "no", "such", "a", "loop", 4]]'""", "1 stale"),
        ("trace = '{'", "1 stale"),
        ("target = 'riscv64'", "1 tuned for riscv64"),
        ("processor = 'Z80'", "on Z80"),
        ("kernel = 'other'", "1 of another model"),
    ],
)
def test_stale_and_foreign_records_are_skipped_with_a_note(won, change, note):
    for table in ("trials", "verdicts"):
        query(won, f"UPDATE {table} SET {change}")
    with pytest.warns(lissom.TuningWarning, match=note) as caught:
        exe = lissom.compile(dense_model(), tuning=won)
    assert caught[0].filename == __file__
    assert exe._image == lissom.compile(dense_model())._image


def test_trials_without_a_final_validation_are_not_applied(won):
    query(won, "DELETE FROM verdicts")
    with pytest.warns(lissom.TuningWarning, match="before its final validation"):
        exe = lissom.compile(dense_model(), tuning=won)
    assert exe._image == lissom.compile(dense_model())._image


def test_a_winner_that_has_failed_since_is_not_applied(won):
    query(won, "UPDATE trials SET status = 'crash'")
    with pytest.warns(lissom.TuningWarning, match="has failed"):
        exe = lissom.compile(dense_model(), tuning=won)
    assert exe._image == lissom.compile(dense_model())._image


@pytest.mark.filterwarnings("error::lissom.TuningWarning")
def test_a_named_target_takes_any_processors_records_even_in_a_list(won):
    query(won, "UPDATE verdicts SET processor = 'Z80'")
    targets = [find_target("host").name, "riscv64"]
    tuned = lissom.compile(dense_model(), targets, tuning=won)
    assert tuned._image != lissom.compile(dense_model(), targets)._image
    assert_dense_is_right(tuned)


@pytest.mark.parametrize(
    ("races", "threads", "applied", "is_disputed"),
    [
        ([(1, 8, "a"), (2, 8, None)], None, "a", True),
        ([(2, 8, "a"), (2, 64, None)], 2, "a", True),
        ([(2, 8, "a"), (1, 8, "b")], None, "a", True),
        ([(2, 8, "a"), (1, 8, "b")], 1, "b", False),
        ([(2, 8, "a"), (2, 64, "b")], None, "b", True),
        ([(2, 8, "a"), (2, 64, "b"), (2, 8, "a")], None, "a", True),
        ([(1, 8, "a"), (2, 8, None)], 2, None, False),
        ([(1, 8, "a"), (2, 64, "a")], 4, "a", False),
        ([(1, 8, "a"), (1, 8, None)], None, None, False),
    ],
)
def test_each_setting_has_a_verdict_of_its_own(path, races, threads, applied, is_disputed):
    """A race is its threads, its size and its winner."""
    host = find_target("host")
    [kernel] = VariantCompiler(compilation(dense_model()), "main").kernels({})
    default = CpuBackend((host,)).schedule(kernel.definition, host).trace
    traces = {"a": "[]", "b": trace_text(default[:1])}
    baseline = baseline_of(CpuBackend((host,)), kernel.definition, host.name)
    subject = Subject(kernel.fingerprint, host.name, describe_host()["processor"], baseline)
    with contextlib.closing(Records(path, create=True)) as records:
        for count, size, name in races:
            records.set_verdicts(
                [Verdict(subject, setting_text(count, [[size]]), traces.get(name))]
            )
        assert len(records.verdicts()) == len({race[:2] for race in races})
    tuned = TuningLookup(
        lissom.Tuning(path, threads=threads) if threads else path, Platform(CpuBackend((host,)))
    )
    chosen = tuned.schedule(CpuBackend((host,)), kernel.definition, host)
    assert (chosen and trace_text(chosen.trace)) == traces.get(applied)
    assert ("other threads or sizes" in (tuned.note() or "")) == is_disputed


def test_the_command_follows_the_verdicts_for_its_threads(won, monkeypatch):
    with contextlib.closing(Records(won, create=True)) as records:
        [winner] = records.verdicts()
        records.set_verdicts([Verdict(winner.subject, setting_text(2, [[8]]), None)])
    monkeypatch.chdir(won.parent)
    onnx.save(dense_model(), "dense.onnx")
    untuned = lissom.compile("dense.onnx")._image
    for threads, is_tuned in ((2, False), (3, True)):
        with pytest.raises(SystemExit, match="0"):
            main(["compile", "dense.onnx", "--tuning", won.name, "--threads", str(threads)])
        assert (lissom.load("dense.lsm")._image != untuned) == is_tuned


def test_other_files_are_refused_and_left_alone(won, tmp_path):
    model = parse("(float[4] x) => (y) { y = Neg(x) }")
    text, foreign = tmp_path / "notes.txt", tmp_path / "foreign.db"
    text.write_text("not a database, but long enough to be taken for the header of one" * 4)
    query(foreign, "CREATE TABLE trials (x)")
    query(won, "PRAGMA user_version = 3")
    for file, message in (
        (text, "not a database"),
        (foreign, "not written by"),
        (won, "version 3"),
    ):
        before = file.read_bytes()
        with pytest.raises(lissom.CompileError, match=message):
            lissom.compile(model, tuning=file)
        with pytest.raises(lissom.Error, match=message):
            lissom.tune(model, file, trials=1)
        assert file.read_bytes() == before
    with pytest.raises(lissom.CompileError, match="no such file"):
        lissom.compile(model, tuning=tmp_path / "missing.db")
    assert not (tmp_path / "missing.db").exists()
