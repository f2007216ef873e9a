/* Regression tests for input that the fuzz targets found. */
#include "supervisor/client/control_client.h"
#include "tests/harness/plain.h"

static void ini_parser_treats_leading_form_feed_as_whitespace(void **)
{
    write_file("app.ini", "[app web]\ncommand = sleep 600\nmin_uptime = 0\nnice = 1\n\fworkers = 2\n\v\n");
    start_primary("app.ini");
    wait_for_serving("web", 2);
    struct command_result check =
        run_drover("check %s", write_file("bad.ini", "[app a]\nnice = 1\n\fsticky"));
    assert_contains(check.err, "bad.ini:3: expected KEY = VALUE");
}

static json_t *build_app_json(json_t *name, const char *spares)
{
    return json_pack("{so ss ss ss s[ss] s{ss ss ss ss}}", "name", name, "program", "/bin/sleep", "script",
                     "/bin/sleep", "directory", "/", "argv", "sleep", "600", "settings", "runtime", "plain",
                     "cwd", "/", "min_uptime", "0", "spares", spares);
}

static void assert_apply_rejected(json_t *apps, const char *expected_error)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    TEST_CASE("expected error \"%s\"", expected_error);
    struct error err;
    pid_t primary = get_primary_pid();
    assert_int_equal(client_connect(&client, nullptr, &err), 0);
    json_t *request =
        json_pack("{ss ss s{s{} so}}", "do", "apply", "renewal", "nothing", "plan", "source", "apps", apps);
    assert_true(client_request(&client, request, nullptr, nullptr, nullptr, &err) < 0);
    assert_contains(err.text, expected_error);
    assert_int_equal(get_primary_pid(), primary);
    assert_int_equal(json_array_size(json_object_get(get_status_json(), "apps")), 1);
}

static void apply_request_is_rejected_without_effect_when_config_is_invalid(void **)
{
    run_drover_ok("start 'sleep 600' --name first --min-uptime 0");
    assert_apply_rejected(json_pack("[o]", build_app_json(json_array(), "0")), "not resolved");
    assert_apply_rejected(json_pack("[o]", build_app_json(json_string("a"), "2147483647")), "4096");
    assert_apply_rejected(
        json_pack("[oo{}]", build_app_json(json_string("a"), "0"), build_app_json(json_string("a"), "0")),
        "twice");
}

static void reload_replaces_blocking_socket_when_its_file_is_removed(void **)
{
    const char *path = get_temp_path("web.sock");
    run_plain_app("inherit ready", 1, format_text("--socket-activation --probation 0 --listen %s", path));
    assert_int_equal(unlink(path), 0);
    run_drover_ok("reload web");
    assert_int_equal(http_get_at(path, "/").pid, wait_for_serving("web", 1).pid[0]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(ini_parser_treats_leading_form_feed_as_whitespace),
        SYSTEM_TEST(apply_request_is_rejected_without_effect_when_config_is_invalid),
        SYSTEM_TEST(reload_replaces_blocking_socket_when_its_file_is_removed),
    };
    return RUN_TESTS(tests, argc, argv);
}
