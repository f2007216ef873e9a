/* Measures time, CPU, memory and throughput. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "tests/bench/bench.h"

double get_time_us(void)
{
    return (double)clock_get_usec(CLOCK_MONOTONIC);
}

double get_cpu_us(pid_t pid)
{
    clockid_t clock;
    return clock_getcpuclockid(pid, &clock) == 0 ? (double)clock_get_usec(clock) : 0;
}

double get_supervisor_cpu_us(const struct server *server)
{
    double total = get_cpu_us(server->primary);
    struct pid_list children = get_children(server->primary);
    for (int i = 0; i < children.count; i++)
        if (strcmp(read_file(format_text("/proc/%d/comm", children.pid[i])), "droverd\n") == 0)
            total += get_cpu_us(children.pid[i]);
    return total;
}

double get_cpu_us_with_children(pid_t pid)
{
    double total = get_cpu_us(pid);
    struct pid_list children = get_children(pid);
    for (int i = 0; i < children.count; i++)
        total += get_cpu_us(children.pid[i]);
    return total;
}

double get_rss_mb(pid_t pid)
{
    return (double)get_process_status_field(pid, "VmRSS") * 1024 / 1e6;
}

static double time_program_ms(const char *variable, char *const argv[])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    char *variables[] = { (char *)variable, (char *)format_text("PATH=%s", getenv("PATH")),
                          "PM2_DISCRETE_MODE=true", "PM2_DISABLE_VERSION_CHECK=true", nullptr };
    pid_t pid;
    int status;
    double start_time = get_time_us();
    assert_int_equal(posix_spawnp(&pid, argv[0], &actions, nullptr, argv, variables), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    double elapsed_us = get_time_us() - start_time;
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(status, 0);
    return elapsed_us / 1000;
}

double measure_median_runtime_ms(int runs, const char *variable, char *const argv[])
{
    double times[101];
    for (int i = 0; i < runs; i++)
        times[i] = time_program_ms(variable, argv);
    return compute_median(times, (size_t)runs);
}

struct throughput run_wrk(int port, const char *path, const char *options)
{
    return run_wrk_at(format_text("http://127.0.0.1:%d%s", port, path), options);
}

static struct throughput parse_wrk_output(const char *output)
{
    const char *rate = strstr(output, "Requests/sec:"), *count = strstr(output, " requests in");
    if (!rate || !count || strstr(output, "Non-2xx"))
        FAIL("unexpected wrk output: %s", output);
    while (count[-1] != ' ')
        count--;
    return (struct throughput){ strtod(strchr(rate, ':') + 1, nullptr), strtod(count, nullptr) };
}

struct throughput run_wrk_at(const char *url, const char *options)
{
    return parse_wrk_output(run_shell_ok("wrk -t1 -c64 -d2s %s '%s'", options, url));
}

void run_wrk_interleaved(const struct server *servers, int count, const char *path, const char *options,
                         struct throughput *results)
{
    enum { TURN_COUNT = 20, TURN_MS = 100 };
    pid_t clients[MAX_INTERLEAVED_SERVERS];
    double active_us[MAX_INTERLEAVED_SERVERS] = {};
    assert_in_range(count, 1, MAX_INTERLEAVED_SERVERS);
    for (int turn = 0; turn < TURN_COUNT; turn++) {
        FOR_EACH_SERVER (i, turn, count) {
            double start_time = get_time_us();
            if (turn == 0)
                clients[i] = start_background("wrk -t1 -c64 -d60s %s 'http://127.0.0.1:%d%s'", options,
                                              servers[i].port, path);
            else
                kill(clients[i], SIGCONT);
            sleep_ms(TURN_MS);
            double client_cpu_percent =
                100 * get_cpu_us(clients[i]) / (active_us[i] + get_time_us() - start_time);
            /* After SIGINT, wrk sends requests until it exits. The parentheses bypass the harness's wait. */
            (kill)(clients[i], turn + 1 < TURN_COUNT ? SIGSTOP : SIGINT);
            if (turn + 1 == TURN_COUNT)
                results[i] = parse_wrk_output(wait_for_exit(clients[i]).out);
            results[i].client_cpu_percent = client_cpu_percent;
            active_us[i] += get_time_us() - start_time;
        }
    }
    for (int i = 0; i < count; i++)
        results[i].per_second = results[i].request_count / active_us[i] * 1e6;
}

void measure_request_rates(const struct server *servers, int count, const char *path, const char *options,
                           struct series *rates)
{
    FOR_EACH_ROUND (round) {
        struct throughput results[MAX_INTERLEAVED_SERVERS];
        run_wrk_interleaved(servers, count, path, options, results);
        for (int i = 0; i < count; i++)
            record_sample(&rates[i], round, results[i].per_second);
    }
}
