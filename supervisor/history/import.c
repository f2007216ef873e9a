#include "supervisor/history/import.h"

#include <stdio.h>
#include <string.h>

#include "supervisor/base/install_path.h"
#include "supervisor/history/crash_cause.h"
#include "supervisor/history/release_lookup.h"
#include "supervisor/history/retention.h"
#include "supervisor/history/stall_function.h"
#include "supervisor/history/statement.h"

#define SQL_PARAMETER(column) ", :" #column
/* NULL is an unknown value, and must not erase a known one. */
#define SQL_MERGE(column, merged) ", " #column " = coalesce(" merged ", " #column ", excluded." #column ")"
#define SQL_MERGE_SUM(column) SQL_MERGE(column, #column " + excluded." #column)
#define SQL_MERGE_MAX(column) SQL_MERGE(column, "max(" #column ", excluded." #column ")")

/* Each row runs for every record of its type. A sample goes into its slot's series and its app's. */
/* clang-format off */
static const struct {
    const char *type, *sql;
} inserts[] = {
    { "sample", "INSERT OR IGNORE INTO series (app, slot) VALUES (:app, -1), (:app, :slot)" },
    { "sample", "INSERT INTO samples SELECT id, :step, :time, 1"
                SAMPLE_COLUMNS(SQL_PARAMETER, SQL_PARAMETER, SQL_PARAMETER)
                " FROM series WHERE app = :app AND slot IN (-1, :slot) ON CONFLICT DO UPDATE SET interval_count = 1"
                SAMPLE_COLUMNS(SQL_MERGE_SUM, SQL_MERGE_MAX, SQL_MERGE_SUM) },
    { "event", "INSERT INTO events VALUES (:app, :time, :seq, :kind, :slot, :text)" },
    { "crash", "INSERT INTO crashes VALUES (:app, :time, :signature, :slot, :pid, :generation, :release,"
               " :uptime_ms, :code, :signal, :rss_bytes, :heap_bytes, :cause, :reason, :stack, :stderr)" },
    { "stall", "INSERT INTO stalls VALUES (:app, :time - :time % :step, :function, 1, :duration_ms, :duration_ms,"
               " :time, :stack) ON CONFLICT DO UPDATE SET count = count + 1, total_ms = total_ms + :duration_ms,"
               " max_ms = max(max_ms, :duration_ms), last_time = :time,"
               " stack = iif(:duration_ms > max_ms, :stack, stack)" },
    { "job_run", "INSERT INTO job_runs VALUES (:app, :time, :ended, :ok, :result)" },
};
/* clang-format on */

struct import {
    const char *state_directory;
    struct history_store store;
    sqlite3_stmt *statements[countof(inserts)];
    int64_t first_sample_time, last_sample_time;
};

static void close_import(struct import *import)
{
    for (size_t i = 0; i < countof(inserts); i++)
        sqlite3_finalize(import->statements[i]);
    history_store_close(&import->store);
}

static void add_derived_members(struct import *import, const char *type, json_t *record)
{
    if (strcmp(type, "sample") == 0) {
        import->first_sample_time = MIN(import->first_sample_time, json_get_integer(record, "time"));
        import->last_sample_time = MAX(import->last_sample_time, json_get_integer(record, "time"));
        json_object_set_new(record, "step", json_integer(history_tiers[0].step_ms));
    } else if (strcmp(type, "stall") == 0) {
        json_object_set_new(record, "step", json_integer(history_tiers[1].step_ms));
        json_object_set_new(record, "function", stall_find_function(json_get_string(record, "stack") ?: ""));
    } else if (strcmp(type, "crash") == 0) {
        crash_add_cause(record);
        json_int_t release_id = release_lookup_id(import->state_directory, json_get_string(record, "app"),
                                                  json_get_string(record, "release_key"));
        json_object_set_new(record, "release", release_id ? json_integer(release_id) : json_null());
    }
}

/* A line that is not a record is skipped, since it would otherwise block all that follow it. */
static int import_line(struct import *import, const char *line, size_t length, struct error *err)
{
    AUTO_JSON json_t *record = json_loadb(line, length, 0, nullptr);
    const char *type = json_get_string(record, "type") ?: "";
    add_derived_members(import, type, record);
    for (size_t i = 0; i < countof(inserts); i++)
        if (strcmp(type, inserts[i].type) == 0 &&
            (statement_prepare(&import->store, inserts[i].sql, record, &import->statements[i], err) < 0 ||
             statement_step(&import->store, import->statements[i], err) < 0))
            return -err->code;
    return 0;
}

/* Recomputes each coarser row that covers a new sample, from the rows of the next finer tier. */
static int update_coarse_tiers(struct import *import, struct error *err)
{
    for (size_t i = 1; i < HISTORY_TIER_COUNT && import->first_sample_time != NEVER; i++) {
        msec_t step_ms = history_tiers[i].step_ms;
        AUTO_JSON json_t *parameters = json_pack(
            "{sI sI sI sI}", "step", (json_int_t)step_ms, "finer", (json_int_t)history_tiers[i - 1].step_ms,
            "since", (json_int_t)import->first_sample_time / step_ms * step_ms, "until",
            (json_int_t)import->last_sample_time / step_ms * step_ms + step_ms);
        if (statement_run(
                &import->store,
                "INSERT OR REPLACE INTO samples SELECT series, :step, time - time % :step, " SAMPLE_AGGREGATES
                " FROM samples WHERE series IN (SELECT id FROM series) AND step = :finer AND"
                " time >= :since AND time < :until GROUP BY 1, 3",
                parameters, err) < 0)
            return -err->code;
    }
    return 0;
}

/* A last line without a newline is still being written, and is left for the next import. */
static int import_spool(struct import *import, const char *spool, size_t size, struct error *err)
{
    AUTO_JSON json_t *header = json_loadb(spool, size, JSON_DISABLE_EOF_CHECK, nullptr);
    if (!json_is_integer(json_object_get(header, "spool")))
        return size == 0 ? 0 : error_set(err, EINVAL, "the input does not start with a spool header");
    int64_t offset;
    if (statement_get_integer(&import->store, "SELECT imported_size FROM spools WHERE id = :spool", header,
                              &offset, err) < 0)
        return -err->code;
    for (const char *end;
         (size_t)offset < size && (end = memchr(spool + offset, '\n', size - (size_t)offset));
         offset = end + 1 - spool)
        if (import_line(import, spool + offset, (size_t)(end - spool - offset), err) < 0)
            return -err->code;
    json_object_set_new(header, "offset", json_integer(offset));
    return statement_run(&import->store,
                         "INSERT OR REPLACE INTO spools VALUES (:spool, :offset, unixepoch() * 1000)", header,
                         err);
}

static int run_transaction(const char *state_directory, const char *spool, size_t size, int64_t max_size,
                           struct error *err)
{
    [[gnu::cleanup(close_import)]] struct import import = { state_directory, .first_sample_time = NEVER };
    if (history_store_begin_write(&import.store, state_directory, err) < 0 ||
        import_spool(&import, spool, size, err) < 0 || update_coarse_tiers(&import, err) < 0 ||
        retention_apply(&import.store, clock_get_usec(CLOCK_REALTIME) / 1000, max_size, err) < 0)
        return -err->code;
    return history_store_commit(&import.store, err);
}

static struct path_buffer get_file_path(const char *state_directory, const char *name)
{
    struct path_buffer path;
    snprintf(path.text, sizeof path.text, "%s/%s", state_directory, name);
    return path;
}

int history_import(const char *state_directory, const char *spool, size_t size, int64_t max_size,
                   struct error *err)
{
    int result = run_transaction(state_directory, spool, size, max_size, err);
    if (result != -EBADMSG)
        return result;
    unlink(get_file_path(state_directory, HISTORY_FILE_NAME "-journal").text);
    if (rename(get_file_path(state_directory, HISTORY_FILE_NAME).text,
               get_file_path(state_directory, HISTORY_CORRUPT_FILE_NAME).text) < 0)
        return error_sys(err, "rename the corrupt " HISTORY_FILE_NAME);
    return result;
}
