/* Test setup and teardown, failure reporting, and polling. */
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/harness/internal.h"

constexpr size_t MAX_PRINTED_LOG_BYTES = 12000;

static struct cleanup {
    struct cleanup *next;
    void (*function)(void *context);
    void *context;
} *cleanups;

static const struct CMUnitTest *current_test;
static bool has_passed, are_crashes_expected;

void add_test_cleanup(void (*function)(void *context), void *context)
{
    struct cleanup *cleanup = malloc(sizeof *cleanup);
    if (!cleanup)
        FAIL("out of memory");
    *cleanup = (struct cleanup){ cleanups, function, context };
    cleanups = cleanup;
}

static void run_cleanups(void)
{
    while (cleanups) {
        struct cleanup *cleanup = cleanups;
        cleanups = cleanup->next;
        cleanup->function(cleanup->context);
        free(cleanup);
    }
}

void expect_primary_crashes(void)
{
    are_crashes_expected = true;
}

/* Returns whether the logs contain a sanitizer report or an unexpected crash. Prints them in that case, or if
 * `should_print`. */
static bool check_logs(bool should_print)
{
    AUTO_BUFFER struct buffer logs = {};
    append_log_files("home", true, &logs);
    append_process_output("", true, &logs);
    bool has_report = has_sanitizer_report(buffer_get_text(&logs)) ||
                      (!are_crashes_expected && strstr(buffer_get_text(&logs), "has taken over its workers"));
    size_t skipped =
        !has_report && logs.length > MAX_PRINTED_LOG_BYTES ? logs.length - MAX_PRINTED_LOG_BYTES : 0;
    if (should_print || has_report)
        fprintf(stderr, "%s%s", skipped ? "[...]" : "", buffer_get_text(&logs) + skipped);
    return has_report;
}

/* The test's processes are in other sessions, so neither Ctrl-C nor timeout(1) signals them. */
static void on_interrupt(int signal_number)
{
    kill_all_processes();
    check_logs(true);
    report_failed_case();
    remove_test_directory();
    _exit(128 + signal_number);
}

static void reset_environment(void)
{
    /* A service manager, CI runner or login shell may set these, and they would change a test's result. */
    static const char *const removed_variables[] = {
        "NOTIFY_SOCKET", "INVOCATION_ID",      "JOURNAL_STREAM", "WATCHDOG_USEC", "LISTEN_FDS", "PORT",
        "NODE_OPTIONS",  "UV_THREADPOOL_SIZE", "http_proxy",     "all_proxy",     "ALL_PROXY",
    };
    static char **original;
    if (!original) {
        size_t count = 0;
        while (environ[count])
            count++;
        original = calloc(count + 1, sizeof *original);
        if (!original)
            FAIL("out of memory");
        memcpy(original, environ, count * sizeof *original);
    }
    clearenv();
    for (char **variable = original; *variable; variable++)
        putenv(*variable);
    for (size_t i = 0; i < countof(removed_variables); i++)
        unsetenv(removed_variables[i]);
}

int harness_setup(void **)
{
    has_passed = are_crashes_expected = false;
    /* Daemons and orphans are reparented to this process, so that it can kill them by pid. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigaction(SIGTERM, &(struct sigaction){ .sa_handler = on_interrupt }, nullptr);
    sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_interrupt }, nullptr);
    reset_environment();
    create_test_directory();
    setenv("DROVER_HOME", get_temp_path("home"), 1);
    setenv("PATH", format_text("%s:%s:/usr/sbin", get_build_path(""), getenv("PATH")), 1);
    return 0;
}

void harness_run_test(void **state)
{
    ((CMUnitTestFunction)*state)(state);
    has_passed = true;
}

int harness_teardown(void **)
{
    bool has_report = check_logs(!has_passed);
    kill_all_processes();
    run_cleanups();
    remove_test_directory();
    return has_report ? -1 : 0;
}

/* `*state` starts as the test's original descriptor, which harness_main passes as the initial state. */
static int run_setup(void **state)
{
    current_test = *state;
    *state = current_test->initial_state;
    return current_test->setup_func ? current_test->setup_func(state) : 0;
}

static int run_teardown(void **state)
{
    int result = current_test->teardown_func ? current_test->teardown_func(state) : 0;
    report_failed_case();
    return result;
}

int harness_main(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
    struct rlimit file_limit;
    getrlimit(RLIMIT_NOFILE, &file_limit);
    file_limit.rlim_cur = MAX(file_limit.rlim_cur, MIN(file_limit.rlim_max, 16384));
    setrlimit(RLIMIT_NOFILE, &file_limit);
    umask(022); /* Some tests run the product as another user. */
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    /* cmocka has no failure hook, so every test's teardown is wrapped to report the failed case. */
    AUTO_FREE struct CMUnitTest *wrapped_tests = calloc(count, sizeof *wrapped_tests);
    if (!wrapped_tests)
        abort();
    for (size_t i = 0; i < count; i++)
        wrapped_tests[i] = (struct CMUnitTest){ tests[i].name, tests[i].test_func, run_setup, run_teardown,
                                                (void *)&tests[i] };
    int failed_count = _cmocka_run_group_tests(basename(argv[0]), wrapped_tests, count, nullptr, nullptr);
    run_cleanups();
    return failed_count != 0;
}

void harness_fail(const char *file, int line, const char *format, ...)
{
    FORMAT_ARGUMENTS(message, format);
    fprintf(stderr, "%s\n", message);
    _fail(file, line);
    abort();
}

void harness_assert_substring(const char *text, const char *substring, bool is_expected, const char *file,
                              int line)
{
    if (!text || (strstr(text, substring) != nullptr) != is_expected)
        harness_fail(file, line, "expected %s\"%s\" in:\n%s", is_expected ? "" : "no ", substring,
                     text ? text : "NULL");
}

void harness_poll_delay(msec_t start_ms, msec_t timeout, const char *condition, const char *file, int line)
{
    msec_t elapsed_ms = get_time_ms() - start_ms;
    if (elapsed_ms > timeout)
        harness_fail(file, line, "timed out after %ld ms waiting for: %s", (long)elapsed_ms, condition);
    /* Each poll may spawn a process, so the interval grows with the elapsed time. */
    sleep_ms(MIN(2 + elapsed_ms / 8, 100));
    reap_processes();
}

msec_t get_time_ms(void)
{
    return clock_get_usec(CLOCK_MONOTONIC) / 1000;
}

void sleep_ms(msec_t duration_ms)
{
    struct timespec remaining = { duration_ms / 1000, duration_ms % 1000 * 1000000 };
    while (nanosleep(&remaining, &remaining) < 0 && errno == EINTR) {
    }
}
