/* The service under cgroup limits, and with a full disk. */
#include "tests/vm/guest.h"

static void auto_worker_count_follows_cpu_quota(void **)
{
    static const char ini[] = "[app web]\ncommand = drover-demo\nworkers = auto\n";
    clean_guest();
    start_service(ini, "CPUQuota=100%");
    assert_int_equal(get_app_number("web", "count"), 1);
    set_unit_lines("CPUQuota=150%");
    run_shell_ok("systemctl reload drover");
    wait_for_serving("web", 2);
}

static void autoscaling_stays_within_cpu_quota(void **)
{
    clean_guest();
    start_service("[app web]\ncommand = drover-demo\nworkers = 1..4\nlisten = 127.0.0.1:80\n",
                  "CPUQuota=200%");
    traffic_start(
        80, (struct load_options){ .path = "/block?ms=20", .new_connections = true, .max_connections = 32 });
    WAIT_UNTIL_IN_GUEST(get_app_number("web", "count") == 2);
    sleep_ms(8000);
    assert_int_equal(get_app_number("web", "count"), 2);
    set_unit_lines("CPUQuota=300%");
    WAIT_UNTIL_IN_GUEST(get_app_number("web", "count") == 3);
}

static void oom_kill_of_one_worker_does_not_affect_others(void **)
{
    clean_guest();
    run_shell_ok("mkfifo /srv/gate");
    pid_t primary = start_service(
        DEMO_APP "[app hog]\ncommand = read -r _ </srv/gate && exec tail /dev/zero\n", "MemoryMax=100M");
    pid_t worker = get_serving_pid("web", 0);
    struct traffic *traffic = start_steady_traffic(80, "/");
    run_shell_ok("echo >/srv/gate");
    WAIT_UNTIL_IN_GUEST(get_app_number("hog", "restarts") == 1);
    assert_contains(read_file("/sys/fs/cgroup/system.slice/drover.service/memory.events"), "oom_kill 1\n");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(get_number_property("drover", "MainPID"), primary);
    assert_int_equal(get_serving_pid("web", 0), worker);
}

/* Waits until `app` has `count` recorded crashes, and returns the latest. */
static const json_t *wait_for_crash(const char *app, size_t count)
{
    /* A query starts an import in the service's cgroup, so it waits until the memory is free again. */
    WAIT_UNTIL_IN_GUEST(get_app_number(app, "crashes") == (json_int_t)count);
    const json_t *crashes;
    WAIT_UNTIL_IN_GUEST(
        json_array_size(crashes = parse_json(run_drover_ok("crashes %s --all --json", app))) == count);
    return json_array_get(crashes, 0);
}

static void crashes_name_oom_killer_only_for_oom_kills(void **)
{
    clean_guest();
    run_shell_ok("mkfifo /srv/direct /srv/wrapped");
    /* The shell of `wrapped` survives its child, and exits with code 137. */
    start_service("[app direct]\ncommand = read -r _ </srv/direct && exec tail /dev/zero\n"
                  "[app wrapped]\ncommand = read -r _ </srv/wrapped && tail /dev/zero || exit\n",
                  "MemoryMax=100M");
    static const char *const apps[] = { "direct", "wrapped" };
    for (size_t i = 0; i < countof(apps); i++) {
        TEST_CASE("%s", apps[i]);
        run_shell_ok("echo >/srv/%s", apps[i]);
        assert_string_equal(json_get_string(wait_for_crash(apps[i], 1), "cause"), "oom_killer");
        assert_contains(run_drover_ok("crashes %s", apps[i]), "the kernel's OOM killer sent SIGKILL");
    }
    assert_contains(read_file("/sys/fs/cgroup/system.slice/drover.service/memory.events"), "oom_kill 2\n");

    pid_t worker;
    WAIT_UNTIL_IN_GUEST((worker = get_serving_pid("direct", 0)) > 0);
    kill(worker, SIGKILL);
    assert_string_equal(json_get_string(wait_for_crash("direct", 2), "cause"), "signal");
}

static void node_heap_is_capped_at_share_of_memory_limit(void **)
{
    clean_guest();
    write_file("/srv/heap.js",
               "const megabytes = require('v8').getHeapStatistics().heap_size_limit >> 20;\n"
               "require('http').createServer((_, out) => out.end(`${megabytes}`)).listen(80);\n");
    start_service("[app web]\ncommand = /srv/heap.js\nworkers = 2\nlisten = 127.0.0.1:80\n",
                  "MemoryMax=900M");
    /* Two workers and one replacement during a reload get 300 MB each. */
    assert_in_range(strtol(http_get(80, "/").body, nullptr, 10), 200, 300);
}

static void doctor_reports_cpu_quota_and_memory_limit(void **)
{
    clean_guest();
    write_file("/srv/hold.py",
               "import time\nheld = b'x' * (180 << 20)\nprint('holding')\ntime.sleep(1000)\n");
    start_service(DEMO_APP "[app hold]\ncommand = /srv/hold.py\n", "CPUQuota=200%\nMemoryMax=1G");
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover", ""), "holding"));
    const char *findings = run_drover("doctor").out;
    assert_not_contains(findings, "CPU quota");
    assert_not_contains(findings, "memory near its limit");
    set_unit_lines("CPUQuota=100%\nMemoryMax=200M");
    findings = run_drover("doctor").out;
    assert_contains(findings, "more workers than the CPU quota");
    assert_contains(findings, "memory near its limit");
}

static void service_loses_no_request_when_log_disk_is_full(void **)
{
    clean_guest();
    run_shell_ok("mkdir /srv/logs && mount -t tmpfs -o size=64k tmpfs /srv/logs");
    start_service(DEMO_APP "out_file = /srv/logs/web.log\n", "");
    run_shell("cat /dev/zero >/srv/logs/filler");
    struct traffic *traffic = start_steady_traffic(80, "/log");
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover", ""), "No space left"));
    run_shell_ok("systemctl reload drover && rm /srv/logs/filler");
    WAIT_UNTIL_IN_GUEST(strstr(read_file("/srv/logs/web.log"), "GET /log"));
    assert_no_requests_lost(traffic_finish(traffic));
    run_shell_ok("systemctl stop drover && umount /srv/logs");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(auto_worker_count_follows_cpu_quota),
        SYSTEM_TEST(autoscaling_stays_within_cpu_quota),
        SYSTEM_TEST(oom_kill_of_one_worker_does_not_affect_others),
        SYSTEM_TEST(crashes_name_oom_killer_only_for_oom_kills),
        SYSTEM_TEST(node_heap_is_capped_at_share_of_memory_limit),
        SYSTEM_TEST(doctor_reports_cpu_quota_and_memory_limit),
        SYSTEM_TEST(service_loses_no_request_when_log_disk_is_full),
    };
    return RUN_TESTS(tests, argc, argv);
}
