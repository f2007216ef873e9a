/* Follows the HTTP/1 exchanges of one server connection from the bytes that a program reads and writes. It
 * does no I/O. Observation may begin in the middle of an exchange, so it synchronizes on the first request
 * that it sees, and again after every parse error. */
#pragma once

#include <llhttp.h>

#include "common/util.h"

constexpr size_t MAX_PIPELINED_REQUESTS = 64;

enum connection_phase {
    CONNECTION_UNOBSERVED,      /* no byte was read or written since observation began */
    CONNECTION_HTTP_IDLE,       /* every request has a complete response */
    CONNECTION_HTTP_ACTIVE,     /* a request or a response is incomplete */
    CONNECTION_RESPONSE_ENDED,  /* the last output looks like the end of a response to an unseen request */
    CONNECTION_UNPARSED_OUTPUT, /* only output was seen, such as the rest of a body */
    CONNECTION_OPAQUE_INPUT,    /* not HTTP/1, and the last transfer was a read */
    CONNECTION_OPAQUE_OUTPUT,   /* not HTTP/1, and the last transfer was a write */
};

/* What may have happened on the connection before observation began. */
struct connection_history {
    bool may_be_idle;          /* the next input may begin a request that is not pipelined */
    bool may_await_response;   /* the next output may begin a response */
    bool is_new;               /* nothing has been transferred */
    bool has_unanswered_input; /* the client sent last */
};

struct http_observer {
    /* Optional. Called when a final response to an observed request is complete. */
    void (*on_response)(struct http_observer *observer, int status, msec_t request_started_at);
    /* A request got a response other than 400, which is also how TLS servers answer plain HTTP. */
    bool has_served_request;

    /* Private */
    enum { OBSERVER_INITIAL, OBSERVER_UNSYNCHRONIZED, OBSERVER_SYNCHRONIZED, OBSERVER_TUNNEL } mode;
    struct connection_history history;
    llhttp_t request_parser, response_parser;
    struct pending_request {
        msec_t started_at;
        uint8_t method;
        bool is_upgrade, is_keep_alive;
    } requests[MAX_PIPELINED_REQUESTS]; /* oldest first */
    size_t request_count;
    msec_t input_at, request_started_at;
    bool is_in_request, is_in_request_head, is_in_response;
    bool is_confirmed; /* no unseen request or response appears to be outstanding */
    /* The connection was observed from its first byte, or for enough complete exchanges without pipelining.
     */
    bool is_framing_proven;
    bool is_exchange_isolated; /* the last request began while no response was known to be outstanding */
    bool is_other_protocol;    /* the connection's first byte was neither HTTP nor a PROXY header */
    unsigned isolated_exchange_count; /* since the last gap */
    unsigned anomaly_count;           /* parse errors and pipelined requests */
    uint64_t unmatched_body_size;     /* output that remains of the response to an unseen request */
    bool is_last_transfer_output, has_opaque_input;
    bool is_parsing_unmatched_response, has_unmatched_response_ended;
};

/* `observer` must not be moved afterwards. */
void http_observer_init(struct http_observer *observer, struct connection_history history);
void http_observer_record_input(struct http_observer *observer, const char *bytes, size_t size, msec_t now);
void http_observer_record_output(struct http_observer *observer, const char *bytes, size_t size);
/* Reports that bytes may have been transferred without being recorded. */
void http_observer_record_gap(struct http_observer *observer);

enum connection_phase http_observer_get_phase(const struct http_observer *observer);
/* Whether part of a request has been read, and no earlier request awaits its response. */
bool http_observer_is_request_incomplete(const struct http_observer *observer);
/* Whether `bytes`, as the next input, would be more than the rest of the current request's body. */
bool http_observer_has_next_request(const struct http_observer *observer, const char *bytes, size_t size);
/* Returns when the oldest request began, if it is complete and its response has not begun. Otherwise 0. */
msec_t http_observer_get_wait_start(const struct http_observer *observer);
/* Whether the next output byte provably begins the response to an observed keep-alive request other than
 * CONNECT, and no later request has been read. */
bool http_observer_is_at_last_response(const struct http_observer *observer);
