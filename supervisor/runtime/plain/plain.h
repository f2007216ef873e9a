/* The state of the plain runtime, and its drain. */
#pragma once

#include "supervisor/base/sockdiag.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/runtime/plain/bind_interception.h"
#include "supervisor/runtime/plain/notify_socket.h"
#include "supervisor/runtime/plain/tracer_client.h"

struct plain_runtime {
    struct bind_interception interception;
    struct notify_socket notify;
    struct tracer_client tracer;
    struct worker_stats stats;

    ev_timer listen_timer; /* when it expires, inherited sockets are assumed to be listening */

    bool is_accept_probe_sent, has_accepted;
    unsigned probed_queue_length; /* at the last poll_accepting */

    bool is_draining;
    msec_t drain_started_at;
    int idle_scan_count; /* consecutive scans that found the worker idle */
};

extern const struct runtime_ops plain_runtime_ops;

/* Returns nullptr if `worker` has another runtime. */
static inline struct plain_runtime *plain_get_runtime(const struct worker *worker)
{
    return worker->runtime == &plain_runtime_ops ? worker->runtime_state : nullptr;
}

/* How long a drain waits if it cannot see all of a worker's connections. */
constexpr msec_t DRAIN_GRACE_MS = 1000;

/* Calls worker_report_drained once the worker's accept queues are empty and no request is pending. */
void plain_begin_drain(struct worker *worker, bool should_migrate);
