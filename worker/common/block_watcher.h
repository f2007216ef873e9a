/* The block watcher: a thread that migrates an idle connection when a request arrives on it while the event
 * loop is blocked. It sends the loop's thread no signal, and it sleeps while no client sends anything.
 * supervisor/dispatch/block_channel.c is the other end of its channel. */
#pragma once

#include "worker/common/idle_table.h"

/* Initializes the idle table and starts the thread. Call it once, on the thread of `loop`. Returns the
 * primary's end of the channel, which the caller must send and close, or a negative errno. */
[[nodiscard]] int block_watcher_start(uv_loop_t *loop);
