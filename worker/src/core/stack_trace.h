/* Sends the stack trace of the loop's thread to the primary. It uses a signal handler, since the loop may
 * be blocked. */
#pragma once

/* Must be called on the loop's thread. */
void stack_trace_install_handler(void);
