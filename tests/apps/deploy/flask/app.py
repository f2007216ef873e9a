"""Records each visit in SQLite. The test replaces VERSION and COLUMN."""
import sqlite3
from contextlib import closing

from flask import Flask

VERSION = "v1"
COLUMN = "path"

app = Flask(__name__)


@app.get("/")
def record_visit():
    with closing(sqlite3.connect("visits.db", timeout=20)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute(f"INSERT INTO visits ({COLUMN}) VALUES ('/')")
    return VERSION
