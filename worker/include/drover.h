/* libdrover: TCP and HTTP/1.1 servers on one libuv loop. The same program runs under drover or standalone.
 *
 * Call every function from the thread that calls drover_run, unless its comment states otherwise.
 * Functions that return int return 0 or a negative errno. Those that return a new object return NULL if
 * memory allocation fails. The guide is docs/libdrover.md. */
#ifndef DROVER_H
#define DROVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct drover_connection;
struct drover_hold;
struct drover_request;
struct drover_server;
struct uv_loop_s;

/* ---- The worker */

typedef void drover_callback(void *context);

/* Runs the loop until the worker is stopped. Returns the exit status for main: 1 if it could not listen. */
int drover_run(void);
/* Returns the loop, for your own handles. They delay neither a drain nor the exit: see drover_hold. */
struct uv_loop_s *drover_loop(void);

/* The worker becomes ready when drover_run starts or, after drover_defer_ready, when you call
 * drover_ready. */
void drover_defer_ready(void);
void drover_ready(void);

/* `hook` runs once, after the drain. To clean up asynchronously, it must call drover_hold. */
void drover_on_stop(drover_callback *hook, void *context);
/* Prevents a drain from finishing, and drover_run from returning, until drover_release. `reason` must stay
 * valid until then; it is logged if the drain times out. */
struct drover_hold *drover_hold(const char *reason);
void drover_release(struct drover_hold *hold);

/* ---- Servers. They exist until the program exits. */

enum drover_limit {
    DROVER_MAX_HEAD_BYTES,   /* default 32 KiB; a larger head gets status 431 */
    DROVER_MAX_BODY_BYTES,   /* default 1 MiB; a larger body gets status 413 */
    DROVER_HEAD_TIMEOUT_MS,  /* default 10 s from a request's first byte to the end of its head; then 408 */
    DROVER_STALL_TIMEOUT_MS, /* default 60 s for a client that stops sending its body (408) or reading */
    DROVER_IDLE_TIMEOUT_MS,  /* default 75 s between HTTP requests */
};

void drover_limit(struct drover_server *server, enum drover_limit limit, uint64_t value);

/* Listens on `address`: PORT, HOST:PORT, [IPV6]:PORT or unix:PATH. HOST is numeric, or localhost. A
 * failure, immediate or reported later by the primary, is written to stderr and makes drover_run return 1. */
int drover_listen(struct drover_server *server, const char *address);
/* Listens on every `listen` address of the app. If it has none, listens on `fallback`, whose port $PORT
 * overrides. */
int drover_listen_default(struct drover_server *server, const char *fallback);

/* ---- HTTP
 * You own a request from the call of its handler until you call drover_respond, drover_end or drover_fail,
 * immediately or later. Call exactly one of them, even if the client has disconnected. That call frees the
 * request and its strings. */

typedef void drover_handler(struct drover_request *request, void *context);

/* `handler` is called for each request when its body is complete. */
struct drover_server *drover_http_server(drover_handler *handler, void *context);

const char *drover_method(const struct drover_request *request);
/* Returns the path, not decoded, without the query. */
const char *drover_path(const struct drover_request *request);
/* Returns the query, not decoded, without the question mark; "" if there is none. */
const char *drover_query(const struct drover_request *request);
/* Decodes the first query parameter called `name` into `value`. Returns -ENOENT if there is none, or
 * -ERANGE if it does not fit in `size` bytes. */
int drover_parameter(const struct drover_request *request, const char *name, char *value, size_t size);
/* Returns the value of the first header called `name`, compared case-insensitively; or NULL. */
const char *drover_header(const struct drover_request *request, const char *name);
/* Returns the body and stores its length in `size`, which excludes the NUL that follows it. */
const char *drover_body(const struct drover_request *request, size_t *size);
/* Writes the client's address to `text`, such as 192.0.2.1:50000. */
int drover_client(const struct drover_request *request, char *text, size_t size);

/* `handler` runs at most once, if the client stops sending or the connection closes before the response. */
void drover_on_abort(struct drover_request *request, drover_handler *handler, void *context);
bool drover_aborted(const struct drover_request *request);

/* Adds a response header. Returns -EINVAL if `name` or `value` could terminate the line, and for the
 * headers that the library writes: Content-Length, Transfer-Encoding, Date, and Connection unless `value`
 * is "close". */
int drover_add_header(struct drover_request *request, const char *name, const char *value);
/* `status` is from 200 to 599. Copies `body`. */
void drover_respond(struct drover_request *request, int status, const void *body, size_t size);
/* Responds with `status` and its reason phrase. If the head is already sent, closes the connection
 * instead. */
void drover_fail(struct drover_request *request, int status);

/* ---- Streamed responses */

#define DROVER_UNKNOWN_LENGTH UINT64_MAX

/* Sends the head. `on_writable`, if not NULL, runs when you may write: once after this call, and once
 * after each drover_write that returned false. It also runs when the connection closes, so that you can
 * call drover_end. */
void drover_stream(struct drover_request *request, int status, uint64_t length, drover_handler *on_writable,
                   void *context);
/* Copies `bytes`. If it returns false, call drover_end if drover_closed, and otherwise wait for
 * `on_writable`. */
bool drover_write(struct drover_request *request, const void *bytes, size_t size);
/* Returns true once no more output can reach the client. */
bool drover_closed(const struct drover_request *request);
void drover_end(struct drover_request *request);
/* Marks the response as endless, so that a drain ends it early instead of waiting for it. */
void drover_never_ends(struct drover_request *request);

/* ---- Streamed request bodies */

/* `handler` is called for each request that has a body, before the body is read. It may respond, or take
 * ownership with drover_receive, drover_stream, drover_send_file or a job. Otherwise the request goes to
 * the server's handler. */
void drover_on_head(struct drover_server *server, drover_handler *handler);

/* Called for each chunk, then once with `size` 0: the body is complete, or drover_closed is true. */
typedef void drover_receiver(struct drover_request *request, const char *bytes, size_t size, void *context);
/* Takes ownership of `request`. `limit` replaces DROVER_MAX_BODY_BYTES. */
void drover_receive(struct drover_request *request, uint64_t limit, drover_receiver *receiver, void *context);
/* While `paused`, the receiver is not called, and TCP flow control slows the client. */
void drover_pause(struct drover_request *request, bool paused);

/* ---- TCP */

enum drover_event {
    DROVER_OPENED,
    DROVER_DATA,     /* the only event with bytes; suspended while output to the peer is blocked */
    DROVER_WRITABLE, /* after a drover_send that returned false */
    DROVER_ENDED,    /* the peer has sent EOF: close after your last write */
    DROVER_DRAINING, /* the worker is stopping: close as soon as your protocol allows */
    DROVER_CLOSED,   /* always last; the connection is freed */
};

typedef void drover_tcp_handler(struct drover_connection *connection, enum drover_event event,
                                const char *bytes, size_t size, void *context);

struct drover_server *drover_tcp_server(drover_tcp_handler *handler, void *context);
/* Replaces the server's context for this connection. */
void drover_set_context(struct drover_connection *connection, void *context);
int drover_peer(const struct drover_connection *connection, char *text, size_t size);
/* Copies `bytes`. If it returns false, wait for DROVER_WRITABLE. */
bool drover_send(struct drover_connection *connection, const void *bytes, size_t size);
/* Closes `connection` once all output is sent. */
void drover_close(struct drover_connection *connection);

/* ---- Jobs: long computations that do not block the loop
 * A job owns its request, which may be NULL, until `done` runs. `done` runs exactly once, with `result`:
 *   0           the work is complete, and you own the request again;
 *   -EBUSY      the queue was full: the client got 503 with Retry-After (as for -ENOMEM);
 *   -ETIMEDOUT  `timeout_ms`, if not 0, has expired: the client got 504;
 *   -ECANCELED  the client has disconnected.
 * Unless `result` is 0, `request` is NULL. A job that cannot start calls `done` immediately.
 * A drain waits for a job's request, but not for a job without one. */

struct drover_job;

typedef void drover_done(struct drover_request *request, int result, void *context);
/* Runs on another thread. It may call only drover_cancelled, and must not use the request's strings. */
typedef void drover_work(const struct drover_job *job, void *context);
/* Runs on the loop for a fraction of a millisecond. Returns true while work remains. */
typedef bool drover_step(void *context);

/* Call it before the first job. `threads` defaults to threadpool_size, or 4; `queue` to 64 waiting jobs. */
void drover_offload_limits(unsigned threads, unsigned queue);
void drover_offload(struct drover_request *request, uint64_t timeout_ms, drover_work *work, drover_done *done,
                    void *context);
/* Returns true once `job` has timed out or its client has disconnected. */
bool drover_cancelled(const struct drover_job *job);
/* Calls `step` until it returns false. All sliced jobs together use 2 ms of each loop iteration. */
void drover_slice(struct drover_request *request, uint64_t timeout_ms, drover_step *step, drover_done *done,
                  void *context);

/* ---- Files. libuv's threads do whatever needs the disk. */

/* `bytes` is valid only during the call, and is followed by a NUL. `result` is -EFBIG if the file is
 * larger than `limit`. */
typedef void drover_file_handler(int result, const char *bytes, size_t size, void *context);
int drover_read_file(const char *path, size_t limit, drover_file_handler *handler, void *context);
/* Responds with a regular file of any size, or with 404, 403 or 500. `path` is not sanitized. */
void drover_send_file(struct drover_request *request, const char *path);

/* ---- Periodic tasks. They stop when a drain begins, and do not delay it. */

enum drover_where { DROVER_EVERY_WORKER, DROVER_ONE_WORKER };

struct drover_task;

/* Call drover_task_done, immediately or later. Runs that become due before that are skipped. */
typedef void drover_task_handler(struct drover_task *task, void *context);
int drover_every(uint64_t interval_ms, enum drover_where where, drover_task_handler *handler, void *context);
void drover_task_done(struct drover_task *task);

/* ---- Broadcast to the app's other workers. One sender's messages arrive in order. */

enum { DROVER_MAX_TOPIC = 255, DROVER_MAX_MESSAGE = 64 << 10 };

/* Returns -EMSGSIZE above those limits, or -ENOBUFS while this worker has 1 MiB of unsent messages. */
int drover_broadcast(const char *topic, const void *bytes, size_t size);
/* `bytes` is NULL if this worker fell 1 MiB behind; `size` messages, of any topic, are then lost. */
typedef void drover_subscriber(const char *bytes, size_t size, void *context);
int drover_subscribe(const char *topic, drover_subscriber *subscriber, void *context);

/* ---- The app's own metrics. The primary sums them over all workers.
 * An invalid call is logged to stderr and returns NULL, which every function here accepts as a metric.
 * The primary omits, and logs, names that Prometheus does not allow. */

struct drover_metric;

/* A repeated call with the same `name` returns the same metric. */
struct drover_metric *drover_counter(const char *name, const char *help);
struct drover_metric *drover_gauge(const char *name, const char *help);
/* `bounds` are the buckets' upper bounds: up to 64, in increasing order. */
struct drover_metric *drover_histogram(const char *name, const char *help, const double *bounds,
                                       size_t count);
/* Returns the series of `metric` with one more label. Always add labels in the same order. A metric has up
 * to 1,000 series. */
struct drover_metric *drover_label(struct drover_metric *metric, const char *name, const char *value);

/* `metric` is a gauge, or a counter, which ignores a negative `amount`. */
void drover_add(struct drover_metric *metric, double amount);
void drover_set(struct drover_metric *gauge, double value);
void drover_observe(struct drover_metric *histogram, double value);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
