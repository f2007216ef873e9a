/* Servers and their listeners, which receive connections from a listening socket or by handoff. */
#pragma once

#include "worker/src/core/ipc_channel.h"
#include "worker/src/core/loop.h"

constexpr unsigned LIMIT_COUNT = DROVER_IDLE_TIMEOUT_MS + 1;
constexpr int LISTEN_BACKLOG = 65535;

struct drover_server {
    struct drover_server *next;
    uint32_t id;
    const struct protocol *protocol;
    uint64_t limits[LIMIT_COUNT];
    drover_handler *on_request, *on_head;
    drover_tcp_handler *on_event;
    void *context;
};

/* One address of one server. */
struct worker_listener {
    struct worker_listener *next;
    struct drover_server *server;
    uint32_t key;              /* identifies the listener in IPC messages */
    struct acceptor *acceptor; /* nullptr while it has no listening socket */
    bool is_socket_dropped;    /* the primary sent a socket, but no descriptor was free for it */
    char *socket_file;         /* to unlink at a stop, if this process created it */
};

struct drover_server *server_new(const struct protocol *protocol, void *context);
struct worker_listener *server_add_listener(struct drover_server *server, uint32_t key);
/* Starts accepting from the listening socket `fd`. Takes ownership of `fd` if it returns true. */
bool worker_listener_attach_socket(struct worker_listener *listener, int fd);
/* Logs `reason`, then drains and exits with status 1. */
void server_report_listen_failure(const char *reason);
/* Detaches every listening socket. */
void servers_stop_accepting(void);

ipc_handler server_on_listener, server_on_listen_failed, server_on_attach, server_on_detach,
    server_on_handoff;
