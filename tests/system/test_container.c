/* `drover run` as pid 1 of a PID namespace, as in a container. Nothing is mounted here; tests/vm runs this
 * program again with UNSHARE_FLAGS=--mount-proc, and tests cgroup limits. */
#include "supervisor/base/procfs.h"
#include "tests/harness/harness.h"

#define UNSHARE "unshare --user --map-root-user --pid --fork --kill-child $UNSHARE_FLAGS "

struct container {
    pid_t unshare_pid, init_pid; /* in the test's PID namespace */
    int port, admin_port;
};

static void store_pid(void *result, pid_t pid)
{
    *(pid_t *)result = pid;
}

static struct container run_container(const char *command, const char *flags)
{
    if (run_shell(UNSHARE "true").status != 0)
        skip();
    struct container container = { .port = reserve_port(), .admin_port = reserve_port() };
    container.unshare_pid =
        start_background(UNSHARE "drover run %s --name web --listen 127.0.0.1:%d --admin 127.0.0.1:%d %s",
                         command, container.port, container.admin_port, flags);
    WAIT_UNTIL(http_get(container.admin_port, "/readyz").status == 200);
    procfs_visit_children(container.unshare_pid, store_pid, &container.init_pid);
    assert_true(container.init_pid > 0);
    assert_int_equal(get_init_pid(), 1);
    return container;
}

static void sigterm_fails_readiness_while_app_serves_during_shutdown_delay(void **)
{
    struct container web = run_container("drover-demo", "--shutdown-delay 1h");
    kill(web.init_pid, SIGTERM);
    WAIT_UNTIL(http_get(web.admin_port, "/readyz").status == 503);
    assert_int_equal(http_get(web.port, "/").status, 200);
    assert_int_equal(http_get(web.admin_port, "/livez").status, 200);
}

static void kill_if_primary(void *, pid_t pid)
{
    if (strcmp(read_file(format_text("/proc/%d/comm", pid)), "droverd\n") == 0)
        kill(pid, SIGKILL);
}

static void killed_primary_is_replaced_below_pid_1(void **)
{
    struct container web = run_container("drover-demo", "--workers 1 --dispatch round-robin");
    pid_t worker = http_get(web.port, "/").pid;
    expect_primary_crashes();
    procfs_visit_children(web.init_pid, kill_if_primary, nullptr);
    WAIT_UNTIL(strstr(run_drover("events").out, "has taken over its workers"));
    assert_int_equal(http_get(web.port, "/").pid, worker);
}

static void primary_drains_and_exits_after_shutdown_delay(void **)
{
    struct container web = run_container(get_fixture_path("server.js"), "--workers 2 --shutdown-delay 50ms");
    struct connection *slow = http_connect(web.port);
    http_send_get(slow, "/slow?ms=500");
    kill(web.init_pid, SIGTERM);
    assert_int_equal(http_read(slow).status, 200);
    assert_int_equal(wait_for_exit(web.unshare_pid).status, 0);
}

static void readiness_fails_while_workers_are_stopped(void **)
{
    struct container web = run_container("drover-demo", "--workers 2");
    wait_for_serving("web", 2);
    run_drover_ok("sendSignal STOP web");
    WAIT_UNTIL((http_connect(web.port), http_get(web.admin_port, "/readyz").status == 503));
    assert_int_equal(http_get(web.admin_port, "/livez").status, 200);
    run_drover_ok("sendSignal CONT web");
    WAIT_UNTIL(http_get(web.admin_port, "/readyz").status == 200);
}

static void scrape_covers_every_worker(void **)
{
    struct container web = run_container("drover-demo", "--workers 3 --dispatch round-robin");
    struct pid_list workers = wait_for_serving("web", 3);
    int sent_count = 0;
    for (int i = 0; i < workers.count; i++)
        WAIT_UNTIL((sent_count++, http_get(web.port, "/").pid == workers.pid[i]));
    WAIT_UNTIL(parse_metric(http_get(web.admin_port, "/metrics").body, "drover_requests_total") ==
               sent_count);
    const char *scrape = http_get(web.admin_port, "/metrics").body;
    for (int slot = 0; slot < 3; slot++) {
        TEST_CASE("slot %d", slot);
        assert_true(parse_metric(scrape, format_text("drover_requests_total{slot=\"%d\"}", slot)) > 0);
    }
}

/* The other children include the short-lived writers of releases and of the history. */
static void store_shell_pid(void *result, pid_t pid)
{
    if (strcmp(run_shell("cat /proc/%d/comm", pid).out, "sh\n") == 0)
        *(pid_t *)result = pid;
}

static void orphan_is_reaped_without_restarting_worker(void **)
{
    struct container web = run_container("drover-demo", "");
    pid_t worker = wait_for_serving("web", 1).pid[0];
    run_shell_ok("mkfifo gate && nsenter --target %d --user --pid --preserve-credentials "
                 "sh -c '(read -r _ <gate; exit 3) &'",
                 web.init_pid);
    pid_t orphan = 0;
    procfs_visit_children(web.init_pid, store_shell_pid, &orphan);
    assert_true(orphan > 0);
    run_shell_ok("echo >gate");
    WAIT_UNTIL(get_process_status_field(orphan, "PPid") < 0);
    assert_int_equal(http_get(web.port, "/").pid, worker);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void container_exits_when_app_cannot_start(void **)
{
    if (run_shell(UNSHARE "true").status != 0)
        skip();
    struct command_result result = run_shell(UNSHARE "drover run 'echo no database >&2; exit 3'");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "no database");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(sigterm_fails_readiness_while_app_serves_during_shutdown_delay),
        SYSTEM_TEST(killed_primary_is_replaced_below_pid_1),
        SYSTEM_TEST(primary_drains_and_exits_after_shutdown_delay),
        SYSTEM_TEST(readiness_fails_while_workers_are_stopped),
        SYSTEM_TEST(scrape_covers_every_worker),
        SYSTEM_TEST(orphan_is_reaped_without_restarting_worker),
        SYSTEM_TEST(container_exits_when_app_cannot_start),
    };
    return RUN_TESTS(tests, argc, argv);
}
