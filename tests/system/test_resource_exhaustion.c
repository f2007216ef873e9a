/* The primary logs the cause and keeps running when it cannot get processes, sockets, socket buffers or
 * memory. SHORTAGE_SEED and SHORTAGE_ROUNDS select another run of the random test. */
#include <fcntl.h>
#include <sys/mman.h>

#include "supervisor/base/procfs.h"
#include "supervisor/runtime/plain/plain.h"
#include "tests/fixtures/preload/shortage.h"
#include "tests/harness/harness.h"

static struct tested_app {
    const char *name, *dispatch;
    int port;
    struct traffic *traffic;
} apps[] = { { "native", "round-robin" }, { "node", "reuseport" }, { "plain", "reuseport" } };

#define FOR_EACH_APP(app) for (struct tested_app * (app) = apps; (app) < apps + countof(apps); (app)++)

static volatile struct shortage *shortage;
static pid_t primary;
static unsigned seed;

static unsigned get_env_number(const char *name, unsigned default_value)
{
    const char *text = getenv(name);
    return text && *text ? (unsigned)strtoul(text, nullptr, 10) : default_value;
}

static void start_apps(void)
{
    const char *repository_root = getcwd((char[PATH_MAX]){}, PATH_MAX);
    run_shell_ok("cc -D_GNU_SOURCE -I '%s' -shared -fPIC '%s' -o shortage.so", repository_root,
                 get_fixture_path("preload/shortage.c"));
    AUTO_CLOSE int fd = open(write_file("shortage", "%*s", (int)sizeof *shortage, ""), O_RDWR);
    shortage = mmap(nullptr, sizeof *shortage, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *shortage = (struct shortage){ .seed = seed };

    const char *programs[] = { get_build_path("drover-demo"), get_fixture_path("server.js"),
                               format_text("%s bind listen", get_fixture_path("plain_server")) };
    FOR_EACH_APP (app) {
        app->port = reserve_port();
        write_file("apps.ini",
                   "%s[app %s]\ncommand = %s\ndispatch = %s\nlisten = 127.0.0.1:%d\nprobation = 0\n"
                   "workers = 1\nfilter_env = LD_PRELOAD\n",
                   read_file("apps.ini"), app->name, programs[app - apps], app->dispatch, app->port);
    }
    const char *options = getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", format_text("%s:verify_asan_link_order=0", options ? options : ""), 1);
    primary = start_background("env LD_PRELOAD=%s SHORTAGE_FILE=%s drover run apps.ini",
                               get_temp_path("shortage.so"), get_temp_path("shortage"));
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        wait_for_serving(app->name, 1);
    }
}

static void inject_failures(enum resource resource, unsigned one_in, unsigned max_burst_length)
{
    shortage->resources[resource].remaining_failures = 0;
    shortage->resources[resource].max_burst_length = max_burst_length;
    shortage->resources[resource].burst_interval = one_in;
}

static void stop_injecting_failures(void)
{
    for (int resource = 0; resource < RESOURCE_COUNT; resource++)
        shortage->resources[resource].burst_interval = 0;
}

static void assert_primary_alive(void)
{
    if (!is_process_alive(primary))
        FAIL("the primary ended with status %d:\n%s", wait_for_exit(primary).status,
             get_process_output(primary));
}

static void start_traffic(void)
{
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        app->traffic = traffic_start(
            app->port, (struct load_options){ .rate = 100, .new_connections = true, .duration = 3600000 });
    }
}

static void finish_traffic(void)
{
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        assert_no_requests_lost(traffic_finish(app->traffic));
    }
}

static void reload_fails_with_cause_when_fork_or_socket_fails(void **)
{
    static const char *const causes[] = { [RESOURCE_PROCESSES] = "fork: Resource temporarily unavailable",
                                          [RESOURCE_SOCKETS] = "Too many open files in system" };
    start_apps();
    start_traffic();
    for (size_t resource = 0; resource < countof(causes); resource++) {
        TEST_CASE("%s", causes[resource]);
        inject_failures(resource, 1, 1);
        FOR_EACH_APP (app) {
            TEST_CASE("%s", app->name);
            struct command_result reload = run_drover("reload %s", app->name);
            assert_int_equal(reload.status, 1);
            assert_contains(reload.err, causes[resource]);
        }
        stop_injecting_failures();
    }
    run_drover_ok("reload all");
    finish_traffic();
    stop_primary(primary);
}

/* Without a second socket, connections still go to the old worker, so its stop signal would abort one. */
static void restart_waits_while_socket_creation_fails(void **)
{
    start_apps();
    pid_t worker = get_serving_pid("plain", 0);
    inject_failures(RESOURCE_SOCKETS, 1, 1);
    pid_t restart = start_background("drover restart plain");
    wait_for_workers("plain", "draining", 1);
    sleep_ms(DRAIN_GRACE_MS + 500);
    assert_true(is_process_alive(worker));
    assert_int_equal(http_get(apps[2].port, "/").pid, worker);
    stop_injecting_failures();
    assert_int_equal(wait_for_exit(restart).status, 0);
    stop_primary(primary);
    assert_int_equal(count_occurrences(get_process_output(primary), "plain: listen on"), 1);
}

static double get_primary_cpu_ms(void)
{
    clockid_t clock;
    assert_int_equal(clock_getcpuclockid(shortage->target_pid, &clock), 0);
    return (double)clock_get_usec(clock) / 1000;
}

static void primary_does_not_spin_during_persistent_exhaustion(void **)
{
    constexpr int EXHAUSTION_MS = 500;
    start_apps();
    for (int resource = 0; resource < RESOURCE_COUNT; resource++) {
        TEST_CASE("resource %d", resource);
        pid_t workers[countof(apps)];
        struct connection *queued[countof(apps)];
        FOR_EACH_APP (app) {
            TEST_CASE("%s", app->name);
            workers[app - apps] = wait_for_serving(app->name, 1).pid[0];
        }
        inject_failures(resource, 1, 1);
        double before = get_primary_cpu_ms();
        FOR_EACH_APP (app) {
            TEST_CASE("%s", app->name);
            kill(workers[app - apps], SIGKILL);
            WAIT_UNTIL(!is_process_alive(workers[app - apps]));
            http_send_get(queued[app - apps] = http_connect(app->port), "/");
        }
        pid_t command = start_background("drover status");
        sleep_ms(EXHAUSTION_MS);
        assert_primary_alive();
        assert_true(get_primary_cpu_ms() - before < EXHAUSTION_MS / 4.0);
        WAIT_UNTIL(shortage->resources[resource].failure_count > 0);
        stop_injecting_failures();
        assert_in_range(wait_for_exit(command).status, 0, 1);
        FOR_EACH_APP (app) {
            TEST_CASE("%s", app->name);
            assert_int_equal(http_read(queued[app - apps]).status, 200);
            http_close(queued[app - apps]);
        }
        run_drover_ok("restart all");
    }
    stop_primary(primary);
    assert_contains(get_process_output(primary), "fork: Resource temporarily unavailable");
    assert_contains(get_process_output(primary), "Too many open files in system");
    assert_contains(get_process_output(primary), "out of memory");
}

static void upgrade_survives_allocation_failures_in_new_program(void **)
{
    seed = get_env_number("SHORTAGE_SEED", 1);
    start_apps();
    start_traffic();
    pid_t worker = get_serving_pid("node", 0);
    for (unsigned one_in = 1; one_in <= 1024; one_in *= 4) {
        TEST_CASE("1 allocation in %u fails", one_in);
        shortage->is_deferred = true;
        inject_failures(RESOURCE_MEMORY, one_in, 1);
        pid_t upgrade = start_background("drover upgrade");
        WAIT_UNTIL(!shortage->is_deferred);
        sleep_ms(50);
        stop_injecting_failures();
        assert_in_range(wait_for_exit(upgrade).status, 0, 1);
        assert_primary_alive();
        assert_int_equal(get_serving_pid("node", 0), worker);
    }
    run_drover_ok("reload all");
    finish_traffic();
    stop_primary(primary);
}

static const char *select_random_command(void)
{
    const char *app = apps[(size_t)rand_r(&seed) % countof(apps)].name;
    const char *commands[] = { format_text("reload %s", app),
                               format_text("scale %s %d", app, 1 + rand_r(&seed) % 2),
                               format_text("restart %s", app),
                               "start 'sleep 600' --name extra --min-uptime 10ms",
                               "delete extra",
                               "metrics",
                               "status --json",
                               "upgrade" };
    return commands[(size_t)rand_r(&seed) % countof(commands)];
}

static void run_round(enum resource resource)
{
    static const unsigned rarity_bits[] = { 2, 2, 4, 13 };
    TEST_CASE("resource %d", resource);
    inject_failures(resource, 1 + (1U << rand_r(&seed) % rarity_bits[resource]), rand_r(&seed) % 2 ? 1 : 10);
    const char *arguments[3];
    pid_t commands[countof(arguments)];
    for (size_t i = 0; i < countof(arguments); i++)
        commands[i] = start_background("drover %s", arguments[i] = select_random_command());
    for (msec_t end = get_time_ms() + 400; get_time_ms() < end; sleep_ms(5))
        if (!is_process_alive(commands[0]) && !is_process_alive(commands[1]) &&
            !is_process_alive(commands[2]))
            break;
    stop_injecting_failures();
    for (size_t i = 0; i < countof(arguments); i++) {
        TEST_CASE("drover %s", arguments[i]);
        struct command_result result = wait_for_exit(commands[i]);
        assert_primary_alive();
        assert_in_range(result.status, 0, 1);
        assert_true(result.status == 0 || *result.err);
    }
}

static void primary_survives_random_failures_during_commands(void **)
{
    seed = get_env_number("SHORTAGE_SEED", 1);
    start_apps();
    run_drover_ok("stop all");
    int idle_fds = count_process_fds(primary), idle_children = procfs_count_children(primary);
    run_drover_ok("start all");
    start_traffic();
    /* Every other round exhausts memory, since allocations are the most frequent calls. */
    for (unsigned round = 0;
         round < get_env_number("SHORTAGE_ROUNDS", 8) || !shortage->resources[RESOURCE_MEMORY].failure_count;
         round++) {
        TEST_CASE("round %u", round);
        run_round(round % 2 ? round / 2 % RESOURCE_MEMORY : RESOURCE_MEMORY);
    }

    run_drover("delete extra");
    run_drover_ok("reload all");
    WAIT_UNTIL((http_get(apps[1].port, "/log"), strstr(get_process_output(primary), "GET /log from")));
    finish_traffic();
    run_drover_ok("stop all");
    WAIT_UNTIL(procfs_count_children(primary) == idle_children && count_process_fds(primary) <= idle_fds);
    stop_primary(primary);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_fails_with_cause_when_fork_or_socket_fails),
        SYSTEM_TEST(restart_waits_while_socket_creation_fails),
        SYSTEM_TEST(primary_does_not_spin_during_persistent_exhaustion),
        SYSTEM_TEST(upgrade_survives_allocation_failures_in_new_program),
        SYSTEM_TEST(primary_survives_random_failures_during_commands),
    };
    return RUN_TESTS(tests, argc, argv);
}
