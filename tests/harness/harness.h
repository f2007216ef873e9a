/* The test harness: temporary files, ports, child processes, the drover CLI, an HTTP client and load.
 *
 *   static void worker_is_replaced_when_killed(void **)
 *   {
 *       int port = reserve_port();
 *       start_primary("drover-demo --name web --workers 2 --listen 127.0.0.1:%d", port);
 *       struct pid_list before = wait_for_serving("web", 2);
 *       kill(before.pid[0], SIGKILL);
 *       WAIT_UNTIL(get_app_number("web", "restarts") == 1);
 *       assert_int_equal(http_get(port, "/").status, 200);
 *   }
 *
 *   int main(int argc, char **argv)
 *   {
 *       const struct CMUnitTest tests[] = { SYSTEM_TEST(worker_is_replaced_when_killed) };
 *       return RUN_TESTS(tests, argc, argv);
 *   }
 *
 * Run the program from the repository's root. Its argument selects tests by name, with * and ? wildcards.
 *
 * Each test has its own directory and DROVER_HOME. Whatever the harness returns (text, JSON, connections,
 * ports) is valid until the test ends, and the test never frees it. Then every process that the test
 * started is killed, with all its descendants, and the environment is restored. A failed test prints the
 * logs. */
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "supervisor/base/json.h"
#include "supervisor/lab/load_client.h"

/* ---- Tests */

#define SYSTEM_TEST(test) \
    ((struct CMUnitTest){ #test, harness_run_test, harness_setup, harness_teardown, (void *)(test) })
#define RUN_TESTS(tests, argc, argv) harness_main(tests, countof(tests), argc, argv)

/* Fails the test at the caller's line. Unlike fail_msg, it is declared [[noreturn]]. */
#define FAIL(...) harness_fail(__FILE__, __LINE__, __VA_ARGS__)

/* Labels the current case, printf-style, until the end of the enclosing block. Any failure in that block
 * prints the label, after those of enclosing cases. It works in every test that RUN_TESTS runs.
 *
 *   for (size_t i = 0; i < countof(modes); i++) {
 *       TEST_CASE("dispatch %s", modes[i]); */
#define TEST_CASE(...) TEST_CASE_AT_LINE(__LINE__, __VA_ARGS__)

/* Both print the whole `text` when they fail. */
#define assert_contains(text, substring) harness_assert_substring(text, substring, true, __FILE__, __LINE__)
#define assert_not_contains(text, substring) \
    harness_assert_substring(text, substring, false, __FILE__, __LINE__)

/* Long enough for a sanitized build on a busy machine. */
constexpr int DEFAULT_TIMEOUT_MS = 20000;

/* Polls `condition`, and fails the test if it is still false after the timeout. */
#define WAIT_UNTIL(condition) WAIT_UNTIL_WITHIN(DEFAULT_TIMEOUT_MS, condition)
#define WAIT_UNTIL_WITHIN(duration_ms, condition)         \
    for (msec_t start_ms_ = get_time_ms(); !(condition);) \
    harness_poll_delay(start_ms_, duration_ms, #condition, __FILE__, __LINE__)

/* Returns CLOCK_MONOTONIC in milliseconds. */
msec_t get_time_ms(void);
/* Use it only where elapsed time is under test. Otherwise use WAIT_UNTIL. */
void sleep_ms(msec_t duration_ms);

/* Like sprintf, but returns a string that is freed when the test ends. */
PRINTF_LIKE(1) const char *format_text(const char *format, ...);
int count_occurrences(const char *text, const char *substring);
/* Both fail the test instead of returning nullptr. autofree_json takes ownership of the reference. */
json_t *parse_json(const char *text);
json_t *autofree_json(json_t *json);
/* Calls `cleanup(context)` when the test ends, passed or failed. The last one added runs first. */
void add_test_cleanup(void (*cleanup)(void *context), void *context);

/* ---- Files. A relative `name` is resolved against the test's directory. */

/* Returns the absolute path of `name`, or of the test's directory for "". DROVER_HOME is "home". */
const char *get_temp_path(const char *name);
/* Returns the absolute path of "drover", "droverd", "drover-demo" or another file in the build directory. */
const char *get_build_path(const char *name);
/* Returns the absolute path of a fixture: the source for "server.js", and the executable built from
 * tests/fixtures/x.c for "x". */
const char *get_fixture_path(const char *name);
/* Creates or replaces the file and its parent directories, and returns its absolute path. The file is
 * executable if its content starts with "#!". */
PRINTF_LIKE(2) const char *write_file(const char *name, const char *format, ...);
/* Returns "" if the file does not exist. */
const char *read_file(const char *name);
bool file_exists(const char *name);

/* Call it at the start of a test. If the tests run as root, the test's processes then run as nobody, who
 * owns its directory, and get_build_path and get_fixture_path return copies that nobody can read. */
void run_unprivileged(void);

/* Returns a TCP and UDP port below the ephemeral range that no other test program can reserve. */
int reserve_port(void);
/* Reserves `count` consecutive ports, and returns the first. */
int reserve_ports(int count);

/* ---- Processes. A command runs under `sh -c` in the test's directory and in a new session, with the
 * build directory first in PATH and /dev/null as stdin. */

struct command_result {
    int status; /* the exit code, or 128 plus the signal */
    const char *out, *err;
};

/* Runs a shell command and waits for it to exit. */
PRINTF_LIKE(1) struct command_result run_shell(const char *format, ...);
/* As above, but fails the test unless the exit code is 0. Returns stdout. */
PRINTF_LIKE(1) const char *run_shell_ok(const char *format, ...);
/* Starts one program in the background, with `exec`: set variables with setenv or `env A=b PROGRAM`. */
PRINTF_LIKE(1) pid_t start_background(const char *format, ...);
/* Returns a background program's output so far: its stdout, then its stderr. */
const char *get_process_output(pid_t pid);
/* Waits for a background program to exit. */
struct command_result wait_for_exit(pid_t pid);

/* Fails the test if `pid` is -1, 0 or 1: a failed lookup returns 0 or -1, with which kill(2) would signal
 * the process group or every process. With SIGSTOP it returns only after the process has stopped, since
 * until then it can still accept a connection. */
#define kill(pid, signal_number) harness_kill(pid, signal_number, __FILE__, __LINE__)

/* These accept any process, not only a child. A zombie is not alive. */
bool is_process_alive(pid_t pid);
int count_process_fds(pid_t pid);
/* Returns the numeric field `key` of /proc/PID/status, such as "VmRSS" (in kB) or "PPid", or -1 if the
 * process does not exist. */
long get_process_status_field(pid_t pid, const char *key);

/* ---- drover */

/* Runs `drover ARGUMENTS` and waits for it to exit. */
PRINTF_LIKE(1) struct command_result run_drover(const char *format, ...);
/* As above, but fails the test unless the exit code is 0. Returns stdout. */
PRINTF_LIKE(1) const char *run_drover_ok(const char *format, ...);
/* Starts `drover run ARGUMENTS` in the background, and returns its pid without waiting: that of the init
 * process. */
PRINTF_LIKE(1) pid_t start_primary(const char *format, ...);
/* Sends SIGTERM to a primary from start_primary, and asserts that it exits with code 0. */
void stop_primary(pid_t pid);

/* Returns the output of every start_primary of this test, and every *.log file under its DROVER_HOME. */
const char *read_primary_log(void);
#define wait_for_log(substring) WAIT_UNTIL(strstr(read_primary_log(), substring))

/* Each of these sends a new status request. If `app` is nullptr, the first app is used. */

/* Returns the output of `drover status --json`, or nullptr if it fails, as it does until the primary
 * listens. */
json_t *get_status_json(void);
/* The primary runs the event loop. Its parent is the init process, whose pid no crash or upgrade changes. */
pid_t get_primary_pid(void);
pid_t get_init_pid(void);
/* Waits for a logger other than `old`, which may be 0, and returns its pid. */
pid_t wait_for_new_logger(pid_t old);
/* A recovery would hide a crash of the primary, so one fails any test that has not called this. */
void expect_primary_crashes(void);
/* Both return nullptr if there is no such app or worker. If `slot` has two workers, as during a reload,
 * the last is returned. */
json_t *get_app_json(const char *app);
json_t *get_worker_json(const char *app, int slot);
/* Both return the member `key` of the app's JSON object, or -1 and "" if it is absent. */
json_int_t get_app_number(const char *app, const char *key);
const char *get_app_string(const char *app, const char *key);

constexpr int PID_LIST_CAPACITY = 256;
struct pid_list {
    int count;
    pid_t pid[PID_LIST_CAPACITY];
};

/* Returns the workers in `state`, or all if it is nullptr, sorted by slot. "serving" includes stalled
 * workers. */
struct pid_list get_worker_pids(const char *app, const char *state);
/* Returns the pid of the serving or stalled worker in `slot`, or 0. */
pid_t get_serving_pid(const char *app, int slot);
/* Waits until a process other than `old_pid` serves `slot`, and returns its pid. */
pid_t wait_for_replacement(const char *app, int slot, pid_t old_pid);
/* Waits until exactly `count` workers are in `state`. Here "serving" excludes stalled workers. */
struct pid_list wait_for_workers(const char *app, const char *state, int count);
struct pid_list wait_for_serving(const char *app, int count);
bool pid_list_contains(const struct pid_list *pids, pid_t pid);

/* Runs `drover metrics`, and returns the sum of the series that have the selector's name and labels, as in
 * get_metric("drover_requests_total{app=\"web\"}"). Returns NAN, which fails every comparison, if none
 * matches. */
PRINTF_LIKE(1) double get_metric(const char *format, ...);
/* Like get_metric, but reads the Prometheus exposition `text`. */
double parse_metric(const char *text, const char *selector);

/* ---- A blocking HTTP client. It never retries, and times out after DEFAULT_TIMEOUT_MS. */

struct response {
    int status; /* 0 if no complete response arrived */
    int error;  /* if status is 0: ECONNREFUSED, ECONNRESET, EAGAIN (timeout), ENODATA (EOF) or EPROTO */
    const char *headers; /* as "Name: value\n" lines */
    const char *body;
    size_t body_size;
    pid_t pid; /* the number that the body starts with, or 0 */
    bool keep_alive;
};

struct connection {
    int fd;    /* or -1 */
    int error; /* errno of a failed connect or send */
    struct buffer input;
};

/* Both send one request on a new connection: to 127.0.0.1:port, or to an `address` in the syntax of
 * `listen`. */
struct response http_get(int port, const char *path);
struct response http_get_at(const char *address, const char *path);

/* These never return nullptr: see `error`. `source` is nullptr or an IP address, such as "127.0.0.2". */
struct connection *http_connect(int port);
struct connection *http_connect_at(const char *address, const char *source);
/* Sends a GET on a keep-alive connection: http_send_get, then http_read. */
struct response http_request(struct connection *connection, const char *path);
void http_send_get(struct connection *connection, const char *path);
PRINTF_LIKE(2) void http_send(struct connection *connection, const char *format, ...);
void http_send_bytes(struct connection *connection, const void *bytes, size_t size);
/* Reads one response, which may be a 1xx. Any following bytes stay buffered for the next call. */
struct response http_read(struct connection *connection);
/* Returns all bytes up to EOF, unparsed. Fails the test if the peer does not close the connection. */
const char *http_read_to_end(struct connection *connection);
/* Returns whether data or EOF arrives within `timeout`. */
bool http_wait_readable(struct connection *connection, msec_t timeout);
void http_close(struct connection *connection);
/* Returns nullptr if the header is absent. `name` is case-insensitive. */
const char *get_response_header(const struct response *response, const char *name);

/* ---- Load in the background, while the test injects faults. No request is retried.
 *
 *   struct traffic *traffic = traffic_start(port, (struct load){ .rate = 500, .new_connections = true });
 *   run_drover_ok("reload web");
 *   assert_no_requests_lost(traffic_finish(traffic)); */

struct traffic {
    struct load_client *client; /* valid until traffic_finish */
    struct trace trace;         /* valid after traffic_finish */
};

/* Starts sending to 127.0.0.1:port, unless `load` has an address, and returns after the first request
 * completes. The default request timeout is DEFAULT_TIMEOUT_MS. */
struct traffic *traffic_start(int port, struct load_options load);
/* Waits until `count` more requests have succeeded or failed, or the load's duration has elapsed. */
void traffic_wait(struct traffic *traffic, int64_t count);
/* Waits for a few more requests, stops sending, and waits for the pending responses. */
struct load_summary traffic_finish(struct traffic *traffic);
/* Also fails if no request was sent. */
#define assert_no_requests_lost(summary) harness_assert_no_loss(summary, __FILE__, __LINE__)

/* ---- Implementation of the macros above */

/* Two levels, so that __LINE__ is expanded before it is pasted. */
#define TEST_CASE_AT_LINE(line, ...) DECLARE_TEST_CASE(line, __VA_ARGS__)
#define DECLARE_TEST_CASE(line, ...)                                                   \
    [[maybe_unused, gnu::cleanup(harness_leave_case)]] const size_t test_case_##line = \
        harness_enter_case(__VA_ARGS__)
PRINTF_LIKE(1) size_t harness_enter_case(const char *format, ...);
void harness_leave_case(const size_t *outer_length);

int harness_main(const struct CMUnitTest *tests, size_t count, int argc, char **argv);
int harness_setup(void **state);
void harness_run_test(void **state);
int harness_teardown(void **state);
[[noreturn]] PRINTF_LIKE(3) void harness_fail(const char *file, int line, const char *format, ...);
void harness_assert_substring(const char *text, const char *substring, bool is_expected, const char *file,
                              int line);
int harness_kill(pid_t pid, int signal_number, const char *file, int line);
void harness_poll_delay(msec_t start_ms, msec_t timeout, const char *condition, const char *file, int line);
void harness_assert_no_loss(struct load_summary summary, const char *file, int line);
