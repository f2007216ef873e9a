/* The metrics and actions of the real @pm2/io and tx2. */
#include "tests/harness/harness.h"

static void assert_actions_reply(int worker_count)
{
    static const char *const libraries[] = { "io", "tx2" };
    for (size_t i = 0; i < countof(libraries); i++) {
        TEST_CASE("%s", libraries[i]);
        const json_t *results = parse_json(run_drover_ok("trigger web %s:pid --json", libraries[i]));
        assert_int_equal(json_array_size(results), worker_count);
        for (int slot = 0; slot < worker_count; slot++)
            assert_int_equal(json_get_integer(json_array_get(results, slot), "reply"),
                             get_serving_pid("web", slot));
        assert_contains(run_drover_ok("trigger web %s:echo", libraries[i]), "web[0]: {\"params\":{}}\n");
    }
    /* Concurrent calls of one action each get their own reply. */
    pid_t clients[4];
    for (size_t i = 0; i < countof(clients); i++)
        clients[i] = start_background("drover trigger web io:echo call%zu", i);
    for (size_t i = 0; i < countof(clients); i++)
        assert_int_equal(count_occurrences(wait_for_exit(clients[i]).out, format_text("\"call%zu\"", i)),
                         worker_count);
    assert_contains(run_drover_ok("trigger web tx2:echo text"), "{\"params\":\"text\"}");
}

static void wait_for_metrics(int worker_count)
{
    WAIT_UNTIL(get_metric("drover_custom_metric{name=\"Queue length\"}") == 12 * worker_count &&
               get_metric("drover_custom_metric{name=\"Pool size\"}") == 7 * worker_count);
}

static void metrics_and_actions_work_across_upgrade_crash_and_reload(void **)
{
    const char *script = get_build_path("apps/pm2-io/app.js");
    const struct {
        const char *command;
        int worker_count;
    } cases[] = {
        { script, 1 },
        { format_text("%s -i 2", script), 2 },
        { format_text("'true && node %s; exit' --runtime node -i 2", script), 2 },
    };
    expect_primary_crashes();
    write_file("app/README", "An app's directory is part of its release.\n");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].command);
        int port = reserve_port(), admin_port = reserve_port(), worker_count = cases[i].worker_count;
        pid_t primary =
            start_primary("%s --cwd app --name web --probation 0 --env PORT=%d --admin 127.0.0.1:%d",
                          cases[i].command, port, admin_port);
        wait_for_serving("web", worker_count);
        for (int request = 0; request < 5; request++)
            assert_int_equal(http_get(port, "/").status, 200);
        wait_for_metrics(worker_count);
        WAIT_UNTIL(get_metric("drover_custom_metric{name=\"Requests \\\"served\\\"\"}") == 5);
        WAIT_UNTIL(get_metric("drover_custom_metric{name=\"Used Heap Size\"}") > 1);
        const char *scrape = http_get(admin_port, "/metrics").body;
        assert_contains(scrape, "name=\"Orders\",unit=\"orders/s\"} ");
        assert_not_contains(scrape, "name=\"Release\"");
        run_shell_ok("promtool check metrics <%s", write_file("scrape", "%s", scrape));
        assert_actions_reply(worker_count);
        const json_t *pm2_env =
            json_object_get(json_array_get(parse_json(run_drover_ok("jlist")), 0), "pm2_env");
        assert_string_equal(
            json_get_string(json_object_get(json_object_get(pm2_env, "axm_monitor"), "Release"), "value"),
            "v1.2.3");
        assert_contains(run_drover_ok("jlist"), "\"action_name\":\"tx2:pid\"");

        run_drover_ok("upgrade");
        wait_for_metrics(worker_count);
        kill(get_primary_pid(), SIGKILL);
        WAIT_UNTIL(json_get_integer(json_object_get(get_status_json(), "primary"), "crashes") == 1);
        wait_for_metrics(worker_count);
        assert_actions_reply(worker_count);
        assert_int_equal(get_app_number("web", "restarts"), 0);

        run_drover_ok("reload web");
        wait_for_metrics(worker_count);
        assert_actions_reply(worker_count);
        stop_primary(primary);
    }
}

static void script_that_loads_the_libraries_still_exits(void **)
{
    const char *modules = get_build_path("apps/pm2-io/node_modules");
    start_primary("%s --name task --no-autorestart",
                  write_file("task.js",
                             "require('%s/@pm2/io').action('a', (reply) => reply({}));\n"
                             "require('%s/tx2').metric('b', () => 1);\n"
                             "setTimeout(console.log, 1500, 'finished');\n",
                             modules, modules));
    wait_for_log("finished");
    WAIT_UNTIL(get_worker_pids("task", nullptr).count == 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(metrics_and_actions_work_across_upgrade_crash_and_reload),
        SYSTEM_TEST(script_that_loads_the_libraries_still_exits),
    };
    return RUN_TESTS(tests, argc, argv);
}
