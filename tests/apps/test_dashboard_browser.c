/* Runs the browser tests of tests/apps/dashboard/browser.js against an Express app and Python's http.server.
 */
#include "tests/harness/dashboard.h"

constexpr msec_t BROWSER_TIMEOUT_MS = 600 * 1000;

static void dashboard_passes_the_browser_tests(void **)
{
    int shop_port = reserve_port();
    setenv("SHOP_PORT", format_text("%d", shop_port), 1);
    setenv("SPARE_PORT", format_text("%d", reserve_port()), 1);
    setenv("SUPERVISED_PORT", format_text("%d", reserve_port()), 1);
    setenv("UNSERVED_PORT", format_text("%d", reserve_port()), 1);
    setenv("BROKEN_FILE", get_temp_path("broken"), 1);
    setenv("MARKUP_NAME", "<img src=x onerror=alert(1)> #?&%", 1);
    write_file("shop/README",
               "An app's directory is part of its release, so it must not hold the test's files.\n");
    run_drover_ok("start %s --cwd shop --name shop -i 2 --probation 1s --env PORT=%d",
                  get_build_path("apps/dashboard/shop.js"), shop_port);
    run_drover_ok("start 'python3 -m http.server -b 127.0.0.1 %d' --cwd shop --name files", reserve_port());
    run_drover_ok("start 'sleep 1000' --cwd shop --name \"$MARKUP_NAME\"");
    setenv("DASHBOARD_URL", dashboard_start("").url, 1);
    setenv("READ_ONLY_URL", dashboard_start("--read-only").url, 1);

    pid_t runner =
        start_background("node --test-reporter=spec %s", get_build_path("apps/dashboard/browser.js"));
    WAIT_UNTIL_WITHIN(BROWSER_TIMEOUT_MS, !is_process_alive(runner));
    struct command_result result = wait_for_exit(runner);
    printf("%s%s", result.out, result.err);
    assert_int_equal(result.status, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { SYSTEM_TEST(dashboard_passes_the_browser_tests) };
    return RUN_TESTS(tests, argc, argv);
}
