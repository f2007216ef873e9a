/* A client connection. All connections share one read buffer and one timer, and hold an output buffer only
 * until it is sent, so an idle connection uses no memory beyond its struct. */
#pragma once

#include <sys/queue.h>

#include "worker/src/net/server.h"

/* Backpressure starts at this much unsent output, for the app, or unconsumed input, for the peer. */
constexpr size_t HIGH_WATER_MARK = 64 << 10;

enum activity {
    ACTIVITY_IDLE,           /* between requests, so it can be migrated to another worker */
    ACTIVITY_BUSY,           /* a drain waits for it */
    ACTIVITY_LONG_LIVED,     /* a drain waits only briefly */
    ACTIVITY_ENDLESS_STREAM, /* a response that is marked with drover_never_ends */
    ACTIVITY_EVENT_STREAM,   /* the text/event-stream response to a GET, which may be finite */
    ACTIVITY_EVENT_SOURCE,   /* the same, for a client that reconnects by itself */
};

struct protocol {
    /* Receives all unconsumed input, which may be empty, and does any pending work. Returns the bytes
     * consumed. */
    size_t (*process_input)(struct drover_connection *connection, const char *bytes, size_t size);
    enum activity (*get_activity)(const struct drover_connection *connection);
    void (*describe)(const struct drover_connection *connection, struct buffer *text);
    /* Optional: called when the timeout of connection_set_timeout expires. */
    void (*on_timeout)(struct drover_connection *connection);
    /* Optional: returns whether a request is overdue; see struct worker_totals. */
    bool (*check_overdue)(struct drover_connection *connection);
    /* Optional: may write final output before the worker exits. */
    void (*on_abort)(struct drover_connection *connection);
    /* Called last, and never from within a call by the app. */
    void (*on_closed)(struct drover_connection *connection);
};

/* Output that did not fit in the socket's send buffer. */
struct pending_write {
    uv_write_t request;
    struct buffer bytes;
    size_t remaining_size; /* when `deadline` was set */
    msec_t deadline;
};

struct drover_connection {
    uv_tcp_t tcp;
    LIST_ENTRY(drover_connection) entry;
    TAILQ_ENTRY(drover_connection) scheduled_entry;
    struct worker_listener *listener;
    void *state; /* the protocol's */
    struct buffer input, output;
    struct pending_write *pending_write;
    msec_t deadline;
    int fd;
    bool is_scheduled : 1, is_reading : 1, is_processing : 1;
    bool is_write_quota_used : 1; /* a large write was sent directly in this iteration */
    bool has_received_data : 1;
    bool has_received_eof : 1;
    bool has_state : 1;  /* it is authenticated, so it cannot be migrated */
    bool is_closing : 1; /* accepts no more output, and closes once the rest is sent */
    bool should_linger : 1, is_write_shut_down : 1, is_destroyed : 1;
    unsigned protocol_flags : 8; /* the protocol's */
};

/* Takes ownership of `fd`. */
void connection_open(struct worker_listener *listener, int fd);
/* Like connection_open, for a migrated connection that has been idle for `idle_time` since a response. */
void connection_resume(struct worker_listener *listener, int fd, msec_t idle_time);
/* Lets the block watcher migrate idle connections. It starts with the first keep-alive connection. */
void connections_enable_block_watcher(void);
/* Reads and processes input without waiting for the loop. Returns false if there was none. */
bool connection_read_now(struct drover_connection *connection);
void connection_write(struct drover_connection *connection, const void *bytes, size_t size);
/* Sends the buffered output. Returns true if none remains, so that the caller may write to the socket itself.
 * With `should_coalesce`, the output shares a segment with that write. */
bool connection_begin_direct_write(struct drover_connection *connection, bool should_coalesce);
/* Sends the buffered output, unless the protocol is processing input and may write more. */
void connection_flush(struct drover_connection *connection);
bool connection_is_writable(const struct drover_connection *connection);
/* Has the protocol process `connection` before the loop next sleeps. */
void connection_schedule(struct drover_connection *connection);
/* Closes once all output is sent. With `should_linger`, first reads until EOF for up to LINGER_MS: closing
 * with unread input sends a reset, which may destroy the response. */
void connection_close(struct drover_connection *connection, bool should_linger);
/* Closes immediately. `connection` stays valid until the end of the loop iteration. */
void connection_destroy(struct drover_connection *connection);
/* Sends as much output as the socket accepts, and closes immediately. */
void connection_abort(struct drover_connection *connection);

enum activity connection_get_activity(const struct drover_connection *connection);
void connection_describe(const struct drover_connection *connection, struct buffer *text);

struct drover_connection *connections_get_first(void);
void connections_process_scheduled(void);
bool connections_are_freed(void);

static inline struct drover_connection *connection_get_next(const struct drover_connection *connection)
{
    return LIST_NEXT(connection, entry);
}

/* Whether output waits for the client to read, or a timeout is running for the client's next input. */
static inline bool connection_awaits_client(const struct drover_connection *connection)
{
    return connection->pending_write || connection->deadline != NEVER;
}

static inline int64_t connection_get_limit(const struct drover_connection *connection,
                                           enum drover_limit limit)
{
    return (int64_t)connection->listener->server->limits[limit];
}
