/* The interface between the primary and one runtime: native, Node or plain. No operation blocks. A runtime
 * reports events through worker.h, worker_listener.h and diagnostic_request.h. */
#pragma once

#include "supervisor/base/spawn.h"
#include "supervisor/core/action_call.h"
#include "supervisor/core/diagnostic_request.h"

struct worker_listener;

struct runtime_ops {
    /* ---- Capabilities. A runtime that sets a supports_* flag implements that flag's operations below. */

    bool supports_dispatch; /* otherwise its workers accept from their sockets without the primary */
    bool supports_migration;
    bool supports_ping; /* its workers also report request counts and event loop statistics */
    bool supports_diagnostics;
    bool supports_app_metrics;
    bool requires_ready_message; /* listening does not make a worker ready, regardless of wait_ready */

    /* ---- Required */

    /* Called before the fork. Sets worker->runtime_state and worker->stats, and adds the child's descriptors
     * to `inherited_fds`. Returns 0, or a negative errno with nothing left to close. */
    int (*open)(struct worker *worker, struct inherited_fds *inherited_fds, struct error *err);
    /* Frees worker->runtime_state. The caller closes the worker listeners. */
    void (*close)(struct worker *worker);
    /* Makes the worker stop accepting and finish its requests, then reports worker_report_drained. With
     * `should_migrate`, idle connections return through migration_receive; otherwise they are closed
     * after a short grace period. May be called repeatedly. */
    void (*begin_drain)(struct worker *worker, bool should_migrate);
    /* See serialize.h. The worker listeners are restored before deserialize is called. */
    json_t *(*serialize)(const struct worker *worker);
    int (*deserialize)(struct worker *worker, const json_t *state, struct error *err);

    /* ---- Optional hooks, which may be nullptr */

    /* Adds the runtime's variables and steps. The steps run with descriptors, user and directory set. */
    void (*prepare_spawn)(struct worker *worker, struct spawn_options *spawn);
    /* Called in the primary after the fork. */
    void (*on_spawned)(struct worker *worker);
    /* Called after the worker's exit, to read its remaining messages. worker->stats is read afterwards. */
    void (*on_exited)(struct worker *worker);
    /* Called for one worker of a listener, just before a stop makes it refuse connections. */
    void (*on_listener_shutdown)(struct worker_listener *worker_listener);
    /* Delivers the stop signal by a runtime-specific method. If it returns false, the caller sends the
     * signal. */
    bool (*request_stop)(struct worker *worker);

    /* For a runtime that reports no responses by itself: starts or stops counting them in worker->stats. It
     * is called repeatedly. */
    void (*set_responses_observed)(struct worker *worker, bool is_observed);
    /* For a runtime whose workers may listen before they have loaded: returns whether the worker has accepted
     * a connection. It is polled. */
    bool (*poll_accepting)(struct worker *worker);
    /* Whether the starting worker seems to have given up its port because a connection to it succeeded. The
     * runtime refuses that connection in the next worker. */
    bool (*is_misled_by_probe)(const struct worker *worker);
    /* Makes the worker give up the next `count` keep-alive connections that complete a response, by migration
     * or with `Connection: close`. Replaces the previous `count`. */
    void (*shed_active_connections)(struct worker *worker, unsigned count);
    /* Makes the worker run an action. Returns false if it cannot be sent. Otherwise action_call_complete
     * follows, with `id`. */
    bool (*request_action)(struct worker *worker, int64_t id, const struct action_arguments *arguments);

    /* ---- supports_dispatch */

    /* Makes the worker start, or stop, accepting from the listening socket `fd`, which the caller keeps. */
    void (*attach_listener)(struct worker_listener *worker_listener, int fd);
    void (*detach_listener)(struct worker_listener *worker_listener);
    /* Sends `count` connections, at most HANDOFF_BATCH_SIZE, and returns how many were sent. The caller keeps
     * `fds`. The runtime calls handoff_acknowledge for each connection, in order. `idle_time` is that of a
     * migrated connection that has had a response, which is sent alone; otherwise it is -1. */
    size_t (*hand_off_connections)(struct worker_listener *worker_listener, const int *fds, size_t count,
                                   msec_t idle_time);

    /* ---- supports_migration */

    /* Makes the worker return up to `count` keep-alive connections, each when it is next idle. Replaces the
     * previous `count`. */
    void (*migrate_connections)(struct worker *worker, unsigned count);

    /* ---- supports_ping */

    /* The worker responds from its event loop. The runtime then calls worker_report_pong, with the connection
     * count in worker->stats up to date. */
    void (*send_ping)(struct worker *worker);

    /* ---- supports_diagnostics */

    /* Returns false if the worker cannot provide `type`. Otherwise diagnostic_requests_complete follows. */
    bool (*request_diagnostic)(struct worker *worker, enum diagnostic_type type, msec_t duration);

    /* ---- supports_app_metrics */

    /* Returns false if the app defines no metrics. Otherwise app_metrics_receive_report follows. */
    bool (*request_metrics)(struct worker *worker);
};
