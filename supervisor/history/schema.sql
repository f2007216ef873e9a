-- The tables of history.db. Any change needs a new user_version, and a migration in store.c.
-- A time is in milliseconds since the epoch.
PRAGMA user_version = 1;

-- Slot -1 is the sum of the app's workers.
CREATE TABLE series (id INTEGER PRIMARY KEY, app TEXT NOT NULL, slot INTEGER NOT NULL, UNIQUE (app, slot));

-- A row covers `step` milliseconds from `time`. The key keeps the rows of one chart adjacent.
CREATE TABLE samples (
    series INTEGER, step INTEGER, time INTEGER,
    interval_count, -- how many rows of the finest step it summarizes
    requests, errors, cpu_us, -- sums
    lag_us, rss_bytes, heap_bytes, connections, -- maximums
    -- Request counts by duration, with the bounds of HISTOGRAM_BOUNDS_US.
    b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11, b12, b13, b14, b15,
    PRIMARY KEY (series, step, time)
) WITHOUT ROWID;

CREATE TABLE events (app TEXT, time INTEGER, seq INTEGER, kind TEXT, slot INTEGER, text TEXT);
CREATE INDEX events_by_app ON events (app, time);
CREATE INDEX events_by_time ON events (time);

-- Crashes of an app with equal signatures are repeats of one fault.
CREATE TABLE crashes (
    app TEXT, time INTEGER, signature TEXT, slot INTEGER, pid INTEGER, generation INTEGER, release INTEGER,
    uptime_ms INTEGER, code INTEGER, signal INTEGER, rss_bytes INTEGER, heap_bytes INTEGER,
    cause TEXT, reason TEXT, stack TEXT, stderr TEXT
);
CREATE INDEX crashes_by_app ON crashes (app, time);

-- A row sums the stalls in one function during 5 minutes from `time`, and has the stack of the longest.
CREATE TABLE stalls (
    app TEXT, time INTEGER, function TEXT,
    count INTEGER, total_ms INTEGER, max_ms INTEGER, last_time INTEGER, stack TEXT,
    UNIQUE (app, time, function)
);

-- `time` is the start of the run.
CREATE TABLE job_runs (app TEXT, time INTEGER, ended INTEGER, ok INTEGER, result TEXT);
CREATE INDEX job_runs_by_app ON job_runs (app, time);

-- How many bytes of each recent spool are imported, so that a repeated import adds nothing twice.
CREATE TABLE spools (id INTEGER PRIMARY KEY, imported_size INTEGER, time INTEGER);

-- The hour since the epoch in which expired rows were last deleted. A new database has none to delete.
CREATE TABLE last_expiry (hour INTEGER);
INSERT INTO last_expiry VALUES (unixepoch() / 3600);
