/* The row L11: SIGKILL to the primary under load. */
#include "tests/bench/bench.h"

constexpr int KILLS_PER_ROUND = 100 / ROUND_COUNT;

static const char *list_worker_pids(const struct server *server)
{
    return run_server_command(server, "pid web").out;
}

/* Returns the time until a new primary responds. */
static double measure_recovery_ms(const struct server *server)
{
    pid_t primary = get_event_loop_pid(server), successor;
    double start_time = get_time_us();
    kill(primary, SIGKILL);
    SPIN_UNTIL((successor = get_event_loop_pid(server)) > 0 && successor != primary);
    return (get_time_us() - start_time) / 1000;
}

void L11_primary_killed(void **)
{
    static const char *const modes[] = { "reuseport", "round-robin" };
    struct series lost[countof(modes)], replaced = {}, recovery = {};
    expect_primary_crashes();
    for (size_t i = 0; i < countof(modes); i++) {
        struct server server =
            start_drover(2, format_text("%s --dispatch %s", get_fixture_path("server.js"), modes[i]));
        for (int round = 0; round < ROUND_COUNT; round++) {
            const char *worker_pids = list_worker_pids(&server);
            struct traffic *traffic = traffic_start(
                server.port,
                (struct load_options){ .rate = 1000, .mixes_connections = true, .timeout = 5000 });
            for (int kill_count = 0; kill_count < KILLS_PER_ROUND; kill_count++) {
                double duration_ms = measure_recovery_ms(&server);
                recovery.values[round] = MAX(recovery.values[round], duration_ms);
                traffic_wait(traffic, 50);
            }
            record_sample(&lost[i], round, (double)traffic_finish(traffic).lost_count);
            replaced.values[round] += strcmp(list_worker_pids(&server), worker_pids) != 0;
        }
        stop_server(&server);
    }
    report_row((struct row){ "L11", "Lost to 100 kills of the primary, 20 a round", .drover = &lost[0],
                             WORST_AT_MOST, 0, .is_headline = true });
    report_row((struct row){ "L11", "Lost to 100 kills of the primary, `round-robin`", .drover = &lost[1],
                             WORST_AT_MOST, 0 });
    report_row((struct row){ "L11", "Rounds in which a worker's pid changed", .drover = &replaced,
                             WORST_AT_MOST, 0 });
    report_row((struct row){ "L11", "The longest time until a new primary responds, ms", .drover = &recovery,
                             WORST_AT_MOST, 1000 });
}
