/* The worker's end of the IPC channel to the primary. A standalone program has none, and sends nothing. */
#pragma once

#include "common/fdpass.h"
#include "common/wire.h"

/* A handler that keeps a descriptor must remove it from `passed` with take_fd. */
typedef void ipc_handler(const struct wire_message *message, struct passed_fds *passed);

struct ipc_callbacks {
    ipc_handler *const *handlers; /* indexed by message type; a message without a handler is ignored */
    size_t handler_count;
    void (*on_opened)(void); /* runs before WIRE_HELLO is sent */
    void (*on_closed)(void);
};

/* Must be called before ipc_open. `callbacks` must stay valid. */
void ipc_set_callbacks(const struct ipc_callbacks *callbacks);
/* Opens the channel if a primary started this program. Exits if the inherited descriptors are unusable. */
void ipc_open(void);
bool ipc_is_connected(void);
/* Sends the buffered output without running the loop. Blocks for about one second at most. */
void ipc_flush_blocking(void);

/* Sends the message, or buffers it. Returns false without a channel or memory. */
bool ipc_send(struct wire_header header, const void *payload);
void ipc_send_header(enum wire_type type, uint32_t subject);
/* Sends `message` immediately or returns false. Async-signal-safe. The caller keeps `fd`, which may be -1. */
bool ipc_try_send(const struct wire_header *message, int fd);
/* Returns the size of the buffered output. */
size_t ipc_get_unsent_size(void);
