/* A listener is one address of one app. It outlives workers, and has a pool of listening sockets.
 * listener_lifecycle.c implements the functions that open and close it. */
#pragma once

#include "supervisor/base/socket_permissions.h"
#include "supervisor/dispatch/reuseport_group.h"
#include "supervisor/dispatch/targets.h"
#include "supervisor/dispatch/worker_listener.h"

/* The state of a Unix listener's files; see socket_file.h. */
struct socket_file {
    ev_stat watcher;
    int published_index; /* of the socket to which the public file is linked; -1 if that is unknown */
    int requested_mode;  /* see socket_file_request_mode */
    struct socket_permissions permissions;
    ev_timer rotation_timer;
    msec_t active_at; /* when a connection was last seen */
};

/* See group_order.h. */
struct order_check {
    bool is_due;
    ev_timer retry_timer;
    ev_tstamp retry_delay;
};

struct listener {
    struct listener *next;
    struct app *app;
    struct endpoint endpoint;     /* as requested */
    struct address bound_address; /* differs for port 0, and if the bind policy maps it */
    bool is_configured;
    int slot;                 /* under port_per_worker; otherwise -1 */
    bool is_socket_activated; /* its only socket belongs to a systemd socket unit */
    bool is_shutting_down;    /* accepts no new connections, because its app is stopping */
    bool is_probed; /* a plain worker may connect to it before it listens, to test whether it is free */
    int prior_listen_count;  /* address_probe.private_listen_count of the last worker that listened here */
    bool is_bind_disabled;   /* see listener_disable_binding */
    bool is_bound_by_worker; /* see listener_adopt_socket */
    int directory_fd;        /* of a Unix socket, if its address refers to that descriptor; otherwise -1 */
    bool is_orphaned;        /* a worker that used it exited unexpectedly, and none has requested it since */
    msec_t opened_at;
    msec_t closed_at;     /* when a worker that keeps running last closed it, or 0 */
    msec_t superseded_at; /* when other listeners took over its connections, or 0 */

    struct reuseport_group *group;        /* points to the group_storage of one of its listeners */
    struct reuseport_group group_storage; /* embedded, so that leaving a group cannot fail */
    struct listener *next_in_group;
    struct listen_socket *sockets; /* those of the group's sockets that are assigned to this listener */
    struct listen_socket *fallback_socket; /* receives connections that have no target worker's socket */
    struct route *routes;
    struct order_check order_check;

    struct worker_listener *workers;
    struct target_set targets;
    struct socket_file file;
    struct connection_queue *queue;
    struct checkpoint_record record;
};

struct backlog {
    unsigned queued_count, limit; /* over all sockets; the count includes the connection queue */
    uint64_t overflow_count;      /* connections that the kernel dropped at a full queue */
};

struct backlog listener_get_backlog(const struct listener *listener);

/* Stores in `listener` the listener of `app` for `endpoint`, as requested by the worker of `definition` in
 * `slot`, and binds it if necessary. Returns 0 or a negative errno. */
[[nodiscard]] int listener_find_or_open(struct app *app, const struct app_definition *definition,
                                        const struct endpoint *endpoint, int slot, struct listener **listener,
                                        struct error *err);
/* Opens a listener for `endpoint` with `fd`, which a worker has bound with a privilege that the primary
 * lacks. Takes ownership of `fd`. Does nothing if `app` has that listener, or if `fd` is bound to another
 * address. */
void listener_adopt_socket(struct app *app, const struct app_definition *definition,
                           const struct endpoint *endpoint, int fd);
/* Returns the `listen` address of `config` that serves `endpoint`, or nullptr. */
const struct address *endpoint_find_configured_address(const struct app_config *config,
                                                       const struct endpoint *endpoint);
/* Binds every `listen` address, for `count` slots. */
[[nodiscard]] int listeners_bind_configured(struct app *app, const struct app_definition *definition,
                                            int count, struct error *err);
/* Whether clients can know the address in advance: any but port 0. */
bool listener_has_fixed_address(const struct listener *listener);
/* Whether the primary cannot add sockets to `listener` with SO_REUSEPORT. */
bool listener_has_single_socket(const struct listener *listener);

/* Adds a listener without sockets to `app`. Returns nullptr if memory allocation fails. */
struct listener *listener_new(struct app *app, const struct endpoint *endpoint);
void listener_free(struct listener *listener);
/* Opens a replacement for `disabled`, whose binding is disabled and which closes once it is empty. */
void listener_reopen(struct listener *disabled);
/* An address that a worker requests is bound with its user's permissions; a `listen` address with the
 * primary's. */
bool listener_binds_as_user(const struct listener *listener, const struct app_definition *definition);
/* Closes the sockets of `listener`, or leaves them to a peer if its group is shared. */
void listener_close_sockets(struct listener *listener);

/* Returns another listener in the group of `listener`, or nullptr. */
struct listener *listener_find_group_peer(const struct listener *listener);
/* Whether `other` is a bound listener of another app, and both are TCP listeners that can be in one group. */
bool listeners_can_form_group(const struct listener *listener, const struct listener *other);
/* Returns another app's listener that is bound to the same TCP address as `listener`, or nullptr. */
struct listener *listener_find_address_holder(const struct listener *listener);

static inline bool listener_is_shared(const struct listener *listener)
{
    return listener->group->listeners->next_in_group != nullptr;
}
