/* S16: the time of a chart's requests in a large history. S18: the idle cost with the history on. */
#include <sys/resource.h>

#include "supervisor/history/query.h"
#include "supervisor/history/statement.h"
#include "tests/bench/bench.h"
#include "tests/harness/dashboard.h"

constexpr int QUERIES_PER_ROUND = 50;
constexpr int IDLE_WORKER_COUNT = 16;
constexpr int TICKS_PER_ROUND = 4;
/* The primary imports its samples at this interval. */
constexpr double IMPORT_INTERVAL_US = 60e6;

/* Creates the history of `app_count` apps over `range_ms`. The finest tier covers only the last hour: no
 * chart of these ranges reads it, and 200 apps exceed the default size limit with all of it. */
static const char *create_history(const char *name, int app_count, msec_t range_ms)
{
    const char *directory = get_temp_path(name);
    run_shell_ok("mkdir %s", directory);
    AUTO_HISTORY_STORE struct history_store store = {};
    struct error err;
    int result = history_store_begin_write(&store, directory, &err);
    for (int i = 0; i < app_count && result == 0; i++)
        result = statement_run_script(
            &store, format_text("INSERT INTO series (app, slot) VALUES ('app%d', -1)", i), &err);
    for (size_t tier = 0; tier < HISTORY_TIER_COUNT && result == 0; tier++) {
        msec_t step_ms = history_tiers[tier].step_ms;
        json_t *parameters = autofree_json(json_pack("{sI sI}", "step", (json_int_t)step_ms, "range",
                                                     (json_int_t)(tier == 0 ? HISTORY_HOUR_MS : range_ms)));
        result = statement_run(&store,
                               "WITH RECURSIVE times(time) AS (SELECT (unixepoch() * 1000 - :range) / :step "
                               "* :step UNION ALL SELECT"
                               " time + :step FROM times WHERE time + :step < unixepoch() * 1000) INSERT "
                               "INTO samples (series, step,"
                               " time, interval_count, requests, errors, cpu_us, lag_us, rss_bytes, "
                               "heap_bytes, connections, b3, b5,"
                               " b8) SELECT id, :step, time, :step / 10000, :step, 2, :step * 90, 2500, 9e7, "
                               "3e7, 64, :step - 300,"
                               " 200, 100 FROM series CROSS JOIN times",
                               parameters, &err);
    }
    /* One deploy a day for each app. */
    if (result == 0)
        result = statement_run_script(
            &store,
            "INSERT INTO events SELECT app, time, 0, 'reload', -1, 'reloaded' FROM samples"
            " JOIN series ON series = id WHERE step = 7200000 AND time % 86400000 = 0",
            &err);
    if (result < 0 || history_store_commit(&store, &err) < 0)
        FAIL("%s", err.text);
    return directory;
}

/* Starts a primary with `app_count` running apps and their history, and returns its dashboard. */
static struct dashboard start_instance(const char *name, int app_count, msec_t range_ms)
{
    AUTO_BUFFER struct buffer config = {};
    for (int i = 0; i < app_count; i++)
        buffer_printf(&config, "[app app%d]\ncommand = sleep 1000\n", i);
    setenv("DROVER_HOME", create_history(name, app_count, range_ms), 1);
    start_primary("%s", write_file(format_text("%s.ini", name), "%s", buffer_get_text(&config)));
    WAIT_UNTIL(json_array_size(json_object_get(get_status_json(), "apps")) == (size_t)app_count);
    return dashboard_start("");
}

/* Sends the page's request for a chart's samples and markers, on a keep-alive connection. */
static double measure_chart_ms(const struct dashboard *dashboard, const char *app, const char *range)
{
    const char *path = format_text(
        "apps/%s/series?since=%s&kinds=start,restart,reload,rollback,crash,errored,hang", app, range);
    struct connection *connection = http_connect(dashboard->port);
    struct response response;
    double start_us = get_time_us();
    for (int i = 0; i < QUERIES_PER_ROUND; i++) {
        dashboard_send_request(dashboard, connection, path, nullptr);
        response = http_read(connection);
        assert_int_equal(response.status, 200);
    }
    double duration_ms = (get_time_us() - start_us) / 1000 / QUERIES_PER_ROUND;
    http_close(connection);
    assert_in_range(json_array_size(json_object_get(parse_json(response.body), "time")), 280, 370);
    return duration_ms;
}

void S16_history_chart(void **)
{
    struct dashboard small = start_instance("small", 1, HISTORY_DAY_MS);
    struct dashboard large = start_instance("large", 200, 30 * HISTORY_DAY_MS);
    struct series small_ms, large_ms;
    FOR_EACH_ROUND (round) {
        record_sample(&small_ms, round, measure_chart_ms(&small, "app0", "24h"));
        record_sample(&large_ms, round, measure_chart_ms(&large, "app100", "30d"));
    }
    report_row((struct row){ "S16", "A 30-day chart of one app among 200, through the dashboard's API, ms",
                             "1 app, 1 day", &small_ms, &large_ms, RATIO_AT_MOST, 2 });
}

/* Appends `pid` and those of its descendants that are drover's own programs. */
static void find_supervisor_pids(pid_t pid, struct pid_list *pids)
{
    pids->pid[pids->count++] = pid;
    struct pid_list children = get_children(pid);
    for (int i = 0; i < children.count; i++)
        if (strstr(run_shell("cat /proc/%d/comm", children.pid[i]).out, "drover"))
            find_supervisor_pids(children.pid[i], pids);
}

static double sum_cpu_us(const struct pid_list *pids)
{
    double total_us = 0;
    for (int i = 0; i < pids->count; i++)
        total_us += get_cpu_us(pids->pid[i]);
    return total_us;
}

static double get_exited_children_cpu_us(void)
{
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e6 +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

/* Runs the writer on the samples of one import interval, and returns its CPU time, with that of a shell. */
static double measure_import_cpu_us(int round)
{
    AUTO_BUFFER struct buffer spool = {};
    buffer_printf(&spool, "{\"spool\":%d}\n", round);
    long long start_ms = time(nullptr) / 60 * 60000 + round * 60000LL;
    for (int i = 0; i < 6 * IDLE_WORKER_COUNT; i++)
        buffer_printf(
            &spool,
            "{\"type\":\"sample\",\"app\":\"web\",\"time\":%lld,\"slot\":%d,\"cpu_us\":900,\"requests\":0,"
            "\"errors\":0,\"lag_us\":250,\"rss_bytes\":57000000,\"connections\":0,\"heap_bytes\":6000000}\n",
            start_ms + i / IDLE_WORKER_COUNT * HISTORY_SAMPLE_INTERVAL_MS, i % IDLE_WORKER_COUNT);
    write_file("spool", "%s", buffer_get_text(&spool));
    double before_us = get_exited_children_cpu_us();
    run_shell_ok("exec drover-tools record-history . 256M < spool");
    return get_exited_children_cpu_us() - before_us;
}

/* The rounds overlap, since each must span whole sample intervals. An import is too rare for a round, and is
 * measured separately. */
void S18_idle_cost_with_history(void **)
{
    const char *script = get_fixture_path("server.js");
    const struct server servers[] = { start_pm2(IDLE_WORKER_COUNT, script, ""),
                                      start_drover(IDLE_WORKER_COUNT, script) };
    /* The events of the start are imported first. */
    run_server_command(&servers[1], "crashes");
    struct pid_list pids[2] = {};
    double cpu_us[2][ROUND_COUNT + TICKS_PER_ROUND], times_us[ROUND_COUNT + TICKS_PER_ROUND];
    for (int i = 0; i < 2; i++)
        find_supervisor_pids(servers[i].primary, &pids[i]);
    for (int tick = 0; tick < ROUND_COUNT + TICKS_PER_ROUND; tick++) {
        sleep_ms(HISTORY_SAMPLE_INTERVAL_MS / TICKS_PER_ROUND);
        times_us[tick] = get_time_us();
        for (int i = 0; i < 2; i++)
            cpu_us[i][tick] = sum_cpu_us(&pids[i]);
    }
    struct series cost[2];
    FOR_EACH_ROUND (round) {
        double import_percent = 100 * measure_import_cpu_us(round) / IMPORT_INTERVAL_US;
        for (int i = 0, end = round + TICKS_PER_ROUND; i < 2 && round >= 0; i++)
            record_sample(&cost[i], round,
                          100 * (cpu_us[i][end] - cpu_us[i][round]) / (times_us[end] - times_us[round]) +
                              (i == 1 ? import_percent : 0));
    }
    report_row((struct row){ "S18",
                             "All idle supervisor processes with 16 Node workers and history, % of a core",
                             "PM2", &cost[0], &cost[1], VALUE_AT_MOST, 0.1 });
}
