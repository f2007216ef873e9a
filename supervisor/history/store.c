/* The database uses a rollback journal. A reader of a write-ahead log must create files, so it would fail on
 * a full or read-only disk, which is when the history is needed. */
#include "supervisor/history/store.h"

#include <fcntl.h>
#include <stdio.h>

#include "supervisor/history/statement.h"

constexpr int SCHEMA_VERSION = 1;
constexpr int LOCK_TIMEOUT_MS = 10000;

static const char schema[] = {
#embed "schema.sql" suffix(, )
    0
};

/* An import changes a few pages for each series, so small pages reduce the bytes written. An empty file has
 * nothing to lose, and needs no sync. */
static const char new_file_pragmas[] =
    "PRAGMA synchronous = OFF; PRAGMA page_size = 2048; PRAGMA auto_vacuum = FULL";

const struct history_tier history_tiers[HISTORY_TIER_COUNT] = {
    { HISTORY_SAMPLE_INTERVAL_MS, 2 * HISTORY_DAY_MS },
    { 5 * HISTORY_MINUTE_MS, 30 * HISTORY_DAY_MS },
    { 2 * HISTORY_HOUR_MS, 30 * HISTORY_DAY_MS },
};

/* A reader also asks for write access, to roll back the journal of a killed writer. SQLite opens a
 * write-protected file read-only. */
static int open_database(struct history_store *store, const char *path, struct error *err)
{
    sqlite3_close(store->database);
    if (sqlite3_open_v2(path, &store->database, SQLITE_OPEN_READWRITE, nullptr) != SQLITE_OK)
        return statement_set_error(store, err);
    sqlite3_busy_timeout(store->database, LOCK_TIMEOUT_MS);
    return 0;
}

/* Returns 0 for a database without tables. */
static int read_schema_version(struct history_store *store, struct error *err)
{
    int64_t version;
    if (statement_get_integer(store, "PRAGMA user_version", nullptr, &version, err) < 0)
        return -err->code;
    if (version < 0 || version > SCHEMA_VERSION)
        return error_set(err, EPROTO, "%s was written by a newer drover, with schema version %lld",
                         store->path, (long long)version);
    return (int)version;
}

int history_store_open(struct history_store *store, const char *state_directory, struct error *err)
{
    snprintf(store->path, sizeof store->path, "%s/" HISTORY_FILE_NAME, state_directory);
    if (access(store->path, F_OK) == 0 || errno != ENOENT) {
        int version =
            open_database(store, store->path, err) < 0 ? -err->code : read_schema_version(store, err);
        if (version != 0)
            return MIN(version, 0);
    }
    return open_database(store, ":memory:", err) < 0 ? -err->code : statement_run_script(store, schema, err);
}

int history_store_begin_write(struct history_store *store, const char *state_directory, struct error *err)
{
    snprintf(store->path, sizeof store->path, "%s/" HISTORY_FILE_NAME, state_directory);
    /* The file holds apps' stderr. SQLite would create it readable by everyone. */
    int fd = open(store->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_sys(err, "%s", store->path);
    close(fd);
    int version = open_database(store, store->path, err) < 0 ? -err->code : read_schema_version(store, err);
    if (version < 0 || (version == 0 && statement_run_script(store, new_file_pragmas, err) < 0) ||
        statement_run_script(
            store, "PRAGMA temp_store = MEMORY; PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE", err) < 0)
        return -err->code;
    /* Another writer may have created the tables before this one got the lock. */
    version = read_schema_version(store, err);
    return version == 0 ? statement_run_script(store, schema, err) : MIN(version, 0);
}

int history_store_commit(struct history_store *store, struct error *err)
{
    return statement_run_script(store, "COMMIT", err);
}

void history_store_close(struct history_store *store)
{
    sqlite3_close(store->database);
    store->database = nullptr;
}
