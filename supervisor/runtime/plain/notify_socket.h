/* A plain worker's private NOTIFY_SOCKET, which implements systemd's protocol for readiness and the
 * watchdog. */
#pragma once

#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/spawn.h"
#include "supervisor/core/worker.h"

/* The assignments in one datagram. */
struct notify_message {
    bool is_ready, is_stopping, has_keepalive, has_watchdog_trigger;
    msec_t watchdog_timeout; /* from WATCHDOG_USEC, or SETTING_AUTO */
};

struct notify_message notify_message_parse(const char *bytes, size_t size);

/* Its functions correspond to the operations of struct runtime_ops. */
struct notify_socket {
    struct worker *worker;
    void (*on_ready)(struct worker *worker);
    ev_io watcher;
    char name[16];
    ev_timer watchdog_timer;
    msec_t watchdog_timeout;  /* 0: no watchdog */
    msec_t keepalive_at;      /* the time of the last WATCHDOG=1 */
    bool is_watchdog_enabled; /* set by the first WATCHDOG=1 */
};

void notify_socket_init(struct notify_socket *notify, struct worker *worker,
                        void (*on_ready)(struct worker *worker));
[[nodiscard]] int notify_socket_open(struct notify_socket *notify, struct error *err);
void notify_socket_prepare_spawn(const struct notify_socket *notify, struct spawn_options *spawn);
void notify_socket_close(struct notify_socket *notify);

/* Call notify_socket_init before deserializing. */
extern const struct snapshot_schema notify_socket_schema;
