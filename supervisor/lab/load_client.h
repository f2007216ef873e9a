/* The load client: sends HTTP/1.1 requests to a local address from a background thread.
 *
 *     load_start(&(struct load_options){ .address = address, .rate = 1000 }, &client, err);
 *     ... inject faults ...
 *     load_finish(client, &trace);
 *     struct load_summary summary = trace_summarize(&trace);
 *     trace_deinit(&trace);
 *
 * Requests are never retried. A connection that the server closes between requests is reopened,
 * which does not count as a loss. */
#pragma once

#include "supervisor/config/config.h"
#include "supervisor/lab/trace.h"

constexpr int LOAD_DEFAULT_CONNECTIONS = 64;
constexpr int LOAD_MAX_RATE = 1000000;
constexpr int LOAD_MAX_CONNECTIONS = 10000;
constexpr int LOAD_MAX_REQUESTS = 20000000;
constexpr int LOAD_MAX_HEAD = 64 << 10;
constexpr int LOAD_MAX_BODY = 16 << 20;

/* A zero member selects its default. */
struct load_options {
    struct address address;
    /* Requests per second, on a fixed schedule that is independent of the responses (open loop). 0 selects
     * a closed loop: each connection sends its next request when the previous one completes. */
    int rate;
    bool new_connections; /* one connection per request, instead of keep-alive */
    /* Connections are used round-robin. Default: 64, or 8192 with `new_connections` and a `rate`. */
    int max_connections;
    /* Every second request gets a new connection, as does one that finds the keep-alive connections busy.
     * Then `max_connections` limits only those, and `new_connections` must be false. */
    bool mixes_connections;
    /* Half of the requests pause for this long before their last byte, so that even a fast app has requests
     * in flight. If one succeeds, its due time moves to the end of the pause. */
    msec_t send_pause;
    int source_count; /* source addresses from 127.0.0.1 up, for a sticky app; default 1 */

    msec_t timeout;       /* measured from the request's due time; default 5 s */
    msec_t duration;      /* maximum sending time; default 10 minutes */
    int64_t max_requests; /* default LOAD_MAX_REQUESTS */

    const char *method, *path;  /* default GET / */
    struct string_list headers; /* "Name: value" */
    const char *body;
    size_t body_size;
    int expected_status; /* default: any status below 500 is a success */
};

struct load_client;

/* `load` and the memory that it points to may be freed after this returns. */
[[nodiscard]] int load_start(const struct load_options *load, struct load_client **client, struct error *err);
/* Each returns the number of requests that have succeeded or failed so far. */
int64_t load_get_success_count(const struct load_client *client);
int64_t load_get_lost_count(const struct load_client *client);
/* Returns true once the client is stopped or has reached `duration` or `max_requests`, and has nothing
 * left to send, and every request has completed. */
bool load_is_done(const struct load_client *client);
/* Stops sending, without waiting. */
void load_stop(struct load_client *client);
/* Stops sending, waits until every request has completed, and frees the client. The caller owns `trace`. */
void load_finish(struct load_client *client, struct trace *trace);
/* Frees the client without waiting for responses. Accepts nullptr. */
void load_abort(struct load_client *client);

/* Runs a load until `duration` or `max_requests` is reached. The caller owns `trace`. */
[[nodiscard]] int load_run(const struct load_options *load, struct trace *trace, struct error *err);
