"""Applies the files in migrations/ that visits.db does not have yet."""
import sqlite3
from pathlib import Path

database = sqlite3.connect("visits.db", timeout=20)
database.execute("PRAGMA journal_mode = WAL")
(applied_count,) = database.execute("PRAGMA user_version").fetchone()
for number, path in enumerate(sorted(Path("migrations").iterdir()), 1):
    if number > applied_count:
        database.executescript(f"BEGIN IMMEDIATE; {path.read_text()} PRAGMA user_version = {number}; COMMIT;")
database.close()
