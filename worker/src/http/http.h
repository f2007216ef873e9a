/* The HTTP/1.1 protocol. A connection has one request at a time, as its `state`, and none while it is
 * idle. http.c reads requests, request.c has their accessors, and response.c writes responses. */
#pragma once

#include "common/http_parser.h"
#include "worker/src/net/connection.h"

struct request_callback {
    drover_handler *call;
    void *context;
};

struct drover_request {
    struct http_parser parser;
    struct buffer headers; /* of the response */
    struct exchange {
        struct drover_connection *connection; /* nullptr once it is freed or detached */
        int64_t started_at_us;
        uint64_t next_body_threshold; /* the body size at which the stall timeout restarts */
        uint64_t unsent_size;         /* the remainder of the response's Content-Length */
        int status;                   /* 0 until the head is written */
        struct request_callback on_abort, on_writable;
        drover_receiver *receiver; /* nullptr after its last call */
        void *receiver_context;
        /* If set, receives true when the request is freed, possibly inside a callback. */
        bool *freed_flag;
        bool is_owned_by_app; /* the app must finish the request */
        bool is_paused, is_aborted, is_unanswered, awaits_writable;
        bool is_long_lived, is_event_stream, is_chunked, omits_body, should_close;
    } exchange;
};

/* Call it before anything that finishes `request` later. If a head handler starts that, the request must
 * neither be freed when its client disconnects nor be passed to the server's handler. */
static inline void request_mark_owned_by_app(struct drover_request *request)
{
    request->exchange.is_owned_by_app = true;
}

/* Calls `on_writable`, if not nullptr, when the connection accepts output or closes; immediately if it has
 * closed already. */
void request_await_writable(struct drover_request *request, drover_handler *on_writable, void *context);
/* Lets the connection proceed once the response is complete. `request` stays valid until request_finish. */
void request_detach_connection(struct drover_request *request);
/* Records `request` in the statistics, detaches its connection and frees it. */
void request_finish(struct drover_request *request);
