/* One listening socket of a reuseport group. Sockets are reused, and are not closed while the app runs: a
 * pending handshake appears in no accept queue, and closing its socket would reset it. */
#pragma once

#include "supervisor/dispatch/listener.h"

enum socket_role {
    SOCKET_ROLE_IDLE,
    SOCKET_ROLE_ACCEPTED, /* the primary accepts its connections and dispatches them */
    SOCKET_ROLE_SAMPLED,  /* a worker accepts them, and the primary samples the queue for stalls */
};

struct listen_socket {
    struct listen_socket *next;
    struct listener *listener;
    int fd;
    int group_index;  /* in the kernel's SO_REUSEPORT group; -1 while a worker has it shut down */
    int holder_count; /* of worker listeners */
    int last_slot;
    bool is_shared;
    uint32_t probe_drop_count; /* the drops that group_order.c caused, which are not overflows */

    enum socket_role role, next_role;
    /* set if the role is SOCKET_ROLE_SAMPLED and the socket is not shared */
    struct worker_listener *sampled_holder;
    ev_io watcher;
    ev_timer sample_timer;
    int sample_count;
    unsigned last_queue_length;
    struct checkpoint_record record;
};

/* Call it for a new socket, and for a change to a member that the snapshot stores. */
void listen_socket_enqueue_record(struct listen_socket *socket);
bool listen_socket_is_free(const struct listen_socket *socket);
/* Whether `socket` is free, has an empty queue and is not the fallback socket. */
bool listen_socket_is_unused(const struct listen_socket *socket);
/* Returns the free socket that `slot` last held, or else the one with the longest queue; or nullptr. For slot
 * -1, any will do while the primary empties their queues. */
struct listen_socket *listen_socket_find_free(const struct listener *listener, int slot);
/* A plain program accepts as soon as it has a socket. If `worker` must not serve yet, it needs one to
 * which no connection has been steered. */
bool worker_needs_empty_socket(const struct worker *worker);

/* Returns the length and limit of the accept queue of `fd`. */
struct backlog socket_get_backlog(int fd);
/* Returns the number of packets that `fd` has dropped, mostly at a full accept queue. */
uint32_t socket_get_drop_count(int fd);
