/* The logger monitors every worker, so that it can stop them if the primary dies. It also records them, in
 * case it dies too. */
#pragma once

#include "supervisor/base/json.h"

/* `request` is the `guard` message of protocol.h. Takes ownership of both pidfds. `server_pidfd` is -1 if
 * the leader is the server process. */
void orphan_cleanup_add_worker(const json_t *request, int leader_pidfd, int server_pidfd);
/* Takes ownership of `fd`, the worker's seccomp listener. */
void orphan_cleanup_set_seccomp_fd(int64_t id, int fd);
void orphan_cleanup_remove_worker(int64_t id);
/* Writes the workers to the file of base/worker_record.h at `path`, and keeps it current. */
void orphan_cleanup_start_recording(const char *path);

/* Call when the primary has died. Each worker gets its drain timeout, its stop signal, then SIGKILL. */
void orphan_cleanup_stop_workers(void);
bool orphan_cleanup_has_workers(void);
