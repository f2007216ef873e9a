/* Tracks a plain worker's bound sockets, and decides the result of each trapped bind() and listen(). */
#pragma once

#include "supervisor/base/procfs_fd.h"
#include "supervisor/base/seccomp_filter.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/dispatch/worker_listener.h"
#include "supervisor/runtime/plain/address_probe.h"

/* A socket of the worker that is bound to a fixed port or a path. */
struct tracked_socket {
    struct tracked_socket *next;
    ino_t inode;
    bool is_replaced; /* it is the socket of worker listener `listener_key`, not the program's original */
    int listener_key;
    pid_t owner_pid; /* the process that bound it, or 0 if it was inherited */
    int fd;
    bool is_confirming; /* listen() was called, and confirm_timer has not expired yet */
};

struct socket_tracker {
    struct worker *worker;
    struct tracked_socket *sockets; /* newest first */
    ev_timer confirm_timer;
    struct address_probe probe;
    bool has_warned, has_called_listen;
};

void socket_tracker_init(struct socket_tracker *tracker, struct worker *worker);
void socket_tracker_deinit(struct socket_tracker *tracker);
/* Tracks `socket`, which the worker inherits for `worker_listener`. Returns 0 or -ENOMEM. */
[[nodiscard]] int socket_tracker_add_inherited(struct socket_tracker *tracker,
                                               const struct worker_listener *worker_listener, int socket);
struct tracked_socket *socket_tracker_find(const struct socket_tracker *tracker, ino_t inode);
bool socket_tracker_is_listen_socket(const struct socket_tracker *tracker, ino_t inode);
/* Closes each worker listener whose socket the worker has closed. This is polled, since close() is not
 * trapped. */
void socket_tracker_remove_closed(struct socket_tracker *tracker);
/* Both return the result to pass to trapped_call_send_response. */
[[nodiscard]] int socket_tracker_handle_bind(struct socket_tracker *tracker, const struct trapped_call *call);
[[nodiscard]] int socket_tracker_handle_listen(struct socket_tracker *tracker,
                                               const struct trapped_call *call);

extern const struct snapshot_schema tracked_socket_schema;
/* Restarts the confirmation timer, after tracker->sockets has been deserialized. */
void socket_tracker_on_restored(struct socket_tracker *tracker);

/* Initializes `iterator` to visit the sockets of all processes of `worker`. */
void socket_iterator_init_for_worker(struct socket_iterator *iterator, const struct worker *worker);
