/* The connections that are between requests, shared by the loop's thread and the block watcher's. The loop
 * publishes a connection, and acquires it again before any use of its descriptor. In between, the watcher
 * may migrate it. The descriptor then refers to a socket at EOF, so the loop sees a client that has closed
 * its connection.
 *
 * Until idle_table_init succeeds, nothing is published and each function returns immediately. */
#pragma once

#include <uv.h>

#include "common/util.h"

/* ---- The loop's thread */

/* Returns 0 or a negative errno. */
[[nodiscard]] int idle_table_init(uv_loop_t *loop);
/* `stream` must be reading, carry no state, and have no partial request or unsent output. */
void idle_table_publish(const uv_stream_t *stream, int listener_key);
/* Revokes the publication of `fd`, if any. Returns false if the connection has been migrated. */
bool idle_table_acquire(int fd);
/* Must be called before a descriptor that was ever published is closed. */
void idle_table_remove(int fd);
/* Must be called in the prepare phase of each loop iteration, after the other calls of that phase. */
void idle_table_record_iteration(void);

/* ---- The watcher's thread */

constexpr int IDLE_TABLE_BATCH_SIZE = 64;

struct waiting_connections {
    int fds[IDLE_TABLE_BATCH_SIZE];
    int count;
};

/* Returns a counter that changes whenever the loop begins an iteration or acquires a connection. */
uint64_t idle_table_get_progress(void);
/* Waits up to `timeout` ms, or forever if it is -1, until a connection that was ever published has unread
 * input. Returns those that are still published, which may be none. */
struct waiting_connections idle_table_wait(int timeout);
/* If `fd` is still published, sends it on `channel_fd` and detaches it from the loop. */
void idle_table_migrate(int fd, int channel_fd);
