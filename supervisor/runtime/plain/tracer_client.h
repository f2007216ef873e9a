/* The primary's side of one worker's tracer process. See supervisor/tracer/tracer.h. */
#pragma once

#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/spawn.h"
#include "supervisor/runtime/plain/protocol_probe.h"

struct tracer_client {
    struct worker *worker;
    ev_io channel; /* its fd is -1 unless a tracer is running */
    int pidfd;
    struct protocol_probe probe;
    struct address probed_address;
    int start_count;
    struct worker_totals *totals; /* receives the responses that the tracer reports */
    msec_t observation_resumes_at;
    bool is_observing; /* the tracer runs, and has got no "drain" message */
    bool is_refused;
    bool is_http_address_sent;
    bool is_awaiting_idle;
    bool has_reported_idle;
};

extern const struct snapshot_schema tracer_client_schema;

void tracer_client_init(struct tracer_client *client, struct worker *worker, struct worker_totals *totals);
/* Allows the tracer to attach to the worker under Yama's ptrace_scope 1. */
void tracer_client_prepare_spawn(struct spawn_options *spawn);

/* Starts a tracer that drains the worker, unless one is running, tracing was refused, or too many have died.
 */
void tracer_client_start_drain(struct tracer_client *client);
/* Starts or stops a tracer that only counts responses. One that has used its time budget is stopped, and a
 * call after a pause starts another. Has no effect on a drain. */
void tracer_client_set_observing(struct tracer_client *client, bool should_observe);
/* Has a running tracer add `Connection: close` to the next `count` responses. */
void tracer_client_shed_connections(struct tracer_client *client, unsigned count);
bool tracer_client_is_running(const struct tracer_client *client);
/* Returns true once for each time that the tracer has found every connection idle. Otherwise it requests the
 * next such report. */
bool tracer_client_poll_idle(struct tracer_client *client);
/* Ends the tracer, if one is running. The worker continues. */
void tracer_client_stop(struct tracer_client *client);

/* Returns why a drain could not trace `worker`, which has no tracer, or JSON null if no reason is known. */
[[nodiscard]] json_t *tracer_client_describe_error(const struct worker *worker);
/* Probes the protocol of the listener if a drain may need to know it. A listener that is shut down cannot be
 * probed. */
void tracer_client_prepare_shutdown(struct tracer_client *client, struct worker_listener *worker_listener);
