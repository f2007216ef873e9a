/* The primary's model of one SO_REUSEPORT group in the kernel: its sockets, their order and its BPF program.
 * Only this module opens, closes and reorders the sockets, each of which it assigns to one listener.
 *
 * A group has one listener, except under share_port: then it has one for each app, and sockets are reassigned
 * between them. A datagram, Unix or socket-activated listener has a group of one, with no program.
 * Functions identify a group by any `listener` in it. */
#pragma once

#include "common/buffer.h"
#include "supervisor/core/app.h"

struct listen_socket;

struct reuseport_group {
    struct listener *listeners; /* linked by next_in_group */
    struct buffer program;      /* what is attached in the kernel; empty if that is unknown */
    bool is_steering_stale;     /* the last update failed for lack of descriptors or memory */
    bool is_steering_error_logged;
};

/* Iterates `peer` over the group of the listener `origin`, including `origin` itself. */
#define FOR_EACH_GROUP_LISTENER(peer, origin) \
    for (struct listener * (peer) = (origin)->group->listeners; (peer); (peer) = (peer)->next_in_group)

/* Iterates `socket` over the sockets of the group of `listener`. The body must not use `break`. */
#define FOR_EACH_GROUP_SOCKET(socket, listener) \
    FOR_EACH_GROUP_LISTENER (owner_, listener)  \
        FOR_EACH (socket, owner_->sockets)

/* Makes `listener` the only member of a new group. */
void reuseport_group_init(struct listener *listener);

/* Assigns one more socket to `listener`: an unused one of a peer, or else a new one. nullptr on failure. */
struct listen_socket *reuseport_group_open_socket(struct listener *listener,
                                                  const struct app_definition *definition, struct error *err);
/* Adds `fd`, which must be last in the kernel's group, and takes ownership of it unless `listener` is
 * socket-activated. Returns nullptr if memory allocation fails. */
struct listen_socket *reuseport_group_add_socket(struct listener *listener, int fd);
void reuseport_group_close_socket(struct listen_socket *socket);
/* Records that `socket` is at `group_index` in the kernel's group, or for -1 has left it. */
void reuseport_group_set_index(struct listen_socket *socket, int group_index);
/* Infers the socket indexes of all groups after the shutdown() calls that workers have made, and schedules
 * their verification; see group_order.h. */
void reuseport_group_process_hangups(void);
/* Makes `socket`, which a worker has shut down, listen again as the last of its group. Logs a failure. */
void reuseport_group_restore_socket(struct listen_socket *socket);
/* Binds the TCP sockets of `listener` to a nonexistent interface. The kernel then refuses new connections but
 * completes pending handshakes, which close() would reset. This cannot be undone. */
void listener_disable_binding(struct listener *listener);

/* Attaches `program` unless it is already attached, and may take its memory. Returns 0 or a negative errno.
 */
[[nodiscard]] int reuseport_group_attach_program(struct listener *listener, struct buffer *program,
                                                 struct error *err);
/* Forces the next attachment, because the kernel may no longer have the last program. */
void reuseport_group_invalidate_program(const struct listener *listener);

/* Returns another app's listener whose group `listener`, which has no sockets yet, may join; or nullptr. */
struct listener *reuseport_group_find_joinable(const struct listener *listener,
                                               const struct app_definition *definition);
/* Moves `listener`, which must be alone in its group, into the group of `peer`. */
void reuseport_group_join(struct listener *listener, struct listener *peer);
/* Reassigns the sockets of `listener` to listener_find_group_peer, and leaves. Does nothing without a peer.
 */
void reuseport_group_leave(struct listener *listener);
/* Returns a listener of the group that is not shutting down, preferably `listener`; or nullptr. */
struct listener *reuseport_group_find_accepting(struct listener *listener);
/* If every listener of the group is shutting down, disables their binding and dissolves the group. */
void reuseport_group_disable_if_shut_down(struct listener *listener);
