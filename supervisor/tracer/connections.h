/* The client connections of a traced worker: finds them, and feeds their transfers to its observers.
 * It only observes. It never keeps a copy of a socket, since that would delay the program's close(). */
#pragma once

#include "common/address.h"
#include "supervisor/base/sockdiag.h"
#include "supervisor/tracer/exchange_pattern.h"
#include "supervisor/tracer/http2_observer.h"
#include "supervisor/tracer/http_observer.h"
#include "supervisor/tracer/tracee.h"

struct traced_listener {
    struct address address;
    bool has_http;          /* one of its connections has served an HTTP/1 request */
    bool has_text_protocol; /* it answered the probe with text that is not HTTP */
    bool lacks_http2;       /* it did not negotiate HTTP/2 with the probe */
    bool needs_probe;       /* for drain.c */
};

struct traced_connection {
    ino_t inode;
    struct traced_listener *listener;
    struct http_observer http;
    struct http2_observer http2;
    struct exchange_pattern pattern;
    uint64_t output_size;                          /* of all writes that are accounted for */
    msec_t transferred_at;                         /* on tracer_get_time_ms; initially when it was found */
    unsigned read_count, write_count, close_count; /* of calls in progress */
    bool has_read_since_output;
    bool is_last_read_buffered; /* it asked for more than one byte */

    /* For read_probe.c */
    bool is_read_probed, is_reader_woken;

    /* For response_report.c */
    bool is_closed_by_client;  /* its FIN or RST preceded the program's close */
    msec_t counted_request_at; /* the start of the last request that was counted without a response */

    /* For drain.c */
    bool is_prefix_sent, is_goaway_sent;
    struct overwritten_token {
        pid_t thread_id; /* of the write in progress, or 0 */
        size_t offset;
        char original[16];
    } token;
};

struct connections_options {
    pid_t leader_pid, server_pid; /* as for socket_iterator_init */
    struct traced_listener *listeners;
    size_t listener_count;
    /* Called at the entry and at the exit of each write to thread->connection. */
    void (*on_write_entry)(const struct traced_thread *thread);
    void (*on_write_exit)(const struct traced_thread *thread, int64_t result);
    /* Called once the bytes of a write are recorded. */
    void (*on_output)(const struct traced_thread *thread);
    void (*on_response)(struct http_observer *observer, int status, msec_t request_started_at);
    /* Called before the program closes or shuts down `connection`, which is descriptor `fd` of `pid`. */
    void (*on_close_entry)(struct traced_connection *connection, pid_t pid, int fd);
    /* Called after that, and after a write that failed because of a reset. */
    void (*on_close)(struct traced_connection *connection);
};

static inline msec_t tracer_get_time_ms(void)
{
    return clock_get_usec(CLOCK_MONOTONIC) / 1000;
}

/* `options` is not copied. */
void connections_init(const struct connections_options *options);
/* Attaches to each process of the worker that holds a listener or a connection, and calls `visit` for each
 * connection, which is descriptor `fd` of `pid`. Returns 0, or a negative errno if tracing is refused. */
int connections_scan(void (*visit)(struct traced_connection *connection, pid_t pid, int fd),
                     struct error *err);
/* Returns nullptr unless the socket `inode` is a known client connection. */
struct traced_connection *connections_find(ino_t inode);
/* Returns false, and records a gap, if the kernel has counted output on the TCP socket `fd` that was not
 * observed.
 */
bool connection_verify_output(struct traced_connection *connection, int fd);
/* Returns a copy of descriptor `fd` of `pid` that the caller must close at once, or a negative errno if that
 * is no longer `connection`. */
[[nodiscard]] int connection_copy_socket(const struct traced_connection *connection, pid_t pid, int fd);
