"""Tuning files of the first format, with this machine's SQLite and with an old one."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lissom.tuning_file.records import Records
from support.tuning import query

RELEASED = Path(__file__).parents[1] / "released/1254bec/tuning.db"
VERDICTS = "SELECT kernel, target, processor, baseline, trace, made FROM verdicts"
SETTING = '{"threads": 2, "sizes": [[3, 9]]}'

OLD_SQLITE = os.environ.get("LISSOM_TEST_SQLITE")
"""A folder with an old libsqlite3.so.0, as from `micromamba create -p DIR sqlite=3.26`."""

USE = """
import os, sys
flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)  # Python's module names functions that an old library lacks
import sqlite3
sys.setdlopenflags(flags)
from lissom.tuning_file.records import Records, Trial, Verdict

assert sqlite3.sqlite_version_info < (3, 37)
old, new = sys.argv[1:]
reader = Records(old, create=False)
[verdict] = reader.verdicts()
assert len(reader.trials(verdict.subject, verdict.setting)) == 12
for path, count in ((old, 2), (new, 1)):
    records = Records(path, create=True)
    records.add(verdict.subject, "another", Trial("[]", "ok", 0.5))
    records.set_verdicts([Verdict(verdict.subject, "another", "[]")])
    records = Records(path, create=False)
    assert len([x for x in records.verdicts() if not records.is_faulty(x)]) == count
    assert records.subjects() == [verdict.subject]
"""


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copyfile(RELEASED, tmp_path / "old.db"))


def verdicts_of(path, create):
    with contextlib.closing(Records(path, create=create)) as records:
        return records.verdicts()


def test_a_reader_writes_nothing(old):
    old.chmod(0o444)
    [verdict] = verdicts_of(old, create=False)
    assert (verdict.setting, verdict.trace) == (SETTING, None)
    assert old.read_bytes() == RELEASED.read_bytes()
    assert list(old.parent.iterdir()) == [old]


def test_a_writer_migrates_every_row_to_the_tables_of_a_new_file(old, path):
    def layout(file):
        texts = query(file, "SELECT sql FROM sqlite_master WHERE sql NOT NULL")
        return sorted(sql.split() for (sql,) in texts), query(file, "PRAGMA user_version")

    before = query(old, "SELECT * FROM trials"), query(old, VERDICTS)
    assert verdicts_of(old, create=False) == verdicts_of(old, create=True)
    assert (query(old, "SELECT * FROM trials"), query(old, VERDICTS)) == before
    assert query(old, "PRAGMA integrity_check") == [("ok",)]
    verdicts_of(path, create=True)
    assert layout(old) == layout(path)
    assert "STRICT" not in str(layout(path))


def test_a_verdict_gets_the_setting_of_the_trials_behind_it(old):
    def move(trial, threads, made):
        setting = json.dumps({"threads": threads, "sizes": []})
        query(old, "UPDATE trials SET setting = ?, made = ? WHERE id = ?", setting, made, trial)

    move(5, threads=5, made="2000")
    move(11, threads=11, made="2000")
    move(12, threads=12, made="3000")  # after the race
    assert verdicts_of(old, create=False)[0].threads == 11
    query(old, "UPDATE verdicts SET trace = (SELECT trace FROM trials WHERE id = 5)")
    assert verdicts_of(old, create=False)[0].threads == 5


@pytest.mark.skipif(not OLD_SQLITE, reason="LISSOM_TEST_SQLITE names no old library")
def test_an_old_sqlite_makes_reads_and_migrates_files(old, path):
    trials = query(old, "SELECT * FROM trials")
    variables = os.environ | {"LD_LIBRARY_PATH": OLD_SQLITE}
    subprocess.run([sys.executable, "-c", USE, old, path], env=variables, check=True)
    assert query(old, "SELECT * FROM trials")[:-1] == trials
    assert query(old, "PRAGMA integrity_check") == [("ok",)]
