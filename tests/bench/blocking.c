/* S15: the latency of fast requests on keep-alive connections, while other requests block event loops. */
#include "tests/bench/bench.h"

constexpr int WORKER_COUNT = 4;
constexpr msec_t ROUND_DURATION_MS = 4000;

void S15_latency_beside_blocks(void **)
{
    enum { PM2, NODE, NATIVE, SERVER_COUNT };
    const char *const names[SERVER_COUNT] = { [NODE] = "Node", [NATIVE] = "native" };
    const struct server servers[SERVER_COUNT] = {
        start_pm2(WORKER_COUNT, get_fixture_path("server.js"), ""),
        start_drover(WORKER_COUNT, get_fixture_path("server.js")),
        start_drover(WORKER_COUNT, get_build_path("drover-demo")),
    };
    struct series latencies[SERVER_COUNT], lost_counts[SERVER_COUNT];
    struct latency_curve curves[SERVER_COUNT] = { { "PM2, Node" }, { "drover, Node" }, { "drover, native" } };
    FOR_EACH_ROUND (round) {
        FOR_EACH_SERVER (i, round, SERVER_COUNT) {
            struct traffic *fast_traffic =
                traffic_start(servers[i].port, (struct load_options){ .rate = 500, .max_connections = 64 });
            traffic_wait(fast_traffic, 64);
            struct traffic *blocking_traffic =
                traffic_start(servers[i].port, (struct load_options){ .rate = 2,
                                                                      .new_connections = true,
                                                                      .path = "/block?ms=200",
                                                                      .duration = ROUND_DURATION_MS });
            traffic_wait(blocking_traffic, INT32_MAX);
            struct load_summary summary = traffic_finish(fast_traffic);
            record_latency_percentiles(&curves[i], round, &fast_traffic->trace);
            record_sample(&latencies[i], round, (double)summary.p99_us / 1000);
            record_sample(&lost_counts[i], round,
                          (double)(summary.lost_count + traffic_finish(blocking_traffic).lost_count));
        }
    }
    write_latency_chart("Latency of fast requests beside two 200 ms blocks a second, 4 workers", curves,
                        SERVER_COUNT);
    for (int i = NODE; i < SERVER_COUNT; i++) {
        report_row((struct row){
            "S15", format_text("p99 of fast requests beside two 200 ms blocks a second, ms: %s", names[i]),
            "PM2", &latencies[PM2], &latencies[i], TIMES_FASTER, 15, .is_headline = i == NODE });
        report_row((struct row){ "S15", format_text("Requests lost meanwhile: %s", names[i]), "PM2",
                                 &lost_counts[PM2], &lost_counts[i], WORST_AT_MOST, 0 });
    }
}
