"""The tuning file's tables, and their migration. All of it must run on SQLite 3.26."""

import sqlite3

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"LsmT")

_TRIALS = """CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    kernel TEXT NOT NULL, target TEXT NOT NULL, processor TEXT NOT NULL, baseline TEXT NOT NULL,
    setting TEXT NOT NULL, trace TEXT NOT NULL, status TEXT NOT NULL, ratio REAL,
    detail TEXT NOT NULL, genes TEXT, seconds REAL NOT NULL,
    made TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
)"""
_VERDICTS = """CREATE TABLE verdicts (
    kernel TEXT NOT NULL, target TEXT NOT NULL, processor TEXT NOT NULL, baseline TEXT NOT NULL,
    setting TEXT NOT NULL, trace TEXT,
    made TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (kernel, target, processor, setting)
)"""


def create(database: sqlite3.Connection) -> None:
    database.execute(_TRIALS)
    database.execute("CREATE INDEX trials_by_kernel ON trials (kernel, target)")
    database.execute(_VERDICTS)
    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def migrate_from_1(database: sqlite3.Connection) -> None:
    """Migrates within the caller's transaction.

    Version 1 has no setting in a verdict. Each gets that of the last trial before it, preferring a
    trial of the same trace.
    """
    _remove_strict(database)
    verdicts = database.execute(
        "SELECT kernel, target, processor, baseline, trace, made FROM verdicts ORDER BY rowid"
    ).fetchall()
    database.execute("DROP TABLE verdicts")
    database.execute(_VERDICTS)
    for *subject, trace, made in verdicts:
        setting = database.execute(
            "SELECT setting FROM trials WHERE kernel = ? AND target = ? AND processor = ? "
            "AND baseline = ? AND setting LIKE '%threads%' "  # not a check of the whole model
            "ORDER BY made <= ? DESC, trace IS ? DESC, id DESC LIMIT 1",
            (*subject, made, trace),
        ).fetchone()
        database.execute(
            "INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*subject, setting[0] if setting else "", trace, made),
        )
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _remove_strict(database: sqlite3.Connection) -> None:
    """SQLite before 3.37 cannot parse a STRICT table, even to copy it.

    The keyword does not affect how rows are stored, so it is enough to edit the schema's text.
    """
    database.execute("PRAGMA writable_schema = ON")
    database.execute("UPDATE sqlite_master SET sql = replace(sql, ') STRICT', ')')")
    # Undoing a change to the schema makes SQLite parse it again. 3.26 has no pragma for that.
    database.execute("SAVEPOINT reparse")
    database.execute("CREATE TABLE reparse (x)")
    database.execute("ROLLBACK TO reparse")
    database.execute("RELEASE reparse")
    database.execute("PRAGMA writable_schema = OFF")
