/* The benchmarks of `make bench`. Each row compares drover with a peer, measured alternately in one run;
 * see docs/performance.md. A benchmark is a cmocka test so that the harness cleans up after it. It fails
 * only if it cannot measure, never because of a result. */
#pragma once

#include "tests/harness/harness.h"

/* ---- Results (table.c) */

constexpr int ROUND_COUNT = 5;

/* Round -1 is the warm-up, and is not recorded. */
#define FOR_EACH_ROUND(round) for (int(round) = -1; (round) < ROUND_COUNT; (round)++)

/* Iterates over `count` servers. The first index rotates with `round`, so that no server always follows
 * the same one. */
#define FOR_EACH_SERVER(i, round, count) \
    for (int step_ = 0, (i); (i) = (step_ + (round) + 1) % (count), step_ < (count); step_++)

struct series {
    double values[ROUND_COUNT];
};

void record_sample(struct series *series, int round, double value);
void sort_values(double *values, size_t count);
double compute_median(double *values, size_t count);

enum target_type {
    NO_TARGET,      /* no target */
    RATIO_AT_LEAST, /* drover / peer */
    RATIO_AT_MOST,
    TIMES_FASTER,  /* peer / drover, at least */
    VALUE_AT_MOST, /* drover's median */
    WORST_AT_MOST, /* drover's worst round */
};

struct row {
    const char *id, *measure, *peer_name;
    const struct series *peer, *drover;
    enum target_type target_type;
    double target;
    bool is_headline; /* also printed in the table that opens docs/performance.md */
};

void report_row(struct row row);
/* Prints every row as Markdown. */
void print_table(void);
/* Fails the benchmark if row_names.c has no entry for `id`. */
const char *get_row_name(const char *id);

/* ---- The chart (latency_chart.c) */

constexpr size_t CHART_PERCENTILE_COUNT = 6;

struct latency_curve {
    const char *name;
    struct series latency_us[CHART_PERCENTILE_COUNT];
};

/* Includes the requests that failed. `trace` must not be empty. */
void record_latency_percentiles(struct latency_curve *curve, int round, const struct trace *trace);
/* Writes docs/latency.svg from the medians of the rounds. `title` and the curves' names are not escaped. */
void write_latency_chart(const char *title, const struct latency_curve *curves, size_t count);

/* ---- Servers (servers.c). Each runs until the benchmark ends, with a home and a port of its own. */

struct server {
    int port;
    pid_t primary;   /* the parent of its workers: for drover, the init process */
    const char *cli; /* the command prefix that addresses it: "drover", "pm2" or "supervisorctl" */
    const char *home;
};

/* `arguments` follow `drover run`. The app is named web, and finds its port in PORT. */
struct server start_drover(int workers, const char *arguments);
/* A background primary or daemon with no apps. */
struct server start_drover_daemon(void);
struct server start_pm2_daemon(void);
struct server start_supervisord(const char *programs);
struct server start_pm2(int workers, const char *script, const char *variables);
struct server start_node_cluster(int workers);
struct server start_bare_node(int workers);
struct server start_nginx(int workers);
struct server start_gunicorn(int workers);
/* Creates the file that `nginx` serves as /file, and returns its path. */
const char *create_nginx_file(const struct server *nginx, size_t size);

PRINTF_LIKE(2) struct command_result run_server_command(const struct server *server, const char *format, ...);
void stop_server(const struct server *server);
/* Returns the process that supervises: drover's primary, or else `server->primary`. */
pid_t get_event_loop_pid(const struct server *server);
struct pid_list get_children(pid_t pid);
/* Returns the pid of a worker that responds on the server's port. */
pid_t wait_for_responding_pid(const struct server *server);

/* ---- Measurements (measurements.c) */

double get_time_us(void);
double get_cpu_us(pid_t pid);
double get_cpu_us_with_children(pid_t pid);
/* Includes drover's init process and its primary. */
double get_supervisor_cpu_us(const struct server *server);
double get_rss_mb(pid_t pid);
/* Returns the median run time of `argv` over `runs` runs (at most 101), with `variable` in its
 * environment. */
double measure_median_runtime_ms(int runs, const char *variable, char *const argv[]);

struct throughput {
    double per_second, request_count;
    double client_cpu_percent; /* set only by run_wrk_interleaved */
};
/* wrk -t1 -c64 for two seconds. Fails the benchmark on an error response. */
struct throughput run_wrk(int port, const char *path, const char *options);
struct throughput run_wrk_at(const char *url, const char *options);
constexpr int MAX_INTERLEAVED_SERVERS = 8;
/* Like run_wrk for each of `count` servers. Their wrk processes take turns of 100 ms, so that a change in
 * the machine's speed affects all alike. */
void run_wrk_interleaved(const struct server *servers, int count, const char *path, const char *options,
                         struct throughput *results);
/* Runs all rounds of run_wrk_interleaved, and records each server's requests a second in `rates`. */
void measure_request_rates(const struct server *servers, int count, const char *path, const char *options,
                           struct series *rates);

/* Like WAIT_UNTIL, but polls every 0.5 ms, so that the wait can be timed. */
#define SPIN_UNTIL(condition)                                           \
    for (msec_t start_time_ = get_time_ms(); !(condition); usleep(500)) \
        if (get_time_ms() - start_time_ > 6 * DEFAULT_TIMEOUT_MS)       \
    FAIL("never true: %s", #condition)

/* ---- The supervisor's own cost (overhead.c) */

/* Includes the init process and each of its children except the workers, which run server.js. */
double get_supervisor_rss_mb(const struct server *server);
double measure_pm2_list_ms(const struct server *pm2);
double measure_status_ms(const struct server *drover, const char *program);

/* ---- The rate and CPU use of servers (native.c) */

struct measured_server {
    int port;
    pid_t root_pids[2]; /* or 0 */
    struct series rate, cost, wrk_share;
};

struct measured_server wrap_server(struct server server);
/* Runs wrk against each of `count` servers, for all rounds. */
void measure_servers(struct measured_server *servers, int count, const char *path, const char *options);

/* ---- With no supervisor (unsupervised.c) */

/* Times how long `count` idle drover-demo processes take to exit after SIGTERM. */
double measure_bare_stop_ms(int count);

/* ---- The benchmarks */

/* clang-format off */
#define BENCHMARKS(X) \
    X(L1_reloads_kept_alive) \
    X(L1_a_hundred_reloads) \
    X(L2_reloads_new_connections) \
    X(L2_plain_program) \
    X(L3_reloads_at_speed) \
    X(L4_broken_release) \
    X(L5_only_worker_killed) \
    X(L6_blocked_worker) \
    X(L7_upgrade) \
    X(L11_primary_killed) \
    X(S1_S2_new_connections) \
    X(S3_S9_kept_alive) \
    X(S4_native_kept_alive) \
    X(S5_native_pipelined) \
    X(S6_idle_connections) \
    X(S7_respawn) \
    X(S8_primary_size) \
    X(S10_status) \
    X(S10_S8_npm_package) \
    X(S11_logs) \
    X(S12_start_and_stop) \
    X(S13_idle_cost) \
    X(S14_balance) \
    X(S15_latency_beside_blocks) \
    X(S16_log_search) \
    X(S16_history_chart) \
    X(S17_serve_4_kb) \
    X(S17_serve_70_kb) \
    X(S17_serve_1_mb) \
    X(S18_idle_cost_with_history) \
    X(F1_fastify_keep_alive) \
    X(F1_fastify_new_connections) \
    X(F2_next_keep_alive) \
    X(F2_next_new_connections) \
    X(T1_T3_toolkit) \
    X(G1_many_workers) \
    X(G2_many_apps) \
    X(G3_large_bodies) \
    X(G4_tls) \
    X(G5_many_series) \
    X(G6_large_logs) \
    X(G7_large_config) \
    X(G8_native_large_bodies) \
    X(G9_idle_clients)
/* clang-format on */

#define DECLARE_BENCHMARK(name) void name(void **state);
BENCHMARKS(DECLARE_BENCHMARK)
