/* The T rows: how libdrover's jobs affect the latency of a worker's other clients. */
#include "tests/bench/bench.h"

static double measure_latency_ms(const struct server *server, const char *path)
{
    double start_time = get_time_us();
    assert_int_equal(http_get(server->port, path).status, 200);
    return (get_time_us() - start_time) / 1000;
}

static void send_requests(const struct server *server, const char *path, struct connection **connections,
                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        http_send_get(connections[i] = http_connect(server->port), path);
}

static double measure_max_health_check_ms(const struct server *server, const char *route)
{
    struct connection *job;
    send_requests(server, format_text("/%s?ms=2000", route), &job, 1);
    double max_latency = 0;
    while (!http_wait_readable(job, 5)) {
        double time = measure_latency_ms(server, "/");
        max_latency = MAX(max_latency, time);
    }
    assert_int_equal(http_read(job).status, 200);
    http_close(job);
    return max_latency;
}

static double count_rejected_jobs(const struct server *server)
{
    struct connection *jobs[60];
    send_requests(server, "/offload?ms=200", jobs, countof(jobs));
    int refused = 0;
    for (size_t i = 0; i < countof(jobs); i++) {
        int status = http_read(jobs[i]).status;
        assert_true(status == 200 || status == 503);
        refused += status == 503;
        http_close(jobs[i]);
    }
    return refused;
}

static double measure_file_latency_ms(const struct server *server)
{
    struct connection *hashes[8];
    send_requests(server, "/hash?iterations=10000000", hashes, countof(hashes));
    sleep_ms(50);
    double time = measure_latency_ms(server, "/file");
    for (size_t i = 0; i < countof(hashes); i++)
        http_close(hashes[i]);
    return time;
}

void T1_T3_toolkit(void **)
{
    setenv("DEMO_FILE", write_file("small", "%01024d", 0), true);
    struct server server = start_drover(1, get_build_path("drover-demo"));
    struct series blocking, sliced, offloaded, refused, file;
    FOR_EACH_ROUND (round) {
        record_sample(&blocking, round, measure_max_health_check_ms(&server, "block"));
        record_sample(&sliced, round, measure_max_health_check_ms(&server, "sliced"));
        record_sample(&offloaded, round, measure_max_health_check_ms(&server, "offload"));
        record_sample(&refused, round, count_rejected_jobs(&server));
        record_sample(&file, round, measure_file_latency_ms(&server));
    }
    report_row((struct row){ "T1", "Worst health check during 2 s of sliced computing, ms", "blocking",
                             &blocking, &sliced, VALUE_AT_MOST, 15 });
    report_row(
        (struct row){ "T1", "The same, offloaded", "blocking", &blocking, &offloaded, VALUE_AT_MOST, 15 });
    report_row((struct row){ "T2", "Of 60 jobs at once on 7 threads with a queue of 20, those that get 503",
                             nullptr, nullptr, &refused, WORST_AT_MOST, 33 });
    report_row((struct row){ "T3", "A 1 KB file behind 8 PBKDF2 hashes, ms", nullptr, nullptr, &file,
                             VALUE_AT_MOST, 10 });
}
