#include "supervisor/history/query.h"

#include "supervisor/history/statement.h"

/* Runs `select`, the conditions of `filter`, and `suffix` as one statement. */
static int query_rows(struct history_store *store, const char *select, const struct history_filter *filter,
                      const char *suffix, json_t **result, struct error *err)
{
    AUTO_BUFFER struct buffer sql = {};
    buffer_printf(&sql, "%s WHERE %s time >= :since AND time < :until %s", select,
                  filter->app ? "app = :app AND" : "", suffix);
    AUTO_JSON json_t *parameters =
        json_pack("{so sI sI si}", "app", json_from_text(filter->app), "since", (json_int_t)filter->since_ms,
                  "until", (json_int_t)(filter->until_ms ?: NEVER), "limit", filter->limit ?: -1);
    if (sql.has_failed || !parameters)
        return error_no_memory(err);
    return statement_get_rows(store, sql.data, parameters, result, err);
}

int history_query_apps(struct history_store *store, json_t **result, struct error *err)
{
    return statement_get_rows(store, "SELECT app, max(slot) + 1 AS slot_count FROM series GROUP BY app",
                              nullptr, result, err);
}

int history_query_events(struct history_store *store, const struct history_filter *filter, json_t **result,
                         struct error *err)
{
    return query_rows(store,
                      "SELECT seq, time, kind, app, slot, text FROM (SELECT rowid AS id, * FROM events",
                      filter, "ORDER BY time DESC, rowid DESC LIMIT :limit) ORDER BY time, id", result, err);
}

#define JOIN_CRASHES ") JOIN crashes ON crashes.rowid = id ORDER BY time DESC, id DESC LIMIT :limit"

int history_query_crashes(struct history_store *store, const struct history_filter *filter, bool should_group,
                          json_t **result, struct error *err)
{
    return query_rows(store,
                      "SELECT app, time, slot, pid, generation, release, uptime_ms, code, signal, rss_bytes,"
                      " heap_bytes, cause, reason, stack, stderr, count, first_time FROM"
                      " (SELECT max(rowid) AS id, count(*) AS count, min(time) AS first_time FROM crashes",
                      filter,
                      should_group ? "GROUP BY app, signature" JOIN_CRASHES : "GROUP BY rowid" JOIN_CRASHES,
                      result, err);
}

int history_query_stalls(struct history_store *store, const struct history_filter *filter, json_t **result,
                         struct error *err)
{
    struct history_filter aligned = *filter;
    aligned.since_ms -= aligned.since_ms % history_tiers[1].step_ms;
    /* With a single max() in a query, SQLite takes `stack` from the row that has the maximum. */
    return query_rows(store,
                      "SELECT app, function, sum(count) AS count, sum(total_ms) AS total_ms, max(max_ms) AS"
                      " max_ms, latest AS last_time, stack FROM (SELECT *, max(last_time) OVER"
                      " (PARTITION BY app, function) AS latest FROM stalls",
                      &aligned, ") GROUP BY app, function ORDER BY 4 DESC LIMIT :limit", result, err);
}

int history_query_job_runs(struct history_store *store, const struct history_filter *filter, json_t **result,
                           struct error *err)
{
    if (query_rows(store, "SELECT app, time AS started, ended, ok, result FROM job_runs", filter,
                   "ORDER BY time DESC LIMIT :limit", result, err) < 0)
        return -err->code;
    size_t i;
    json_t *run;
    json_array_foreach (*result, i, run)
        json_object_set_new(run, "ok", json_boolean(json_get_integer(run, "ok")));
    return 0;
}
