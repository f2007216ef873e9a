/* The preload's native addon. Its watcher thread inspects a worker whose event loop may be blocked, over
 * its own connection to the primary and without opening a port. A Node worker thread would cost 8 MB. */
#pragma once

#include "common/buffer.h"
#include "worker/node/addon/node_abi.h"

/* watcher.c. Connects to `join_socket_path` and starts the watcher thread. Returns 0 or a negative errno. */
int watcher_start(const char *join_socket_path);

/* main_thread.c */

/* Exported as startWatcher(joinSocketPath, preloadDirectory, startProfile, stopProfile,
 * writeHeapSnapshot). */
napi_value main_thread_start_watcher(napi_env env, napi_call call);
/* Called on the watcher thread. Each blocks until the main thread has run the job. If the main thread is
 * in a native call, that is after the call returns. */
bool main_thread_capture_stack(struct buffer *text);
bool main_thread_start_profile(void);
bool main_thread_stop_profile(struct buffer *profile);
bool main_thread_write_heap_snapshot(int fd);

/* heap_snapshot.c */

/* For the watcher thread. Returns a file with a new snapshot, or -1. */
int heap_snapshot_create(void);

/* exec.c. Exported as replaceProcess(pathAndArgv, keptFd), where NUL separates the words. It throws if the
 * exec fails. */
napi_value exec_replace_process(napi_env env, napi_call call);

/* idle_connections.c. worker/node/addon.js has the signatures of their exports. */
napi_value idle_connections_start_watcher(napi_env env, napi_call call);
napi_value idle_connections_publish(napi_env env, napi_call call);
napi_value idle_connections_acquire(napi_env env, napi_call call);
napi_value idle_connections_remove(napi_env env, napi_call call);

/* gc.c. Exported as readGcPauses(), which returns a copy of a struct histogram. */
napi_value gc_read_pauses(napi_env env, napi_call call);
void gc_start_timing(void);

/* descriptor.c. Exported as peekDescriptor(fd). Waits for input on the blocking Unix socket `fd`, and returns
 * the descriptor that was passed with it, or -1. It consumes no input. */
napi_value descriptor_peek(napi_env env, napi_call call);
