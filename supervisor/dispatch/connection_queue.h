/* Connections that the primary holds until a worker can take them: those accepted for round-robin, those
 * accepted from a socket that no worker serves, and those that workers migrate. */
#pragma once

#include "supervisor/dispatch/listen_socket.h"

[[nodiscard]] int connection_queue_init(struct listener *listener);
void connection_queue_deinit(struct listener *listener);
/* Recomputes the targets of `listener`, and dispatches what it can. */
void connection_queue_update(struct listener *listener);

/* Starts accepting connections from `socket`. */
void connection_queue_watch_socket(struct listen_socket *socket);
/* Leaves new connections in the kernel's accept queue. Returns whether this queue still has any. */
bool connection_queue_stop_accepting(struct listener *listener);
void connection_queue_resume_accepting(struct listener *listener);

struct queued_connection {
    int fd;
    bool is_migrated; /* an idle keep-alive connection, which goes to the least loaded worker */
};

/* Takes ownership of connection.fd. */
void connection_queue_push(struct listener *listener, struct queued_connection connection);
/* Removes the newest connection and returns its descriptor, or -1 if the queue is empty. */
int connection_queue_pop(struct listener *listener);
/* Dispatches the queued connections in this loop iteration. Call it when a worker may have capacity again. */
void connection_queue_schedule_dispatch(struct listener *listener);
unsigned connection_queue_get_length(const struct listener *listener);
const struct queued_connection *connection_queue_get_entries(const struct listener *listener);
