/* Makes a Go program show which of its silent connections it is waiting to read, as a blocked read() does for
 * a threaded one. A spurious readiness event makes a waiting goroutine repeat its read, which the tracer
 * sees. While a handler runs, net/http reads a single byte, only to detect a disconnect.
 *
 * Other event loops read alike in every state, and may free the data of an event that is pending. */
#pragma once

#include "supervisor/tracer/connections.h"

bool read_probe_is_go_program(pid_t pid);
/* If `pid` is a Go program, sends it one such event for each of its connections that has had none. */
void read_probe_wake_readers(pid_t pid);
