/* Real, unmodified servers on a Unix socket. Each removes, probes or changes the file in its own way. */
#include "tests/harness/harness.h"

static void assert_lifecycle_without_loss(const char *command)
{
    static const char *const steps[] = { "reload web", "scale web 2", "upgrade", "reload web",
                                         "scale web 1" };
    const char *path = get_temp_path("app.sock");
    struct load_options load = { .rate = 100, .new_connections = true };
    assert_int_equal(address_parse(path, &load.address, &(struct error){}), 0);
    setenv("HOME", get_temp_path(""), 1);
    run_shell_ok("cp %s/../apps/servers/web.py .", get_fixture_path(""));
    pid_t primary = start_primary("'%s' --name web -i 1 --min-uptime 30s --probation 200ms", command);
    wait_for_serving("web", 1);
    struct traffic *traffic = traffic_start(0, load);
    for (size_t i = 0; i < countof(steps); i++)
        run_drover_ok("%s", steps[i]);
    assert_no_requests_lost(traffic_finish(traffic));

    pid_t worker = wait_for_serving("web", 1).pid[0];
    run_shell_ok("kill -KILL -%d", worker);
    WAIT_UNTIL(get_serving_pid("web", 0) != worker);
    assert_int_equal(http_get_at(path, "/").status, 200);
    stop_primary(primary);
    assert_not_contains(run_shell_ok("ls -A"), "app.sock");
}

static void gunicorn_loses_no_request(void **)
{
    assert_lifecycle_without_loss("gunicorn -b unix:app.sock web:wsgi");
}

static void uvicorn_loses_no_request(void **)
{
    assert_lifecycle_without_loss("uvicorn --uds app.sock --lifespan off --no-access-log web:asgi");
}

static void puma_loses_no_request(void **)
{
    write_file("config.ru", "run ->(_) { [200, {}, [Process.pid.to_s]] }\n");
    assert_lifecycle_without_loss("puma -q -b unix://app.sock");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(gunicorn_loses_no_request),
        SYSTEM_TEST(uvicorn_loses_no_request),
        SYSTEM_TEST(puma_loses_no_request),
    };
    return RUN_TESTS(tests, argc, argv);
}
