/* Helpers shared by the libdrover tests. */
#pragma once

#include <errno.h>

#include "tests/harness/harness.h"

struct server {
    int port;
    pid_t pid; /* of the standalone program, or of the primary */
};

/* Starts a libdrover program without a primary. */
static inline struct server start_standalone(const char *command)
{
    struct server server = { .port = reserve_port() };
    server.pid = start_background("env PORT=%d %s", server.port, command);
    WAIT_UNTIL(http_get(server.port, "/").status == 200);
    return server;
}

/* Expects exit code 0, which in a sanitized build also proves that nothing leaked. */
static inline void stop_standalone(struct server server)
{
    kill(server.pid, SIGTERM);
    assert_int_equal(wait_for_exit(server.pid).status, 0);
}

static inline struct server start_cluster(const char *program, int worker_count, const char *flags)
{
    struct server server = { .port = reserve_port() };
    server.pid = start_primary("%s --name web --workers %d --listen 127.0.0.1:%d --probation 50ms %s",
                               program, worker_count, server.port, flags);
    wait_for_serving("web", worker_count);
    return server;
}

/* Returns a keep-alive connection that `worker` serves. */
static inline struct connection *connect_to_worker(struct server server, pid_t worker)
{
    for (int attempt = 0; attempt < 200; attempt++) {
        struct connection *connection = http_connect(server.port);
        if (http_request(connection, "/").pid == worker)
            return connection;
        http_close(connection);
    }
    FAIL("no connection reached worker %d", worker);
}

/* Sends `text` on a new connection, and reads one response. */
static inline struct response send_raw_request(struct server server, const char *text)
{
    struct connection *connection = http_connect(server.port);
    http_send_bytes(connection, text, strlen(text));
    struct response response = http_read(connection);
    http_close(connection);
    return response;
}

/* Returns whether `pid` is runnable for less than 30 ms of the next 300 ms. Run-queue time counts too,
 * because a spinning process may get little CPU on a busy machine. */
static inline bool is_idle(pid_t pid)
{
    const char *command = format_text("awk '{ print int(($1 + $2) / 1e6) }' /proc/%d/schedstat", pid);
    long before_ms = strtol(run_shell_ok("%s", command), nullptr, 10);
    sleep_ms(300);
    return strtol(run_shell_ok("%s", command), nullptr, 10) - before_ms < 30;
}

/* Asserts that the /proc status field `key` has grown from `before_kb` by at most `limit_kb`.
 * AddressSanitizer's overhead would dominate, so that build allows another 1 GiB. */
static inline void assert_growth_below(pid_t pid, const char *key, long before_kb, long limit_kb)
{
#ifdef __SANITIZE_ADDRESS__
    limit_kb += 1 << 20;
#endif
    assert_in_range(MAX(get_process_status_field(pid, key) - before_kb, 0), 0, limit_kb);
}
