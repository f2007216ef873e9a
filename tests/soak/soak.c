/* Injects a seeded mix of faults under load, on all three runtimes. SOAK_SECONDS and SOAK_SEED select the
 * run. */
#include "supervisor/base/procfs.h"
#include "tests/harness/harness.h"

constexpr int REQUEST_RATE = 100;      /* per second, for each load */
constexpr int FAULT_INTERVAL_MS = 400; /* on average */
constexpr int MIN_FAULTS_PER_TEN_MINUTES = 1000;
constexpr int MIN_DROVER_KILLS_PER_TEN_MINUTES = 200;
constexpr int MAX_CONCURRENT_COMMANDS = 3;
constexpr int MEMORY_SAMPLE_COUNT = 10;
constexpr int MAX_KILLS = 8192;
/* A request that a worker had accepted is lost when it is killed. This is the tolerance for matching a
 * reset to a kill time. */
constexpr int KILL_SLACK_US = 250000;
constexpr int UNREPORTED_MS = 200; /* maximum age of a Node worker's last statistics */

static struct soak_app {
    const char *name, *dispatch, *program;
    bool is_plain;
    bool is_blocking; /* its load is integrity_client, whose requests block the loop */
    pid_t integrity_client;
    int port;
    struct traffic *loads[2];
    int64_t kill_times_us[MAX_KILLS];
    int kill_count;
    pid_t frozen_pid;
} apps[] = {
    { "native", "reuseport" },
    { "native-rr", "round-robin" },
    { "node", "reuseport" },
    { "node-rr", "round-robin" },
    { "plain", "reuseport", .is_plain = true },
    { "native-blocking", "shared", .is_blocking = true },
    { "node-blocking", "reuseport", .is_blocking = true },
};

#define FOR_EACH_APP(app) for (struct soak_app * (app) = apps; (app) < apps + countof(apps); (app)++)

static unsigned seed;
static pid_t commands[MAX_CONCURRENT_COMMANDS];
static bool is_primary_replaceable = true;
static int drover_kill_count;

static long get_env_number(const char *name, long default_value)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, nullptr, 10) : default_value;
}

static void write_release(const struct soak_app *app, bool is_broken)
{
    write_file("next.ini",
               "[app %s]\ncommand = %s\ndispatch = %s\nworkers = 2\nlisten = 127.0.0.1:%d\nprobation = "
               "100ms\nmin_uptime = 0\n",
               app->name, is_broken ? "sh -c 'exit 1'" : app->program, app->dispatch, app->port);
    assert_int_equal(rename(get_temp_path("next.ini"), get_temp_path(format_text("%s.ini", app->name))), 0);
}

/* Waits for the oldest command, then starts `drover ARGUMENTS` unless `arguments` is nullptr. Commands
 * overlap each other and the faults, so exit code 1 is allowed. */
static void start_command(const char *arguments)
{
    static size_t next_index;
    pid_t *command = &commands[next_index++ % MAX_CONCURRENT_COMMANDS];
    if (*command)
        assert_in_range(wait_for_exit(*command).status, 0, 1);
    *command = arguments ? start_background("drover %s", arguments) : 0;
}

static void finish_commands(void)
{
    for (int i = 0; i < MAX_CONCURRENT_COMMANDS; i++)
        start_command(nullptr);
}

static pid_t select_random_worker(const struct soak_app *app)
{
    struct pid_list workers = get_worker_pids(app->name, "serving");
    return workers.count ? workers.pid[rand_r(&seed) % workers.count] : 0;
}

static bool kill_worker(struct soak_app *app)
{
    pid_t pid = select_random_worker(app);
    if (pid == 0 || app->kill_count == MAX_KILLS || kill(pid, SIGKILL) < 0)
        return false;
    app->kill_times_us[app->kill_count++] = clock_get_usec(CLOCK_MONOTONIC);
    return true;
}

static bool freeze_worker(struct soak_app *app)
{
    app->frozen_pid = select_random_worker(app);
    return app->frozen_pid && kill(app->frozen_pid, SIGSTOP) == 0;
}

static bool start_reload(struct soak_app *app, bool is_broken)
{
    write_release(app, is_broken);
    start_command(format_text("reload %s", app->name));
    return true;
}

static bool reload_good_release(struct soak_app *app)
{
    return start_reload(app, false);
}

static bool reload_broken_release(struct soak_app *app)
{
    return start_reload(app, true);
}

static bool scale_app(struct soak_app *app)
{
    start_command(format_text("scale %s %d", app->name, 1 + rand_r(&seed) % 3));
    return true;
}

static bool upgrade_primary(struct soak_app *)
{
    if (is_primary_replaceable)
        start_command("upgrade");
    return is_primary_replaceable;
}

static bool kill_primary(struct soak_app *)
{
    if (!is_primary_replaceable)
        return false;
    pid_t pid = get_primary_pid();
    kill(pid, SIGKILL);
    WAIT_UNTIL(!is_process_alive(pid));
    drover_kill_count++;
    return true;
}

static void kill_if_logger(void *is_killed, pid_t pid)
{
    if (strcmp(read_file(format_text("/proc/%d/comm", pid)), "drover-logger\n") == 0)
        *(bool *)is_killed = kill(pid, SIGKILL) == 0;
}

static bool kill_logger(struct soak_app *)
{
    bool is_killed = false;
    procfs_visit_children(get_init_pid(), kill_if_logger, &is_killed);
    drover_kill_count += is_killed;
    return is_killed;
}

static struct {
    const char *name;
    bool (*inject)(struct soak_app *app);
    int count;
} faults[] = {
    { "kills", kill_worker },           { "freezes", freeze_worker },
    { "reloads", reload_good_release }, { "failed reloads", reload_broken_release },
    { "scalings", scale_app },          { "upgrades", upgrade_primary },
    { "primary kills", kill_primary },  { "logger kills", kill_logger },
};

/* On a slow machine, this takes longer than `duration` to reach MIN_FAULTS_PER_TEN_MINUTES. */
static void inject_faults(msec_t duration)
{
    int64_t injected_count = 0;
    for (msec_t next = get_time_ms(), end = next + duration;
         get_time_ms() < end || injected_count * 600000 < MIN_FAULTS_PER_TEN_MINUTES * duration;) {
        struct soak_app *app = &apps[(size_t)rand_r(&seed) % countof(apps)];
        size_t fault = (size_t)rand_r(&seed) % countof(faults);
        if (!faults[fault].inject(app))
            continue;
        faults[fault].count++;
        injected_count++;
        next += rand_r(&seed) % (2 * FAULT_INTERVAL_MS);
        sleep_ms(MAX(next - get_time_ms(), 0));
        if (app->frozen_pid)
            kill(app->frozen_pid, SIGCONT);
        app->frozen_pid = 0;
    }
    finish_commands();
}

static bool is_explained_by_kill(const struct soak_app *app, const struct request_sample *sample)
{
    for (int i = 0; i < app->kill_count && sample->outcome == OUTCOME_RESET; i++)
        if (sample->due_us - KILL_SLACK_US <= app->kill_times_us[i] &&
            app->kill_times_us[i] <= sample->due_us + sample->latency_us + KILL_SLACK_US)
            return true;
    return false;
}

static void check_requests(const struct soak_app *app)
{
    TEST_CASE("%s", app->name);
    int64_t sent = 0, lost = 0;
    for (size_t i = 0; i < countof(app->loads) && app->loads[i]; i++) {
        struct load_summary summary = traffic_finish(app->loads[i]);
        const struct trace *trace = &app->loads[i]->trace;
        for (const struct request_sample *sample = trace->samples; sample < trace->samples + trace->count;
             sample++)
            if (sample->outcome != OUTCOME_OK && !is_explained_by_kill(app, sample))
                FAIL("%s: a request due at %.3f s ended as %s, and no kill explains it", app->name,
                     (double)(sample->due_us - trace->started_us) / 1e6,
                     request_outcome_get_name(sample->outcome));
        sent += summary.sent_count;
        lost += summary.lost_count;
    }
    print_message("%-9s %lld requests, %lld lost to %d kills\n", app->name, (long long)sent, (long long)lost,
                  app->kill_count);
    if (app->is_plain)
        return;
    const char *counter = format_text("drover_requests_total{app=\"%s\"}", app->name);
    int64_t unreported = (int64_t)app->kill_count * 2 * REQUEST_RATE * UNREPORTED_MS / 1000;
    WAIT_UNTIL(get_metric("%s", counter) >= (double)(sent - lost - unreported));
    assert_true(get_metric("%s", counter) <= (double)sent);
}

static void check_request_integrity(const struct soak_app *app)
{
    TEST_CASE("%s", app->name);
    kill(app->integrity_client, SIGTERM);
    struct command_result result = wait_for_exit(app->integrity_client);
    assert_string_equal(result.err, "");
    assert_int_equal(result.status, 0);
    for (char *cursor = strstr(result.out, "reset "); cursor; cursor = strstr(cursor, "reset ")) {
        struct request_sample sample = { .outcome = OUTCOME_RESET };
        sample.due_us = strtoll(cursor + strlen("reset "), &cursor, 10);
        sample.latency_us = strtoll(cursor, &cursor, 10) - sample.due_us;
        if (!is_explained_by_kill(app, &sample))
            FAIL("%s: a connection was reset, and no kill explains it", app->name);
    }
    print_message("%s: %.0f connections migrated from a blocked loop, %d reset by %d kills, %s", app->name,
                  get_metric("drover_blocked_migrations_total{app=\"%s\"}", app->name),
                  count_occurrences(result.out, "reset "), app->kill_count, strstr(result.out, "verified"));
}

/* Returns the primary's anonymous memory in kB once no worker is starting or draining. It trims its heap
 * when a client disconnects, which it may not have done when `drover status` has exited. */
static long measure_primary_memory(void)
{
    FOR_EACH_APP (app)
        WAIT_UNTIL(get_worker_pids(app->name, nullptr).count == get_worker_pids(app->name, "serving").count);
    long min_kb = LONG_MAX;
    for (int i = 0; i < MEMORY_SAMPLE_COUNT; i++) {
        long sample_kb = get_process_status_field(get_primary_pid(), "RssAnon");
        min_kb = MIN(min_kb, sample_kb);
    }
    return min_kb;
}

static void start_apps(void)
{
    write_file("plain.py",
               "import os, http.server as web\n"
               "class Handler(web.BaseHTTPRequestHandler):\n"
               "    def do_GET(self):\n"
               "        self.wfile.write(b'HTTP/1.0 200 OK\\r\\nContent-Length: 3\\r\\n\\r\\nok\\n')\n"
               "web.ThreadingHTTPServer(('127.0.0.1', int(os.environ['PORT'])), Handler).serve_forever()\n");
    FOR_EACH_APP (app) {
        app->port = reserve_port();
        app->program = app->is_plain               ? "python3 plain.py"
                       : strstr(app->name, "node") ? get_fixture_path("server.js")
                                                   : get_build_path("drover-demo");
        write_release(app, false);
        run_drover_ok("start %s.ini", app->name);
    }
}

static void random_faults_lose_only_requests_accepted_by_killed_workers(void **)
{
    msec_t duration = get_env_number("SOAK_SECONDS", 600) * 1000;
    seed = (unsigned)get_env_number("SOAK_SEED", 1);
    expect_primary_crashes();
    start_apps();
    pid_t init = get_init_pid();
    run_drover_ok("stop all");
    int idle_fds = count_process_fds(init), idle_children = procfs_count_children(init);
    run_drover_ok("start all");
    FOR_EACH_APP (app) {
        if (app->is_blocking) {
            app->integrity_client =
                start_background("%s %d 8 %u", get_fixture_path("integrity_client"), app->port, seed);
            continue;
        }
        struct load_options load = { .rate = REQUEST_RATE,
                                     .duration = 2 * duration + 120000,
                                     .max_connections = 8 };
        app->loads[1] = app->is_plain ? nullptr : traffic_start(app->port, load);
        load.new_connections = true;
        load.max_connections = 0;
        app->loads[0] = traffic_start(app->port, load);
    }

    /* A new primary would hide a memory leak, so the second half has none. */
    inject_faults(duration / 2);
    is_primary_replaceable = false;
    inject_faults(duration / 8);
    long memory_before = measure_primary_memory();
    inject_faults(duration * 3 / 8);
    long memory_after = measure_primary_memory();

    for (size_t i = 0; i < countof(faults); i++)
        print_message("%d %s%s", faults[i].count, faults[i].name, i + 1 < countof(faults) ? ", " : "\n");
    print_message("the primary's own memory: %ld kB, then %ld kB\n", memory_before, memory_after);
    FOR_EACH_APP (app)
        (app->is_blocking ? check_request_integrity : check_requests)(app);
    /* In a short run the count varies too much. */
    assert_true(duration < 600000 || drover_kill_count >= MIN_DROVER_KILLS_PER_TEN_MINUTES);
    assert_int_equal(count_occurrences(read_primary_log(), "has taken over its workers"),
                     count_occurrences(read_primary_log(), "was killed by SIGKILL; pid"));
    assert_int_equal(get_init_pid(), init);
    assert_true(memory_after <= memory_before + 128);

    run_drover_ok("stop all");
    WAIT_UNTIL(procfs_count_children(init) == idle_children && count_process_fds(init) <= idle_fds);
    run_drover_ok("kill");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { SYSTEM_TEST(
        random_faults_lose_only_requests_accepted_by_killed_workers) };
    return RUN_TESTS(tests, argc, argv);
}
