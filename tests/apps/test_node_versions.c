/* The preload script depends on Node's private APIs, so the Node runtime's system tests run on each
 * supported Node version. */
#include "tests/harness/harness.h"

static const char *get_node_directory(int major)
{
    const char *directory = get_build_path(format_text("apps/node%d/bin", major));
    if (!file_exists(format_text("%s/node", directory)))
        skip();
    return directory;
}

static void run_node_system_tests(int major)
{
    static const char *const programs[] = { "listen", "sockets", "drain", "diagnostics", "process" };
    AUTO_FREE char *root = getcwd(nullptr, 0);
    setenv("PATH", format_text("%s:%s", get_node_directory(major), getenv("PATH")), 1);
    assert_contains(run_shell_ok("node --version"), format_text("v%d.", major));
    for (size_t i = 0; i < countof(programs); i++) {
        pid_t tests = start_background("env -C '%s' %s", root,
                                       get_build_path(format_text("tests/system/test_node_%s", programs[i])));
        WAIT_UNTIL_WITHIN(6 * DEFAULT_TIMEOUT_MS, !is_process_alive(tests));
        struct command_result outcome = wait_for_exit(tests);
        if (outcome.status != 0)
            FAIL("Node %d:\n%s%s", major, outcome.out, outcome.err);
    }
}

static void system_tests_pass_on_node_18(void **)
{
    run_node_system_tests(18);
}

static void system_tests_pass_on_node_20(void **)
{
    run_node_system_tests(20);
}

static void system_tests_pass_on_node_22(void **)
{
    run_node_system_tests(22);
}

static void system_tests_pass_on_node_24(void **)
{
    run_node_system_tests(24);
}

static void system_tests_pass_on_node_26(void **)
{
    run_node_system_tests(26);
}

static void reload_applies_changed_interpreter(void **)
{
    int port = reserve_port();
    static const int majors[] = { 18, 24 };
    for (size_t i = 0; i < countof(majors); i++) {
        write_file("web.ini",
                   "[app web]\ncommand = %s\ninterpreter = %s/node\nlisten = 127.0.0.1:%d\nprobation = 0\n",
                   get_fixture_path("node_app.js"), get_node_directory(majors[i]), port);
        run_drover_ok("%s web.ini", i == 0 ? "start" : "reload");
        assert_contains(http_get(port, "/facts").body, format_text("node=v%d.", majors[i]));
        assert_contains(run_drover_ok("describe web"), get_node_directory(majors[i]));
    }
}

static void permission_model_disables_only_features_of_addon(void **)
{
    int port = reserve_port();
    start_primary("'%s/node --permission --allow-fs-read=%s %s' --listen 127.0.0.1:%d",
                  get_node_directory(22), get_fixture_path("node_app.js"), get_fixture_path("node_app.js"),
                  port);
    wait_for_serving(nullptr, 1);
    assert_contains(http_get(port, "/facts").body, "options=undefined");
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
    wait_for_log("Stacks and profiles");
    http_request(http_connect(port), "/");
    wait_for_log("Migration of connections from a blocked worker");
    assert_int_equal(count_occurrences(read_primary_log(), "disabled in this worker"), 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(system_tests_pass_on_node_18),
        SYSTEM_TEST(system_tests_pass_on_node_20),
        SYSTEM_TEST(system_tests_pass_on_node_22),
        SYSTEM_TEST(system_tests_pass_on_node_24),
        SYSTEM_TEST(system_tests_pass_on_node_26),
        SYSTEM_TEST(reload_applies_changed_interpreter),
        SYSTEM_TEST(permission_model_disables_only_features_of_addon),
    };
    return RUN_TESTS(tests, argc, argv);
}
