/* The cause of a crash, the function of a stall, and time arguments. */
#include "supervisor/client/time_argument.h"
#include "supervisor/history/crash_cause.h"
#include "supervisor/history/stall_function.h"
#include "tests/harness/harness.h"

/* A negative `code` is a signal. */
static json_t *classify_crash(int code, const char *stderr_text)
{
    json_t *record =
        autofree_json(json_pack("{si si ss ss}", "pid", 7, code < 0 ? "signal" : "code", abs(code),
                                "description", "(pid 7) ended", "stderr", stderr_text));
    crash_add_cause(record);
    return record;
}

#define NODE_CRASH(message, frame)                                   \
    "/srv/a.js:4\n  throw error;\n  ^\n\n" message "\n    at " frame \
    "\n    at next (node:events:5:2)\n\nNode.js v26.1.0\n"
#define PYTHON_CRASH \
    "Traceback (most recent call last):\n  File \"a.py\", line 3, in main\n    rows[id]\nKeyError: 'id'\n"

static void cause_is_derived_from_each_runtimes_message(void **)
{
    static const struct {
        int code;
        const char *stderr_text, *cause, *reason, *stack;
    } cases[] = {
        { 1, "Error: handled\n    at old (a.js:1:1)\n" NODE_CRASH("TypeError: bad\n  more", "run (a.js:4:9)"),
          "exception", "uncaught exception: TypeError: bad",
          "    at run (a.js:4:9)\n    at next (node:events:5:2)" },
        { 1, "a.js:1\nthrow 'text'\n^\ntext\n(Use `node --trace-uncaught ...`)\n\nNode.js v26.1.0\n",
          "exception", "uncaught exception: text" },
        { 1,
          "a.js:4\nthrow e\n^\n\nError: absent\n    at run (a.js:4:9) {\n  code: 'ENOENT'\n}\n\nNode.js "
          "v26.1.0\n",
          "exception", "uncaught exception: Error: absent", "    at run (a.js:4:9)" },
        { 1, "RangeError: own handler\n    at run (a.js:4:9)\n", "exception",
          "uncaught exception: RangeError: own handler", "    at run (a.js:4:9)" },
        { -SIGABRT,
          "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory\n 1: 0x1\n",
          "heap_exhausted", "V8 heap exhaustion: JavaScript heap out of memory; see --max-old-space-size" },
        { 1, "Traceback (most recent call last):\n  old\nOSError: handled\n" PYTHON_CRASH, "exception",
          "uncaught exception: KeyError: 'id'", "  File \"a.py\", line 3, in main\n    rows[id]" },
        { 1, "Exception in thread \"main\" java.lang.Error: x\n\tat A.main(A.java:3)\n", "exception",
          "uncaught exception: java.lang.Error: x", "\tat A.main(A.java:3)" },
        { 2,
          "panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\ta.go:5\n\ngoroutine 2 [idle]:\nother()\n",
          "panic", "panic: nil map", "goroutine 1 [running]:\nmain.main()\n\ta.go:5" },
        { 101, "thread 'main' panicked at a.rs:2:5:\nbad index\nnote: run with RUST_BACKTRACE=1\n", "panic",
          "panicked at a.rs:2:5: bad index" },
        { -SIGABRT, "a: a.c:3: main: Assertion `n' failed.\n", "abort",
          "aborted: a: a.c:3: main: Assertion `n' failed." },
        { 127, "drover: enter /srv/web: No such file or directory\n", "missing_directory",
          "its directory is missing: /srv/web" },
        /* These messages did not cause the exit. */
        { -SIGKILL, PYTHON_CRASH, "signal", "ended" },
        { 3, PYTHON_CRASH "shutting down\n", "exit", "ended" },
        { 1, "", "exit", "ended" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].stderr_text);
        json_t *record = classify_crash(cases[i].code, cases[i].stderr_text);
        assert_string_equal(json_get_string(record, "cause"), cases[i].cause);
        assert_string_equal(json_get_string(record, "reason"), cases[i].reason);
        assert_string_equal(json_get_string(record, "stack") ?: "", cases[i].stack ?: "");
    }
}

static void oom_kill_takes_precedence_over_stderr(void **)
{
    json_t *record =
        autofree_json(json_pack("{si sb ss}", "code", 137, "is_oom", true, "stderr", PYTHON_CRASH));
    crash_add_cause(record);
    assert_string_equal(json_get_string(record, "cause"), "oom_killer");
    assert_contains(json_get_string(record, "reason"), "OOM killer");
}

static const char *get_signature(const char *stderr_text)
{
    return json_get_string(classify_crash(1, stderr_text), "signature");
}

static void signature_ignores_ids_but_not_the_function(void **)
{
    const char *signature = get_signature(NODE_CRASH("Error: no user 4f2a", "load (/r/1/a.js:4:9)"));
    assert_string_equal(signature, get_signature(NODE_CRASH("Error: no user 77", "load (/r/2/a.js:12:9)")));
    assert_string_not_equal(signature,
                            get_signature(NODE_CRASH("Error: no user 77", "save (/r/1/a.js:4:9)")));
    assert_string_not_equal(signature,
                            get_signature(NODE_CRASH("Error: no order 77", "load (/r/1/a.js:4:9)")));
}

static void stall_is_attributed_to_the_innermost_app_frame(void **)
{
    static const char *const cases[][2] = {
        { "at pbkdf2Sync (node:internal/crypto:8:1)\nat hash (/r/3/a.js:2:35)\nat main (/r/3/a.js:9:1)",
          "hash (a.js)" },
        { "at <anonymous> (file:///srv/a.mjs:12:3)", "<anonymous> (a.mjs:12)" },
        { "    at nanosleep (libc.so.6+0xcf503)\n    at render (server+0x2a10)", "render (server)" },
        { "no code of the app is running: the loop is waiting", "(unknown)" },
        { "", "(unknown)" },
    };
    for (size_t i = 0; i < countof(cases); i++)
        assert_string_equal(json_string_value(autofree_json(stall_find_function(cases[i][0]))), cases[i][1]);
}

static void time_argument_accepts_ages_and_dates(void **)
{
    setenv("TZ", "XXX-2", 1);
    tzset();
    constexpr int64_t HOUR_MS = 3600000;
    constexpr int64_t MIDNIGHT_MS = 1798754400000; /* 2027-01-01 00:00 +02:00 */
    constexpr int64_t NOW_MS = MIDNIGHT_MS + 10 * HOUR_MS;
    static const struct {
        const char *text;
        int64_t expected_ms;
    } cases[] = {
        { "now", NOW_MS },
        { "2h", NOW_MS - 2 * HOUR_MS },
        { "1 day ago", NOW_MS - 24 * HOUR_MS },
        { "today", MIDNIGHT_MS },
        { "yesterday", MIDNIGHT_MS - 24 * HOUR_MS },
        { "03:00", MIDNIGHT_MS + 3 * HOUR_MS },
        { "23:00", MIDNIGHT_MS - HOUR_MS },
        { "2027-01-01", MIDNIGHT_MS },
        { "2027-01-01 03:00:01", MIDNIGHT_MS + 3 * HOUR_MS + 1000 },
        { "2027-01-01T03:00:00.25Z", MIDNIGHT_MS + 5 * HOUR_MS + 250 },
        { "2027-01-01T03:00-01:00", MIDNIGHT_MS + 6 * HOUR_MS },
    };
    int64_t epoch_ms;
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].text);
        assert_true(time_argument_parse(cases[i].text, NOW_MS, &epoch_ms));
        assert_int_equal(epoch_ms, cases[i].expected_ms);
    }
    static const char *const invalid_texts[] = {
        "", "-", "5", "soon", "25:00", "2027-02-30", "2027-01-01 03:00 x"
    };
    for (size_t i = 0; i < countof(invalid_texts); i++) {
        TEST_CASE("%s", invalid_texts[i]);
        assert_false(time_argument_parse(invalid_texts[i], NOW_MS, &epoch_ms));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(cause_is_derived_from_each_runtimes_message),
        SYSTEM_TEST(oom_kill_takes_precedence_over_stderr),
        SYSTEM_TEST(signature_ignores_ids_but_not_the_function),
        SYSTEM_TEST(stall_is_attributed_to_the_innermost_app_frame),
        SYSTEM_TEST(time_argument_accepts_ages_and_dates),
    };
    return RUN_TESTS(tests, argc, argv);
}
