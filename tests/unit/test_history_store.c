/* The history database: imports, resolutions, retention, the size limit, and the doctor's trends. */
#include <sqlite3.h>
#include <sys/stat.h>

#include "supervisor/history/import.h"
#include "supervisor/history/query.h"
#include "supervisor/history/retention.h"
#include "supervisor/history/trends.h"
#include "tests/harness/harness.h"

constexpr int64_t NO_SIZE_LIMIT = 1 << 30;
constexpr msec_t STEP_MS = HISTORY_SAMPLE_INTERVAL_MS;
constexpr int MIB = 1 << 20;

/* The last boundary of the coarsest tier. */
static int64_t get_aligned_time_ms(void)
{
    int64_t now_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    return now_ms - now_ms % history_tiers[HISTORY_TIER_COUNT - 1].step_ms;
}

static void free_spool(void *spool)
{
    buffer_free(spool);
    free(spool);
}

static struct buffer *create_spool(void)
{
    static int last_id;
    struct buffer *spool = calloc(1, sizeof *spool);
    add_test_cleanup(free_spool, spool);
    buffer_printf(spool, "{\"spool\":%d}\n", ++last_id);
    return spool;
}

static void add_sample(struct buffer *spool, const char *app, int slot, int64_t time_ms, const char *values)
{
    buffer_printf(spool, "{\"type\":\"sample\",\"app\":\"%s\",\"slot\":%d,\"time\":%lld,%s}\n", app, slot,
                  (long long)time_ms, values);
}

static void import_spool(const struct buffer *spool, int64_t max_size)
{
    struct error err;
    if (history_import(get_temp_path(""), spool->data, spool->length, max_size, &err) < 0)
        FAIL("%s", err.text);
}

static void run_sql(const char *sql)
{
    sqlite3 *database;
    sqlite3_open(get_temp_path(HISTORY_FILE_NAME), &database);
    int result = sqlite3_exec(database, sql, nullptr, nullptr, nullptr);
    sqlite3_close(database);
    assert_int_equal(result, SQLITE_OK);
}

static json_t *query_series(int slot, int64_t since_ms, int64_t until_ms, msec_t step_ms)
{
    AUTO_HISTORY_STORE struct history_store store = {};
    struct error err;
    json_t *series = nullptr;
    if (history_store_open(&store, get_temp_path(""), &err) < 0 ||
        history_query_series(&store, &(struct history_filter){ "web", since_ms, until_ms }, slot, step_ms,
                             &series, &err) < 0)
        FAIL("%s", err.text);
    return autofree_json(series);
}

static json_t *get_point(const json_t *series, const char *key, size_t index)
{
    return json_array_get(json_object_get(series, key), index);
}

static int64_t get_value(const json_t *series, const char *key, size_t index)
{
    assert_true(json_is_number(get_point(series, key, index)));
    return (int64_t)json_number_value(get_point(series, key, index));
}

static size_t count_points(const json_t *series)
{
    return json_array_size(json_object_get(series, "time"));
}

static void every_resolution_gives_the_same_totals(void **)
{
    int64_t end_ms = get_aligned_time_ms(), start_ms = end_ms - 2 * HISTORY_HOUR_MS;
    assert_int_equal(count_points(query_series(0, start_ms, end_ms, 0)), 0);
    /* The imports divide a row of each coarse tier. */
    struct buffer *spools[] = { create_spool(), create_spool() };
    for (int i = 0; i < 720; i++) {
        add_sample(spools[i > 100], "web", 0, start_ms + i * STEP_MS,
                   "\"requests\":100,\"errors\":1,\"b3\":90,\"b9\":10,\"cpu_us\":1000000,\"rss_bytes\":50,"
                   "\"lag_us\":7");
        add_sample(spools[i > 100], "web", 1, start_ms + i * STEP_MS,
                   "\"cpu_us\":500000,\"rss_bytes\":30,\"lag_us\":9");
    }
    import_spool(spools[0], NO_SIZE_LIMIT);
    import_spool(spools[1], NO_SIZE_LIMIT);
    static const msec_t steps_ms[] = { STEP_MS, HISTORY_MINUTE_MS, 5 * HISTORY_MINUTE_MS,
                                       2 * HISTORY_HOUR_MS };
    for (size_t i = 0; i < countof(steps_ms); i++) {
        TEST_CASE("step %lld ms", (long long)steps_ms[i]);
        json_t *series = query_series(HISTORY_ALL_SLOTS, start_ms, end_ms, steps_ms[i]);
        assert_int_equal(json_get_integer(series, "step"), steps_ms[i]);
        assert_int_equal(count_points(series), (end_ms - start_ms) / steps_ms[i]);
        for (size_t point = 0; point < count_points(series); point++)
            assert_int_equal(get_value(series, "requests", point), 100 * steps_ms[i] / STEP_MS);
        assert_int_equal(get_value(series, "request_rate", 0), 10);
        assert_int_equal(get_value(series, "cpu_percent", 0), 15);
        assert_int_equal(get_value(series, "rss_bytes", 0), 80);
        assert_int_equal(get_value(series, "lag_us", 0), 9);
        assert_in_range(get_value(series, "p50_us", 0), 500, 1000);
        assert_in_range(get_value(series, "p95_us", 0), 74999, 75000);
    }
    json_t *slot_series = query_series(1, start_ms, end_ms, 0);
    assert_int_equal(get_value(slot_series, "rss_bytes", 0), 30);
    assert_true(json_is_null(get_point(slot_series, "requests", 0)));
}

static void repeated_import_adds_only_new_complete_lines(void **)
{
    int64_t time_ms = get_aligned_time_ms();
    struct buffer *spool = create_spool();
    add_sample(spool, "web", 0, time_ms, "\"requests\":1");
    buffer_puts(spool, "not a record\n");
    add_sample(spool, "web", 0, time_ms, "\"requests\":10");
    import_spool(&(struct buffer){ spool->data, spool->length - 5 }, NO_SIZE_LIMIT);
    assert_int_equal(get_value(query_series(0, time_ms, 0, STEP_MS), "requests", 0), 1);
    import_spool(spool, NO_SIZE_LIMIT);
    import_spool(spool, NO_SIZE_LIMIT);
    assert_int_equal(get_value(query_series(0, time_ms, 0, STEP_MS), "requests", 0), 11);
}

static void old_samples_become_coarse_and_then_expire(void **)
{
    int64_t now_ms = get_aligned_time_ms();
    struct buffer *spool = create_spool();
    static const int ages_in_days[] = { 31, 29, 1 };
    for (size_t i = 0; i < countof(ages_in_days); i++)
        add_sample(spool, "web", 0, now_ms - ages_in_days[i] * HISTORY_DAY_MS, "\"requests\":5");
    import_spool(spool, NO_SIZE_LIMIT);
    run_sql("UPDATE last_expiry SET hour = hour - 1");
    import_spool(create_spool(), NO_SIZE_LIMIT);
    const msec_t expected_steps_ms[] = { 0, 5 * HISTORY_MINUTE_MS, STEP_MS };
    for (size_t i = 0; i < countof(ages_in_days); i++) {
        TEST_CASE("%d days", ages_in_days[i]);
        int64_t time_ms = now_ms - ages_in_days[i] * HISTORY_DAY_MS;
        json_t *series = query_series(0, time_ms, time_ms + HISTORY_HOUR_MS, STEP_MS);
        assert_int_equal(count_points(series), expected_steps_ms[i] > 0);
        if (expected_steps_ms[i] > 0)
            assert_int_equal(json_get_integer(series, "step"), expected_steps_ms[i]);
    }
}

static off_t get_database_size(void)
{
    struct stat status;
    assert_int_equal(stat(get_temp_path(HISTORY_FILE_NAME), &status), 0);
    return status.st_size;
}

static size_t count_crashes(void)
{
    AUTO_HISTORY_STORE struct history_store store = {};
    AUTO_JSON json_t *crashes = nullptr;
    struct error err;
    if (history_store_open(&store, get_temp_path(""), &err) < 0 ||
        history_query_crashes(&store, &(struct history_filter){}, false, &crashes, &err) < 0)
        FAIL("%s", err.text);
    return json_array_size(crashes);
}

static void size_limit_deletes_old_fine_samples_first(void **)
{
    int64_t end_ms = get_aligned_time_ms(), start_ms = end_ms - 12 * HISTORY_HOUR_MS;
    struct buffer *spool = create_spool();
    buffer_printf(spool, "{\"type\":\"crash\",\"app\":\"web\",\"time\":%lld,\"code\":1}\n",
                  (long long)start_ms);
    for (int64_t time_ms = start_ms; time_ms < end_ms; time_ms += STEP_MS)
        add_sample(spool, "web", 0, time_ms, "\"requests\":1000,\"rss_bytes\":90000000");
    import_spool(spool, NO_SIZE_LIMIT);
    assert_true(get_database_size() > HISTORY_MIN_SIZE);
    import_spool(create_spool(), HISTORY_MIN_SIZE);
    assert_in_range(get_database_size(), HISTORY_MIN_SIZE / 2, HISTORY_MIN_SIZE);

    assert_int_equal(count_points(query_series(0, end_ms - HISTORY_HOUR_MS, end_ms, STEP_MS)), 360);
    assert_int_equal(count_points(query_series(0, start_ms, start_ms + HISTORY_HOUR_MS, STEP_MS)), 12);
    assert_int_equal(count_crashes(), 1);

    /* Recent records alone can exceed the limit. */
    spool = create_spool();
    for (int i = 0; i < 200; i++)
        buffer_printf(spool, "{\"type\":\"event\",\"time\":%lld,\"text\":\"%4000d\"}\n",
                      (long long)(clock_get_usec(CLOCK_REALTIME) / 1000), i);
    import_spool(spool, HISTORY_MIN_SIZE);
    assert_true(get_database_size() <= HISTORY_MIN_SIZE);
}

static void newer_schema_is_refused_and_left_unchanged(void **)
{
    struct buffer *spool = create_spool();
    import_spool(spool, NO_SIZE_LIMIT);
    run_sql("PRAGMA user_version = 2");
    const char *checksum = run_shell_ok("cksum " HISTORY_FILE_NAME);
    struct error err;
    AUTO_HISTORY_STORE struct history_store store = {};
    assert_int_equal(history_import(get_temp_path(""), spool->data, spool->length, NO_SIZE_LIMIT, &err),
                     -EPROTO);
    assert_int_equal(history_store_open(&store, get_temp_path(""), &err), -EPROTO);
    assert_string_equal(run_shell_ok("cksum " HISTORY_FILE_NAME), checksum);
}

/* Diagnoses `app`, whose one worker started at `start_ms`. Its release 2 began at `release_ms`, unless 0. */
static json_t *diagnose_trends(const char *app, int64_t start_ms, int64_t release_ms, int64_t now_ms)
{
    json_t *findings = autofree_json(json_array());
    struct trend_target target = {
        autofree_json(json_pack("{ss s[{si si sI}]}", "name", app, "workers", "slot", 0, "pid", 7, "started",
                                (json_int_t)start_ms)),
        now_ms,
        release_ms ? 2 : 0,
        release_ms,
    };
    AUTO_HISTORY_STORE struct history_store store = {};
    struct error err;
    if (history_store_open(&store, get_temp_path(""), &err) < 0 ||
        trends_diagnose(&store, &target, findings, &err) < 0)
        FAIL("%s", err.text);
    return findings;
}

static void leak_is_found_but_not_a_cache_or_garbage(void **)
{
    int64_t end_ms = get_aligned_time_ms(), start_ms = end_ms - 6 * HISTORY_HOUR_MS;
    struct buffer *spool = create_spool();
    for (int minute = 0; minute < 360; minute++) {
        int64_t time_ms = start_ms + minute * HISTORY_MINUTE_MS;
        int garbage = minute % 7 * 10 * MIB;
        add_sample(spool, "leak", 0, time_ms,
                   format_text("\"rss_bytes\":%d", 100 * MIB + minute * (MIB / 6) + garbage));
        add_sample(spool, "cache", 0, time_ms,
                   format_text("\"rss_bytes\":%d", 300 * MIB - 200 * MIB / (minute / 10 + 1)));
        add_sample(spool, "garbage", 0, time_ms, format_text("\"rss_bytes\":%d", 100 * MIB + garbage));
    }
    import_spool(spool, NO_SIZE_LIMIT);
    json_t *finding = json_array_get(diagnose_trends("leak", start_ms, 0, end_ms), 0);
    assert_string_equal(json_get_string(finding, "condition") ?: "", "slow_leak");
    assert_int_equal(json_array_size(diagnose_trends("cache", start_ms, 0, end_ms)), 0);
    assert_int_equal(json_array_size(diagnose_trends("garbage", start_ms, 0, end_ms)), 0);
    /* The growth belongs to an earlier worker. */
    assert_int_equal(json_array_size(diagnose_trends("leak", end_ms - HISTORY_MINUTE_MS, 0, end_ms)), 0);
}

static void regression_is_found_unless_traffic_explains_it(void **)
{
#define VALUES(requests, errors, bucket, cpu_us, rss_bytes)                                               \
    "\"requests\":" #requests ",\"errors\":" #errors ",\"" #bucket "\":" #requests ",\"cpu_us\":" #cpu_us \
    ",\"rss_bytes\":" #rss_bytes
    static const struct {
        const char *app, *values_after, *evidence;
    } cases[] = {
        { "same", VALUES(110, 1, b5, 1200000, 120000000) },
        { "busier", VALUES(500, 5, b8, 5000000, 100000000) },
        { "slower", VALUES(100, 1, b8, 1000000, 100000000), "p95 latency" },
        { "failing", VALUES(100, 5, b5, 1000000, 100000000), "5xx responses rose from 1.0% to 5.0%" },
        { "costlier", VALUES(100, 1, b5, 3000000, 100000000), "CPU time per request" },
        { "larger", VALUES(100, 1, b5, 1000000, 300000000), "RSS" },
    };
    int64_t end_ms = get_aligned_time_ms(), release_ms = end_ms - HISTORY_HOUR_MS;
    struct buffer *spool = create_spool();
    for (size_t i = 0; i < countof(cases); i++)
        for (int64_t time_ms = release_ms - HISTORY_HOUR_MS; time_ms < end_ms; time_ms += HISTORY_MINUTE_MS)
            add_sample(spool, cases[i].app, 0, time_ms,
                       time_ms < release_ms ? VALUES(100, 1, b5, 1000000, 100000000) : cases[i].values_after);
    import_spool(spool, NO_SIZE_LIMIT);
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].app);
        json_t *findings = diagnose_trends(cases[i].app, release_ms, release_ms, end_ms);
        assert_int_equal(json_array_size(findings), cases[i].evidence != nullptr);
        if (cases[i].evidence)
            assert_contains(json_get_string(json_array_get(findings, 0), "evidence"), cases[i].evidence);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(every_resolution_gives_the_same_totals),
        SYSTEM_TEST(repeated_import_adds_only_new_complete_lines),
        SYSTEM_TEST(old_samples_become_coarse_and_then_expire),
        SYSTEM_TEST(size_limit_deletes_old_fine_samples_first),
        SYSTEM_TEST(newer_schema_is_refused_and_left_unchanged),
        SYSTEM_TEST(leak_is_found_but_not_a_cache_or_garbage),
        SYSTEM_TEST(regression_is_found_unless_traffic_explains_it),
    };
    return RUN_TESTS(tests, argc, argv);
}
