#include "supervisor/history/retention.h"

#include "supervisor/history/statement.h"

constexpr msec_t RECORD_RETENTION_MS = 90 * HISTORY_DAY_MS;
/* The size limit deletes this fraction of a data set's time range at once. */
constexpr int EVICTION_DIVISOR = 8;

#define TIER_ROWS "samples WHERE series IN (SELECT id FROM series) AND step = :step"
#define TIER(index)                                                                                 \
    { "DELETE FROM " TIER_ROWS " AND time < :before",                                               \
      "SELECT min((SELECT min(time) FROM samples WHERE series = id AND step = :step)) FROM series", \
      .tier = &history_tiers[index] }
/* A crash loop in one app must not displace the history of the others, so each app has a row limit. */
#define TABLE(name, row_limit)                                                                     \
    { "DELETE FROM " name " WHERE time < :before", "SELECT min(time) FROM " name,                  \
      "DELETE FROM " name " WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, row_number() OVER" \
      " (PARTITION BY app ORDER BY time DESC) AS position FROM " name ") WHERE position > " #row_limit ")" }

/* In the order in which the size limit deletes from them. */
static const struct data_set {
    const char *delete_sql, *oldest_time_sql, *row_limit_sql;
    const struct history_tier *tier;
} data_sets[] = {
    TIER(0),
    TIER(1),
    TABLE("stalls", 10000),
    TABLE("job_runs", 10000),
    TABLE("events", 10000),
    TABLE("crashes", 1000),
    TIER(2),
};

static json_t *build_parameters(const struct data_set *set, int64_t before_ms)
{
    return json_pack("{sI sI}", "step", (json_int_t)(set->tier ? set->tier->step_ms : 0), "before",
                     (json_int_t)before_ms);
}

static int delete_before(struct history_store *store, const struct data_set *set, int64_t before_ms,
                         struct error *err)
{
    AUTO_JSON json_t *parameters = build_parameters(set, before_ms);
    return statement_run(store, set->delete_sql, parameters, err);
}

static int delete_expired_rows(struct history_store *store, int64_t now_ms, struct error *err)
{
    for (const struct data_set *set = data_sets; set < data_sets + countof(data_sets); set++) {
        int64_t before_ms = now_ms - (set->tier ? set->tier->retention_ms : RECORD_RETENTION_MS);
        if (delete_before(store, set, before_ms, err) < 0 ||
            (set->row_limit_sql && statement_run(store, set->row_limit_sql, nullptr, err) < 0))
            return -err->code;
    }
    return statement_run_script(
        store, "DELETE FROM series WHERE NOT EXISTS (SELECT 1 FROM samples WHERE series = id)", err);
}

/* Returns 1 or 0, or a negative errno. The commit removes the free pages from the file. */
static int exceeds_size(struct history_store *store, int64_t max_size, struct error *err)
{
    int64_t size;
    if (statement_get_integer(store,
                              "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count,"
                              " pragma_freelist_count, pragma_page_size",
                              nullptr, &size, err) < 0)
        return -err->code;
    return size > max_size;
}

/* Deletes from `set`, oldest first, until the database fits or no row is older than `limit_ms`. */
static int evict_rows(struct history_store *store, const struct data_set *set, int64_t limit_ms,
                      int64_t max_size, struct error *err)
{
    AUTO_JSON json_t *parameters = build_parameters(set, 0);
    int result;
    while ((result = exceeds_size(store, max_size, err)) > 0) {
        int64_t oldest_ms;
        if (statement_get_integer(store, set->oldest_time_sql, parameters, &oldest_ms, err) < 0)
            return -err->code;
        if (oldest_ms <= 0 || oldest_ms >= limit_ms)
            return 0;
        msec_t span_ms = llabs(clock_get_usec(CLOCK_REALTIME) / 1000 - oldest_ms) / EVICTION_DIVISOR + 1;
        if (delete_before(store, set, MIN(oldest_ms + span_ms, limit_ms), err) < 0)
            return -err->code;
    }
    return result;
}

int retention_apply(struct history_store *store, int64_t now_ms, int64_t max_size, struct error *err)
{
    max_size = MAX(max_size, HISTORY_MIN_SIZE);
    /* Expiry scans every table, so it runs once an hour, and before the size limit deletes anything. */
    AUTO_JSON json_t *parameters = json_pack("{sI}", "hour", (json_int_t)(now_ms / HISTORY_HOUR_MS));
    int is_oversized = exceeds_size(store, max_size, err);
    if (is_oversized < 0 ||
        statement_run(store,
                      "DELETE FROM spools WHERE id NOT IN (SELECT id FROM spools ORDER BY time DESC, id DESC"
                      " LIMIT 16)",
                      nullptr, err) < 0 ||
        statement_run(store, "UPDATE last_expiry SET hour = :hour WHERE hour != :hour", parameters, err) < 0)
        return -err->code;
    if ((is_oversized || sqlite3_changes(store->database) > 0) && delete_expired_rows(store, now_ms, err) < 0)
        return -err->code;
    /* The first pass spares the rows from which the current coarse rows are computed. */
    int64_t limits_ms[] = { now_ms - history_tiers[HISTORY_TIER_COUNT - 1].step_ms, NEVER };
    for (size_t pass = 0; pass < countof(limits_ms) && is_oversized; pass++)
        for (size_t i = 0; i < countof(data_sets); i++)
            if (evict_rows(store, &data_sets[i], limits_ms[pass], max_size, err) < 0)
                return -err->code;
    return 0;
}
