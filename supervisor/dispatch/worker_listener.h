/* The association of one worker with one listener. Runtimes open these, and dispatch sends connections to
 * them. worker_listener_lifecycle.c implements the functions that open and close one. */
#pragma once

#include "supervisor/core/worker.h"

constexpr size_t HANDOFF_BATCH_SIZE = 16;
constexpr int MAX_WORKER_LISTENERS = 64;

/* What a worker requests to listen on. */
struct endpoint {
    struct address address;
    bool is_datagram;
    bool is_ipv6_only;
    bool allows_nonlocal_address; /* IP_FREEBIND or IP_TRANSPARENT */
    int interface_index;          /* from SO_BINDTODEVICE, or 0 */
    bool should_reuse_address;    /* sets SO_REUSEADDR on a datagram socket */
    int ordinal; /* distinguishes a worker's requests for port 0 or with should_reuse_address; its siblings
                    get the same socket for each */
    int extra_mode_bits; /* extra permission bits for a Unix socket */
};

struct worker_listener {
    struct worker_listener *next; /* of the same worker */
    struct worker_listener *next_in_listener, *previous_in_listener;
    struct worker *worker;
    struct listener *listener;
    int key;           /* identifies it in IPC messages; unique per worker, and kept across an upgrade */
    bool is_listening; /* see worker_listener_mark_listening */
    bool is_on_demand; /* opened later than ready_timeout after the worker started, so not by its startup */

    /* Private to dispatch */
    struct listen_socket *socket;
    bool is_attached;
    bool is_handoff_only; /* see worker_listener_require_handoff */
    bool is_delegated;    /* see worker_listener_delegate */
};

#define FOR_EACH_WORKER_LISTENER(item, listener) \
    for (struct worker_listener * (item) = (listener)->workers; (item); (item) = (item)->next_in_listener)

/* Finds or binds the listener for `endpoint`. A configured listener on the same port is used whatever host
 * is requested. A repeated request gives the same `result`. Returns 0, or the negative errno to report to
 * the worker. */
[[nodiscard]] int worker_listener_open(struct worker *worker, const struct endpoint *endpoint,
                                       struct worker_listener **result, struct error *err);
/* Whether the app's `listen` setting covers `endpoint`. */
bool endpoint_is_configured(const struct worker *worker, const struct endpoint *endpoint);
/* Whether the primary already has a socket for `endpoint`, so that `worker` could not bind it itself. */
bool endpoint_is_held_by_primary(const struct worker *worker, const struct endpoint *endpoint);
/* Records that the worker can accept connections here, which counts towards its readiness. */
void worker_listener_mark_listening(struct worker_listener *worker_listener);
/* Switches to round-robin dispatch, in which the worker can refuse each connection. */
void worker_listener_require_handoff(struct worker_listener *worker_listener);
/* Records that only other processes of the worker accept from its socket, so that it takes no handoff. */
void worker_listener_delegate(struct worker_listener *worker_listener);
/* Handles a server that the worker has closed. Frees `worker_listener`. */
void worker_listener_close(struct worker_listener *worker_listener);
struct worker_listener *worker_listener_find(const struct worker *worker, int key);

/* Adds a worker listener to `worker`. Returns nullptr if memory allocation fails. */
struct worker_listener *worker_listener_new(struct worker *worker, struct listener *listener, int key);
/* Frees the worker listeners of `worker`, which has exited. The listeners stay open for its replacement. */
void worker_listeners_free(struct worker *worker);
/* Returns the configured dispatch mode, or the closest one that the runtime and socket type support. */
enum dispatch_mode worker_listener_get_mode(const struct worker_listener *worker_listener);
/* Whether the worker accepts from its socket as soon as it has one, without attach messages. */
bool worker_listener_accepts_directly(const struct worker_listener *worker_listener);

/* Whether `worker_listener` should receive new connections. */
bool worker_listener_is_target(const struct worker_listener *worker_listener);

/* Returns the address to which the listener is actually bound. */
const struct address *worker_listener_get_address(const struct worker_listener *worker_listener);
/* Returns the socket for a worker that needs it immediately (a plain program, or UDP), or a negative
 * errno. The primary keeps ownership. A stream socket is already listening. */
int worker_listener_acquire_fd(struct worker_listener *worker_listener, struct error *err);
/* Returns the length of the accept queue that the worker must empty before it stops. */
unsigned worker_listener_count_queued(const struct worker_listener *worker_listener);
