/* The libdrover API beyond plain HTTP: jobs, files, streaming, singleton tasks, broadcasts and app
 * metrics. */
#include <math.h>
#include <sys/socket.h>

#include "tests/system/native.h"

/* Returns once the server has read the request. */
static struct connection *begin_request(struct server server, const char *path)
{
    struct connection *connection = http_connect(server.port);
    http_send_get(connection, path);
    assert_int_equal(http_get(server.port, "/").status, 200);
    return connection;
}

static void offload_responds_503_when_queue_is_full(void **)
{
    struct server demo = start_standalone("UV_THREADPOOL_SIZE=2 JOB_QUEUE=3 drover-demo");
    struct connection *admitted[5];
    for (size_t i = 0; i < countof(admitted); i++)
        admitted[i] = begin_request(demo, i < 2 ? "/offload?ms=60000" : "/offload?ms=1");
    struct response refused = http_get(demo.port, "/offload?ms=1");
    assert_int_equal(refused.status, 503);
    assert_string_equal(get_response_header(&refused, "Retry-After"), "1");

    /* A client that disconnects releases its queue entry, or its thread if its job is running. */
    http_close(admitted[4]);
    admitted[4] = begin_request(demo, "/");
    http_read(admitted[4]);
    http_send_get(admitted[4], "/offload?ms=1");
    assert_false(http_wait_readable(admitted[4], 20));
    http_close(admitted[0]);
    for (size_t i = 2; i < countof(admitted); i++)
        assert_int_equal(http_read(admitted[i]).status, 200);
}

static void job_responds_504_and_stops_after_deadline(void **)
{
    struct server demo = start_standalone("UV_THREADPOOL_SIZE=1 drover-demo");
    assert_int_equal(http_get(demo.port, "/sliced?ms=60000&timeout=20").status, 504);
    assert_int_equal(http_get(demo.port, "/offload?ms=60000&timeout=20").status, 504);
    assert_int_equal(http_get(demo.port, "/offload?ms=1&timeout=60000").status, 200);
    struct connection *running = begin_request(demo, "/offload?ms=60000");
    assert_int_equal(http_get(demo.port, "/offload?ms=1&timeout=20").status, 504);
    http_close(running);
    stop_standalone(demo);
}

static void sliced_jobs_share_loop_without_blocking_it(void **)
{
    struct server demo = start_standalone("drover-demo");
    struct connection *long_job = begin_request(demo, "/sliced?ms=60000");
    assert_int_equal(http_get(demo.port, "/sliced?ms=10").status, 200);
    assert_false(http_wait_readable(long_job, 0));
    shutdown(long_job->fd, SHUT_WR);
    assert_int_equal(http_read(long_job).status, 499);
    stop_standalone(demo);
}

static void file_read_is_not_delayed_when_hashes_use_every_thread(void **)
{
    struct server demo =
        start_standalone(format_text("DEMO_FILE=%s drover-demo", write_file("small", "content")));
    assert_string_equal(http_get(demo.port, "/hash?iterations=4096").body,
                        "c5e478d59288c841aa530db6845c4c8d962893a001ce4e11a4963873aa98134a\n");
    struct connection *first = begin_request(demo, "/hash?iterations=100000000");
    for (int i = 1; i < 8; i++)
        begin_request(demo, "/hash?iterations=100000000");
    assert_string_equal(http_get(demo.port, "/file").body, "content");
    assert_false(http_wait_readable(first, 0));
}

static void file_is_sent_in_constant_memory(void **)
{
    struct server demo = start_standalone(format_text("DEMO_FILE=%s drover-demo", get_temp_path("file")));
    assert_int_equal(http_get(demo.port, "/file").status, 404);
    run_shell_ok("mkfifo file");
    assert_int_equal(http_get(demo.port, "/file").status, 404);
    run_shell_ok("rm file && : > file");
    assert_int_equal(http_get(demo.port, "/file").status, 200);

    long before = get_process_status_field(demo.pid, "VmHWM");
    run_shell_ok("seq 2000000 > file");
    struct connection *disconnecting = begin_request(demo, "/file"),
                      *truncated = begin_request(demo, "/file");
    run_shell_ok("curl -sS http://127.0.0.1:%d/file | cmp - file", demo.port);
    assert_growth_below(demo.pid, "VmHWM", before, 4096);
    http_close(disconnecting);
    run_shell_ok(": > file");
    assert_int_equal(http_read(truncated).error, ENODATA);
    stop_standalone(demo);
}

static void whole_file_read_fails_above_limit(void **)
{
    struct server app = start_standalone(get_fixture_path("native_app"));
    write_file("fits", "sixteen bytes...");
    write_file("large", "seventeen bytes..");
    assert_string_equal(http_get(app.port, "/read?path=fits").body, "sixteen bytes...");
    assert_string_equal(http_get(app.port, "/read?path=large").body, strerror(EFBIG));
    assert_string_equal(http_get(app.port, "/read?path=absent").body, strerror(ENOENT));
    stop_standalone(app);
}

static void streamed_response_waits_for_slow_reader(void **)
{
    struct server demo = start_standalone("drover-demo");
    long before = get_process_status_field(demo.pid, "VmHWM");
    struct connection *slow = begin_request(demo, "/rows"),
                      *disconnecting = begin_request(demo, "/rows?count=2000000000");
    /* Without backpressure, each loop iteration would buffer another 64 KiB for both connections. */
    for (int iteration = 0; iteration < 200; iteration++)
        http_get(demo.port, "/");
    const char *rows = http_read(slow).body;
    int line_count = 0;
    for (const char *cursor = rows; *cursor; cursor++)
        line_count += *cursor == '\n';
    assert_int_equal(line_count, 200000);
    assert_non_null(strstr(rows, "\n{\"id\":200000,"));
    assert_growth_below(demo.pid, "VmHWM", before, 1024);
    assert_int_equal(http_request(slow, "/").status, 200);
    http_close(slow);
    http_close(disconnecting);
    stop_standalone(demo);
}

static void upload_is_streamed_in_constant_memory(void **)
{
    struct server demo = start_standalone("drover-demo");
    long before = get_process_status_field(demo.pid, "VmHWM");
    assert_string_equal(run_shell_ok("seq 2000000 | curl -sS -T - http://127.0.0.1:%d/upload", demo.port),
                        "14888896 bytes, 2000000 lines\n");
    assert_string_equal(http_get(demo.port, "/upload").body, "0 bytes, 0 lines\n");
    assert_growth_below(demo.pid, "VmHWM", before, 1024);
    stop_standalone(demo);
}

static void body_receiver_can_pause_and_is_notified_of_failure(void **)
{
    struct server app = start_standalone(get_fixture_path("native_app"));
    const char *head = "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length:";
    long before = get_process_status_field(app.pid, "VmHWM");
    msec_t start_ms = get_time_ms();
    assert_string_equal(
        send_raw_request(app, format_text("%s 8000000\r\nX-Pause: 1\r\n\r\n%0*d", head, 8000000, 0)).body,
        "8000000");
    assert_true(get_time_ms() - start_ms >= 390);
    assert_growth_below(app.pid, "VmHWM", before, 1024);

    assert_int_equal(send_raw_request(app, format_text("%s 9000000\r\n\r\n", head)).status, 413);
    struct connection *disconnecting = http_connect(app.port);
    http_send(disconnecting, "%s 10\r\n\r\nabc", head);
    http_close(disconnecting);
    WAIT_UNTIL(strstr(get_process_output(app.pid), "upload of 0 bytes failed\nupload of 3 bytes failed\n"));
    stop_standalone(app);
}

/* A worker's exit may interrupt a run, but two runs must never be in progress at once. */
static void assert_runs_never_overlap(const char *log)
{
    long running_pid = 0, last_pid = 0;
    for (const char *line = log; *line; line = strchr(line, '\n') + 1) {
        long pid = strtol(strchr(line, ' '), nullptr, 10);
        if (*line == 'b' ? pid == running_pid : pid != running_pid)
            FAIL("runs overlap:\n%s", log);
        if (pid != last_pid && last_pid && strstr(line, format_text(" %ld\n", last_pid)))
            FAIL("two workers alternate:\n%s", log);
        running_pid = *line == 'b' ? pid : 0;
        last_pid = pid;
    }
}

static pid_t wait_for_task_runs(const struct pid_list *workers, pid_t excluded_pid)
{
    for (msec_t start_ms = get_time_ms();;
         harness_poll_delay(start_ms, DEFAULT_TIMEOUT_MS, "a run", __FILE__, __LINE__))
        for (int i = 0; i < workers->count; i++)
            if (workers->pid[i] != excluded_pid &&
                count_occurrences(read_file("runs"), format_text("end %d\n", workers->pid[i])) >= 3)
                return workers->pid[i];
}

static void singleton_task_never_overlaps_across_crash_and_reload(void **)
{
    setenv("TASK_LOG", get_temp_path("runs"), true);
    struct server cluster = start_cluster(get_fixture_path("native_app"), 3, "");
    struct pid_list workers = get_worker_pids("web", "serving");
    pid_t first = wait_for_task_runs(&workers, 0);
    kill(first, SIGKILL);
    WAIT_UNTIL(get_app_number("web", "restarts") == 1);
    workers = wait_for_serving("web", 3);
    wait_for_task_runs(&workers, first);
    run_drover_ok("upgrade");
    run_drover_ok("reload web");
    workers = wait_for_serving("web", 3);
    wait_for_task_runs(&workers, 0);
    stop_primary(cluster.pid);
    assert_runs_never_overlap(read_file("runs"));
}

static void broadcast_reaches_every_other_worker(void **)
{
    struct server cluster = start_cluster(get_fixture_path("native_app"), 3, "");
    struct pid_list workers = get_worker_pids("web", "serving");
    struct connection *sender = connect_to_worker(cluster, workers.pid[0]);
    http_request(sender, "/flood?count=5");
    for (int i = 1; i < 3; i++) {
        TEST_CASE("slot %d", i);
        struct connection *sibling = connect_to_worker(cluster, workers.pid[i]);
        WAIT_UNTIL(strcmp(http_request(sibling, "/received").body, "0 1 2 3 4 ") == 0);
        http_close(sibling);
    }
    assert_string_equal(http_request(sender, "/received").body, "");
}

static void demo_broadcasts_and_runs_periodic_task(void **)
{
    struct server cluster = start_cluster("drover-demo", 2, "");
    struct pid_list workers = get_worker_pids("web", "serving");
    http_request(connect_to_worker(cluster, workers.pid[0]), "/broadcast?text=good+news");
    struct connection *sibling = connect_to_worker(cluster, workers.pid[1]);
    WAIT_UNTIL(strstr(http_request(sibling, "/heard").body, "heard: good news\n"));
    WAIT_UNTIL(!strstr(http_request(sibling, "/ticks").body, "ticked 0 times"));
}

static void lagging_worker_receives_missed_broadcast_count(void **)
{
    struct server cluster = start_cluster(get_fixture_path("native_app"), 2, "");
    struct pid_list workers = get_worker_pids("web", "serving");
    struct connection *sender = connect_to_worker(cluster, workers.pid[0]);
    struct connection *sibling = connect_to_worker(cluster, workers.pid[1]);
    long before = get_process_status_field(cluster.pid, "VmHWM");
    kill(workers.pid[1], SIGSTOP);

    /* The sender's own queue is bounded too. */
    kill(cluster.pid, SIGSTOP);
    long sent = http_request(sender, "/flood?count=100000").pid, batch_count = 1;
    kill(cluster.pid, SIGCONT);
    assert_in_range(sent, 1000, 2000);
    for (; sent < 10000; batch_count++)
        sent = http_request(sender, "/flood?count=500").pid;
    assert_growth_below(cluster.pid, "VmHWM", before, 3072);

    kill(workers.pid[1], SIGCONT);
    WAIT_UNTIL(http_request(sibling, "/missed").pid +
                   count_occurrences(http_request(sibling, "/received").body, " ") >=
               sent);
    assert_in_range(http_request(sibling, "/missed").pid, 5000, sent + batch_count - 500);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void app_metrics_sum_over_workers_and_reloads(void **)
{
    struct server cluster = start_cluster("drover-demo", 2, "--dispatch round-robin");
    assert_true(isnan(get_metric("demo_orders_total")));
    struct pid_list workers = get_worker_pids("web", "serving");
    for (int i = 0; i < 6; i++) {
        struct connection *connection = connect_to_worker(cluster, workers.pid[i % 2]);
        http_request(connection, i < 4 ? "/order?euros=10" : "/order?euros=5000");
        http_close(connection);
    }
    /* A scrape waits only briefly for a worker, and then uses its previous report. */
    const char *text;
    WAIT_UNTIL(parse_metric(text = run_drover_ok("metrics"), "demo_last_order_euros") == 10000);
    assert_true(parse_metric(text, "demo_orders_total{size=\"small\"}") == 4);
    assert_true(parse_metric(text, "demo_order_euros_bucket{le=\"10\"}") == 4);
    assert_true(parse_metric(text, "demo_order_euros_bucket{le=\"+Inf\"}") == 6);
    assert_true(parse_metric(text, "demo_order_euros_sum") == 10040);

    /* This request is not scraped before its worker exits. */
    http_get(cluster.port, "/order?euros=200");
    run_drover_ok("reload web");
    wait_for_workers("web", nullptr, 2);
    assert_true(get_metric("demo_orders_total{size=\"large\"}") == 3);
    assert_true(isnan(get_metric("demo_last_order_euros")));
}

static void label_values_are_escaped_and_series_are_bounded(void **)
{
    struct server cluster = start_cluster(get_fixture_path("native_app"), 1, "");
    struct connection *connection = http_connect(cluster.port);
    http_request(connection, "/label?text=a%22%7D%5C%0Ab");
    for (int i = 0; i < 1100; i++)
        http_request(connection, format_text("/label?text=%d", i));
    WAIT_UNTIL(get_metric("seen_total") == 1000);
    assert_contains(run_drover_ok("metrics"), "text=\"a\\\"}\\\\\\nb\"} 1\n");
    wait_for_log("metric seen_total: it has 1,000 series");
}

static void pool_wait_and_loop_lag_are_measured(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "--threadpool-size 1");
    struct connection *first = begin_request(cluster, "/offload?ms=60000"),
                      *second = begin_request(cluster, "/offload?ms=1");
    http_get(cluster.port, "/block?ms=60");
    http_close(first);
    assert_int_equal(http_read(second).status, 200);
    WAIT_UNTIL(get_metric("drover_pool_wait_seconds_sum") >= 0.06);
    WAIT_UNTIL(get_metric("drover_loop_lag_seconds_sum") >= 0.06);
    WAIT_UNTIL(get_metric("drover_request_duration_seconds_sum") >= 0.18);
    assert_true(get_metric("drover_requests_total") == 5);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(offload_responds_503_when_queue_is_full),
        SYSTEM_TEST(job_responds_504_and_stops_after_deadline),
        SYSTEM_TEST(sliced_jobs_share_loop_without_blocking_it),
        SYSTEM_TEST(file_read_is_not_delayed_when_hashes_use_every_thread),
        SYSTEM_TEST(file_is_sent_in_constant_memory),
        SYSTEM_TEST(whole_file_read_fails_above_limit),
        SYSTEM_TEST(streamed_response_waits_for_slow_reader),
        SYSTEM_TEST(upload_is_streamed_in_constant_memory),
        SYSTEM_TEST(body_receiver_can_pause_and_is_notified_of_failure),
        SYSTEM_TEST(singleton_task_never_overlaps_across_crash_and_reload),
        SYSTEM_TEST(broadcast_reaches_every_other_worker),
        SYSTEM_TEST(demo_broadcasts_and_runs_periodic_task),
        SYSTEM_TEST(lagging_worker_receives_missed_broadcast_count),
        SYSTEM_TEST(app_metrics_sum_over_workers_and_reloads),
        SYSTEM_TEST(label_values_are_escaped_and_series_are_bounded),
        SYSTEM_TEST(pool_wait_and_loop_lag_are_measured),
    };
    return RUN_TESTS(tests, argc, argv);
}
