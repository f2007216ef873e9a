/* Learns the protocol of a listener of a stopping worker. It sends an OPTIONS request and, while the response
 * is inconclusive, a line of text and then a TLS ClientHello, each on a new connection. */
#pragma once

#include "supervisor/dispatch/worker_listener.h"
#include "supervisor/health/health_http.h"

enum probed_protocol {
    PROBED_HTTP,  /* HTTP/1 */
    PROBED_TEXT,  /* other text, as from Redis or SMTP */
    PROBED_HTTP2, /* TLS that negotiates HTTP/2 */
    PROBED_OTHER,
};

/* Zero it and set the callback before the first start. */
struct protocol_probe {
    void (*on_result)(struct protocol_probe *probe, enum probed_protocol protocol);
    struct app *app; /* nullptr unless it is running */

    /* Private */
    struct worker *worker;
    const struct listener *listener; /* only compared, since it may be freed */
    enum probe_step { PROBE_STEP_HTTP, PROBE_STEP_LINE, PROBE_STEP_TLS } step;
    bool has_received;
    struct health_response response;
    ev_io watcher;
    ev_timer timeout_timer;
};

/* Does nothing if `probe` is running, or if the worker cannot be reached. */
void protocol_probe_start(struct protocol_probe *probe, struct worker_listener *worker_listener);
void protocol_probe_stop(struct protocol_probe *probe);
