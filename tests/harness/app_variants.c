#include "tests/harness/app_variants.h"

static void for_each_mode(void (*test)(struct test_app *app), size_t mode_count)
{
    static const char *const runtimes[] = { "native", "node" }, *const modes[] = { "reuseport", "round-robin",
                                                                                   "shared" };
    for (size_t i = 0; i < countof(runtimes) * mode_count; i++) {
        struct test_app app = { runtimes[i / mode_count], modes[i % mode_count], reserve_port() };
        TEST_CASE("%s, %s", app.runtime, app.dispatch);
        test(&app);
        if (app.primary_pid)
            stop_primary(app.primary_pid);
    }
}

void for_each_test_app(void (*test)(struct test_app *app))
{
    for_each_mode(test, 2);
}

void for_each_test_app_with_shared(void (*test)(struct test_app *app))
{
    for_each_mode(test, 3);
}

const char *test_app_get_program(const struct test_app *app)
{
    return strcmp(app->runtime, "node") == 0 ? get_fixture_path("server.js") : get_build_path("drover-demo");
}

const char *test_app_get_gated_program(const struct test_app *app)
{
    return write_file("gated", "#!/bin/sh\nwhile [ -e gate ]; do sleep 0.02; done\nexec %s %s\n",
                      strcmp(app->runtime, "node") == 0 ? "node" : "", test_app_get_program(app));
}

struct pid_list test_app_run(struct test_app *app, int worker_count, const char *flags)
{
    app->primary_pid =
        start_primary("%s --name web --workers %d --dispatch %s --listen 127.0.0.1:%d %s",
                      test_app_get_program(app), worker_count, app->dispatch, app->port, flags);
    return wait_for_serving("web", worker_count);
}

void test_app_write_ini(const struct test_app *app, int worker_count, const char *lines)
{
    write_file("app.ini", "[app web]\ncommand = %s\nworkers = %d\ndispatch = %s\nlisten = 127.0.0.1:%d\n%s\n",
               test_app_get_program(app), worker_count, app->dispatch, app->port, lines);
}

struct pid_list test_app_run_ini(struct test_app *app, int worker_count, const char *lines)
{
    test_app_write_ini(app, worker_count, lines);
    app->primary_pid = start_primary("app.ini");
    return wait_for_serving("web", worker_count);
}

int count_responses_from(int port, int count, pid_t pid)
{
    int response_count = 0;
    for (int i = 0; i < count; i++) {
        struct response response = http_get(port, "/");
        assert_int_equal(response.status, 200);
        response_count += response.pid == pid;
    }
    return response_count;
}
