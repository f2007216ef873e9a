/* Input at the limits of docs/limits.md is accepted, and input above them is rejected with the cause. */
#include "supervisor/health/health_http.h"
#include "tests/harness/harness.h"

static const char *repeat_text(const char *part, size_t count)
{
    AUTO_BUFFER struct buffer text = {};
    while (count-- > 0)
        buffer_puts(&text, part);
    return format_text("%s", buffer_get_text(&text));
}

/* Appends `format` to the buffer `text` `count` times, with the index as its argument. */
#define APPEND_NUMBERED(text, count, format) \
    for (int i_ = 0; i_ < (count); i_++)     \
    buffer_printf(text, format, i_)

static void assert_config_rejected(const char *name, const char *text, const char *expected_error)
{
    TEST_CASE("%s", name);
    struct command_result check = run_drover("check %s", write_file(name, "%s", text));
    assert_int_equal(check.status, 1);
    assert_contains(check.err, expected_error);
}

static void assert_limit(const char *at_limit, const char *above_limit, const char *expected_error)
{
    TEST_CASE("%.40s", at_limit);
    run_drover_ok("check %s", write_file("at.ini", "[app a]\ncommand = sleep 1\n%s\n", at_limit));
    assert_config_rejected("past.ini", format_text("[app a]\ncommand = sleep 1\n%s\n", above_limit),
                           expected_error);
}

static void value_is_accepted_at_limit_and_rejected_above_it(void **)
{
    assert_limit(format_text("env.A = %s", repeat_text("x", 128 * 1024 - 3)),
                 format_text("env.A = %s", repeat_text("x", 128 * 1024 - 2)), "limit of 131071 bytes");
    assert_limit(format_text("[app %s]\ncommand = sleep 1", repeat_text("n", 128)),
                 format_text("[app %s]\ncommand = sleep 1", repeat_text("n", 129)), "1 to 128 bytes");
    assert_limit(format_text("schedule = %s10 * * * *", repeat_text("1,", 507)),
                 format_text("schedule = %s1 * * * *", repeat_text("1,", 508)), "at most 1024 characters");
    assert_limit(format_text("listen = /%s", repeat_text("s", 106)),
                 format_text("listen = /%s", repeat_text("s", 107)), "107");
    assert_limit("workers = 4096", "workers = 4097", "4096");
    assert_limit("listen = 80\nsticky = true\nworkers = 256", "listen = 80\nsticky = true\nworkers = 257",
                 "256");
}

static void config_is_rejected_with_too_many_apps_or_values(void **)
{
    AUTO_BUFFER struct buffer apps = {}, values = {};
    APPEND_NUMBERED(&apps, 10001, "[app a%d]\n");
    assert_config_rejected("apps.ini", apps.data, "limit of 10000 apps");
    APPEND_NUMBERED(&values, 10000, "env.A%d = 1\n");
    assert_config_rejected("values.ini", format_text("[app a]\n%s", values.data), "limit of 10000 values");
}

static void config_is_rejected_when_nested_too_deeply(void **)
{
    assert_config_rejected("deep.json", repeat_text("[", 100000), "maximum parsing depth");
    assert_config_rejected("deep.yml", repeat_text("[", 100000), "nested deeper than 64 levels");
    write_file("package.json", "{\"scripts\": {\"start\": \"npm start\"}}");
    assert_config_rejected("loop.ini", "[app a]\ncommand = npm start\n", "without end");
}

static void oversized_saved_state_and_home_path_are_rejected(void **)
{
    run_shell_ok("mkdir -p home; truncate -s 65M home/saved.jsonl");
    struct command_result resurrect = run_drover("resurrect");
    assert_int_equal(resurrect.status, 1);
    assert_contains(resurrect.err, "larger than the limit");
    struct command_result status =
        run_shell("DROVER_HOME=%s/%s drover status", get_temp_path(""), repeat_text("a/", 1950));
    assert_int_equal(status.status, 1);
    assert_contains(status.err, "over 3825 bytes");
}

static void worker_listens_on_at_most_64_addresses(void **)
{
    write_file("many.js",
               "const open = (n) => require('net').createServer().listen(`s${n}`, () => open(n + 1))\n"
               "  .on('error', (error) => console.log(`number ${n}: ${error.code}`));\n"
               "open(1);\n");
    start_primary("many.js -i 1");
    wait_for_log("number 65: EMFILE");
    wait_for_log("at most 64 addresses");
}

static void oversized_notify_message_is_ignored(void **)
{
    write_file("notify.py", "import os, socket, time\n"
                            "out = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)\n"
                            "out.connect('\\0' + os.environ['NOTIFY_SOCKET'][1:])\n"
                            "out.send(b'STOPPING=1\\n'.ljust(4097))\n"
                            "out.send(b'READY=1\\n'.ljust(4096))\n"
                            "time.sleep(600)\n");
    start_primary("notify.py --name web --wait-ready");
    wait_for_serving("web", 1);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void oversized_health_response_is_truncated_and_keeps_its_status(void **)
{
    static const char head[] = "HTTP/1.1 200 OK\r\n\r\n", kibibyte[1024];
    struct health_response response;
    health_response_init(&response);
    assert_true(health_response_parse(&response, head, strlen(head)));
    int accepted_count = 0;
    while (accepted_count < 2048 && health_response_parse(&response, kibibyte, sizeof kibibyte))
        accepted_count++;
    assert_int_equal(accepted_count, 1023);
    assert_int_equal(response.status, 200);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(value_is_accepted_at_limit_and_rejected_above_it),
        SYSTEM_TEST(config_is_rejected_with_too_many_apps_or_values),
        SYSTEM_TEST(config_is_rejected_when_nested_too_deeply),
        SYSTEM_TEST(oversized_saved_state_and_home_path_are_rejected),
        SYSTEM_TEST(worker_listens_on_at_most_64_addresses),
        SYSTEM_TEST(oversized_notify_message_is_ignored),
        SYSTEM_TEST(oversized_health_response_is_truncated_and_keeps_its_status),
    };
    return RUN_TESTS(tests, argc, argv);
}
