/* The history, end to end: crashes, events, samples, stalls, job runs, heap snapshots, and storage faults. */
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "supervisor/history/query.h"
#include "tests/harness/harness.h"

#define DATABASE "home/" HISTORY_FILE_NAME

/* Writes server.js, and returns its port. */
static int write_server(void)
{
    int port = reserve_port();
    write_file("server.js",
               "class RetainedOrder {}\n"
               "const retained = [new RetainedOrder()];\n"
               "function buildReport(ms) { for (const end = Date.now() + ms; Date.now() < end; ); }\n"
               "function waitForChild() { require('child_process').execSync('sleep 0.7'); }\n"
               "require('http').createServer(function handle(request, response) {\n"
               "  if (request.url === '/throw') throw new TypeError(`no order ${process.pid}`);\n"
               "  if (request.url === '/exhaust') for (;;) retained.push(new Array(1e5).fill(0));\n"
               "  if (request.url === '/grow') for (let i = 0; i < 6e4; i++) retained.push({ i });\n"
               "  if (request.url === '/report') buildReport(800);\n"
               "  if (request.url === '/child') waitForChild();\n"
               "  response.statusCode = request.url === '/fail' ? 500 : 200;\n"
               "  response.end(`${process.pid}`);\n"
               "}).listen(%d, '127.0.0.1');\n",
               port);
    return port;
}

static int start_demo(const char *flags)
{
    int port = reserve_port();
    run_drover_ok("start drover-demo --name web --listen 127.0.0.1:%d %s", port, flags);
    return port;
}

static json_t *get_rows(const char *arguments)
{
    return parse_json(run_drover_ok("%s --json", arguments));
}

static void crashes_are_explained_grouped_and_kept_without_a_primary(void **)
{
    int port = write_server();
    run_drover_ok("start server.js --name web --backoff 1ms --node-args=--max-old-space-size=32");
    http_get(port, "/throw");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    http_get(port, "/throw");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    http_get(port, "/exhaust");
    WAIT_UNTIL(json_array_size(get_rows("crashes web --all")) == 3);
    run_drover_ok("kill");

    json_t *crashes = get_rows("crashes web"), *exception = json_array_get(crashes, 1);
    assert_int_equal(json_array_size(crashes), 2);
    assert_contains(json_get_string(json_array_get(crashes, 0), "reason"), "V8 heap exhaustion");
    assert_contains(json_get_string(exception, "reason"), "uncaught exception: TypeError: no order");
    assert_contains(json_get_string(exception, "stack"), "handle (");
    assert_contains(json_get_string(exception, "stderr"), "Node.js v");
    assert_int_equal(json_get_integer(exception, "count"), 2);
    assert_int_equal(json_get_integer(exception, "release"), 1);
    assert_contains(run_drover_ok("crashes"), "2 times since");
    assert_int_equal(json_array_size(get_rows("crashes other")), 0);
    assert_int_equal(json_array_size(get_rows("crashes --until 1h")), 0);
    assert_int_equal(run_drover("crashes --since soon").status, 2);

    struct stat status;
    assert_int_equal(stat(get_temp_path(DATABASE), &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

static void crash_names_a_missing_directory(void **)
{
    write_file("site/index", "-");
    run_drover_ok("start 'sleep 1000' --name web --cwd site --max-restarts 1");
    run_shell_ok("rm -r site");
    kill(get_serving_pid("web", 0), SIGKILL);
    WAIT_UNTIL(strstr(run_drover_ok("crashes"), "its directory is missing"));
    assert_contains(run_drover_ok("crashes"), "was killed by SIGKILL");
}

static void last_crash_is_written_when_it_ends_the_primary(void **)
{
    write_file("fail.py", "def load_settings():\n    raise KeyError('url')\nload_settings()\n");
    assert_int_not_equal(run_drover("run fail.py --interpreter python3 --no-autorestart").status, 0);
    json_t *crash = json_array_get(get_rows("crashes"), 0);
    assert_string_equal(json_get_string(crash, "reason") ?: "", "uncaught exception: KeyError: 'url'");
    assert_contains(json_get_string(crash, "stack"), "load_settings");
}

static void events_appear_once_across_upgrades_and_restarts(void **)
{
    assert_int_equal(json_array_size(get_rows("events --since 1h")), 0);
    start_demo("-i 1");
    run_drover_ok("upgrade");
    run_drover_ok("crashes");
    run_drover_ok("scale web 2");
    const char *running_output = run_drover_ok("events web --since 1h");
    assert_int_equal(count_occurrences(running_output, "starting 1 worker"), 1);
    assert_int_equal(count_occurrences(running_output, "scaling from 1 to 2"), 1);
    run_shell_ok("drover save && drover kill");
    const char *stopped_output = run_drover_ok("events web --since 1h");
    assert_contains(stopped_output, running_output);
    run_drover_ok("resurrect");
    assert_contains(run_drover_ok("events web"), stopped_output);
    assert_int_equal(json_array_size(get_rows("events --until 1h")), 0);
}

static json_t *query_history(int (*query)(struct history_store *, const struct history_filter *, json_t **,
                                          struct error *))
{
    AUTO_HISTORY_STORE struct history_store store = {};
    struct history_filter filter = { "web", clock_get_usec(CLOCK_REALTIME) / 1000 - HISTORY_HOUR_MS };
    struct error err;
    json_t *result = nullptr;
    if (history_store_open(&store, get_temp_path("home"), &err) < 0 ||
        query(&store, &filter, &result, &err) < 0)
        FAIL("%s", err.text);
    return autofree_json(result);
}

static int query_app_series(struct history_store *store, const struct history_filter *filter, json_t **result,
                            struct error *err)
{
    return history_query_series(store, filter, HISTORY_ALL_SLOTS, 0, result, err);
}

static int64_t sum_samples(const char *key)
{
    const json_t *values = json_object_get(query_history(query_app_series), key);
    int64_t sum = 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        sum += json_integer_value(json_array_get(values, i));
    return sum;
}

static void samples_count_each_request_once(void **)
{
    int port = write_server();
    run_drover_ok("start server.js --name web -i 2");
    for (int i = 0; i < 20; i++)
        http_get(port, i < 5 ? "/fail" : "/");
    /* Memory is recorded only at the end of a sample interval. */
    for (msec_t deadline = get_time_ms() + DEFAULT_TIMEOUT_MS; sum_samples("rss_bytes") == 0; sleep_ms(500)) {
        assert_true(get_time_ms() < deadline);
        run_drover_ok("stalls");
    }
    assert_true(sum_samples("rss_bytes") > 20 << 20);
    for (int i = 0; i < 10; i++)
        http_get(port, "/");
    WAIT_UNTIL(get_metric("drover_requests_total") == 30);
    run_drover_ok("upgrade");
    kill(get_serving_pid("web", 0), SIGKILL);
    WAIT_UNTIL(json_array_size(get_rows("crashes")) == 1);
    assert_true(json_get_integer(json_array_get(get_rows("crashes"), 0), "rss_bytes") > 10 << 20);
    run_drover_ok("kill");
    assert_int_equal(sum_samples("requests"), 30);
    assert_int_equal(sum_samples("errors"), 5);
}

static void stalls_are_summed_by_function(void **)
{
    int port = write_server();
    run_drover_ok("start server.js --name web");
    static const char *const paths[] = { "/report", "/child", "/report" };
    for (size_t i = 0; i < countof(paths); i++) {
        assert_int_equal(http_get(port, paths[i]).status, 200);
        wait_for_serving("web", 1);
    }
    run_drover_ok("kill");
    const char *output = run_drover_ok("stalls web");
    assert_contains(output, "web: buildReport (server.js)");
    assert_contains(output, "web: waitForChild (server.js)");
    json_t *stalls = get_rows("stalls"), *longest = json_array_get(stalls, 0);
    assert_true(json_get_integer(longest, "total_ms") >=
                json_get_integer(json_array_get(stalls, 1), "total_ms"));
    assert_contains(output, "in 2 stalls");
    assert_contains(json_get_string(longest, "stack"), "at handle (");
}

static void job_runs_are_recorded_and_are_not_crashes(void **)
{
    write_file("job.sh", "#!/bin/sh\nexit 3\n");
    run_shell_ok("drover start job.sh --name web --schedule '0 0 1 1 *' && drover runJob web");
    wait_for_log("run failed");
    assert_int_equal(json_array_size(get_rows("crashes")), 0);
    json_t *run = json_array_get(query_history(history_query_job_runs), 0);
    assert_true(json_is_false(json_object_get(run, "ok")));
    assert_string_equal(json_get_string(run, "result"), "exited with code 3");
}

static void worker_ids_survive_resurrect(void **)
{
    run_shell_ok(
        "drover start 'sleep 1000' --name deleted -i 3 && drover start 'sleep 1000' --name web -i 2");
    run_shell_ok("drover start 'sleep 1000' --name api && drover scale web 3 && drover delete deleted");
    json_t *ids = json_object_get(get_app_json("web"), "ids");
    assert_true(json_equal(ids, parse_json("[3, 4, 6]")));
    run_shell_ok("drover save && drover kill && drover resurrect && drover start 'sleep 1000' --name new");
    assert_true(json_equal(json_object_get(get_app_json("web"), "ids"), ids));
    assert_true(json_equal(json_object_get(get_app_json("api"), "ids"), parse_json("[5]")));
    assert_true(json_equal(json_object_get(get_app_json("new"), "ids"), parse_json("[7]")));

    /* An id that is taken is replaced. */
    run_shell_ok("drover kill && drover start 'sleep 1000' --name first -i 4 && drover resurrect");
    assert_true(json_equal(json_object_get(get_app_json("web"), "ids"), parse_json("[7, 4, 6]")));
}

static void heap_snapshot_is_valid_and_replaces_no_worker(void **)
{
    int port = write_server();
    run_drover_ok("start server.js --name web -i 2 --hang-timeout 2s");
    pid_t largest_pid = http_get(port, "/grow").pid;
    int slot = get_serving_pid("web", 1) == largest_pid;
    pid_t cli = start_background("drover heap %d --output web.heapsnapshot", slot);
    WAIT_UNTIL(get_app_number("web", "serving") == 1);
    assert_int_equal(http_get(port, "/").pid, get_serving_pid("web", !slot));
    assert_int_equal(wait_for_exit(cli).status, 0);
    assert_string_equal(run_shell_ok("node -p \"JSON.parse(fs.readFileSync('web.heapsnapshot'))"
                                     ".strings.includes('RetainedOrder')\" && stat -c %%a web.heapsnapshot"),
                        "true\n600\n");
    WAIT_UNTIL(http_get(port, "/").pid == largest_pid);
    assert_int_equal(get_app_number("web", "restarts"), 0);
    assert_contains(run_drover("heap web --output missing/file").err, "No such file");
}

static void corrupt_file_is_reported_and_replaced(void **)
{
    int port = start_demo("");
    run_drover_ok("crashes");
    run_shell_ok("head -c 30000 /dev/urandom | dd of=" DATABASE " bs=2048 seek=1 conv=notrunc 2>&1");
    assert_contains(run_drover("events").out, "starting 1 worker");
    kill(get_serving_pid("web", 0), SIGKILL);
    wait_for_log("respawning");
    assert_int_equal(json_array_size(get_rows("crashes")), 1);
    assert_contains(run_drover_ok("events"), "is corrupt; it is kept as " HISTORY_CORRUPT_FILE_NAME);
    assert_true(file_exists("home/" HISTORY_CORRUPT_FILE_NAME));
    assert_int_equal(http_get(port, "/").status, 200);

    run_drover_ok("kill");
    write_file(DATABASE, "%2000s", "text");
    assert_contains(run_drover("events --since 1h").err, "is corrupt");
}

/* The writer inherits the primary's RLIMIT_FSIZE, with which its writes fail as on a full disk. */
static void failed_writes_are_reported_and_retried(void **)
{
    int port = start_demo("");
    run_drover_ok("crashes");
    run_shell_ok("prlimit --pid %d --fsize=20000:unlimited", get_primary_pid());
    kill(get_serving_pid("web", 0), SIGKILL);
    wait_for_log("respawning");
    assert_contains(run_drover("crashes").err, "cannot be written");
    assert_contains(run_drover_ok("events"), "cannot be written");
    assert_contains(run_drover("doctor --duration 500ms --json").out, "history_unavailable");
    assert_int_equal(http_get(port, "/").status, 200);

    run_shell_ok("prlimit --pid %d --fsize=unlimited", get_primary_pid());
    assert_int_equal(json_array_size(get_rows("crashes --all")), 1);
    const char *events = run_drover_ok("events");
    assert_int_equal(count_occurrences(events, "cannot be written"), 1);
    assert_contains(events, "written again; 0 records were lost");
}

static void close_database(void *database)
{
    sqlite3_close(database);
}

/* Returns the process that holds a write lock on this test's database, or 0. */
static pid_t find_writer_pid(void)
{
    /* Closing the descriptor would release this process's own locks, so it stays open. */
    static int fd = -1;
    if (fd < 0)
        fd = open(get_temp_path(DATABASE), O_RDONLY | O_CLOEXEC);
    struct flock lock = { .l_type = F_RDLCK };
    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type == F_WRLCK ? lock.l_pid : 0;
}

/* A reader's lock holds the writer in its commit, after it has written its journal. */
static void writer_killed_in_a_transaction_loses_nothing(void **)
{
    int port = start_demo("");
    run_drover_ok("crashes");
    sqlite3 *database;
    sqlite3_open(get_temp_path(DATABASE), &database);
    add_test_cleanup(close_database, database);
    assert_int_equal(sqlite3_exec(database, "BEGIN; SELECT * FROM events", nullptr, nullptr, nullptr),
                     SQLITE_OK);
    kill(get_serving_pid("web", 0), SIGKILL);
    wait_for_log("respawning");
    pid_t cli = start_background("drover crashes");
    WAIT_UNTIL(file_exists(DATABASE "-journal"));
    assert_int_equal(http_get(port, "/").status, 200);
    WAIT_UNTIL(find_writer_pid());
    kill(find_writer_pid(), SIGKILL);
    wait_for_log("the writer was killed");
    assert_int_equal(sqlite3_exec(database, "COMMIT", nullptr, nullptr, nullptr), SQLITE_OK);
    wait_for_exit(cli);
    assert_int_equal(json_array_size(get_rows("crashes --all")), 1);
    assert_false(file_exists(DATABASE "-journal"));
}

static void size_limit_of_zero_records_nothing(void **)
{
    pid_t primary_pid = start_primary("'sleep 1000' --name web --history-max-size 0");
    wait_for_serving("web", 1);
    assert_contains(run_drover_ok("events"), "starting 1 worker");
    assert_int_equal(json_array_size(get_rows("crashes")), 0);
    stop_primary(primary_pid);
    assert_false(file_exists(DATABASE));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(crashes_are_explained_grouped_and_kept_without_a_primary),
        SYSTEM_TEST(crash_names_a_missing_directory),
        SYSTEM_TEST(last_crash_is_written_when_it_ends_the_primary),
        SYSTEM_TEST(events_appear_once_across_upgrades_and_restarts),
        SYSTEM_TEST(samples_count_each_request_once),
        SYSTEM_TEST(stalls_are_summed_by_function),
        SYSTEM_TEST(job_runs_are_recorded_and_are_not_crashes),
        SYSTEM_TEST(worker_ids_survive_resurrect),
        SYSTEM_TEST(heap_snapshot_is_valid_and_replaces_no_worker),
        SYSTEM_TEST(corrupt_file_is_reported_and_replaced),
        SYSTEM_TEST(failed_writes_are_reported_and_retried),
        SYSTEM_TEST(writer_killed_in_a_transaction_loses_nothing),
        SYSTEM_TEST(size_limit_of_zero_records_nothing),
    };
    return RUN_TESTS(tests, argc, argv);
}
