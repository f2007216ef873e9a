/* Runs the primary's real code in the fuzz target, with simulated worker processes whose messages the
 * target sends. */
#pragma once

#include "supervisor/core/worker.h"
#include "tests/fuzz/fuzz.h"

void fake_primary_set_up(void);
/* Calls `run_steps` with the input, deletes every app, and requires that no descriptor or operation leaks. */
void fake_primary_run_input(void (*run_steps)(struct byte_span input), const char *bytes, size_t size);

/* Starts or reloads the app "a" with two workers. `variant` selects one additional setting, such as the
 * dispatch mode. */
void fake_primary_start_app(const char *runtime, unsigned variant);
/* Runs the primary's event loop without blocking. */
void fake_primary_run_loop(void);
/* Creates a socket pair, passes one end to `serve`, and returns the other, which is closed after the
 * input. Returns -1 at the client limit. */
int fake_primary_connect(void (*serve)(int fd));
/* Sends `bytes` and `terminator`, runs the loop, and discards the response. */
void fake_primary_send(int fd, struct byte_span bytes, const char *terminator, bool attach_fd);

/* Runs an IPC input: one byte for the variant, then steps that each start with an opcode:
 *   a, b  an initial worker sends the step's payload; in upper case, with a descriptor attached
 *   y, z  the same for a replacement worker
 *   c     a client connects
 *   r     a reload starts
 *   x     a worker exits
 *   m     a scrape starts
 *   i     a diagnostic request starts */
void fake_primary_run_ipc_steps(const char *runtime, struct byte_span input, char separator,
                                const char *terminator);
