/* The primary's signal handlers: stop, reload, scale, reopen the logs, and handle children's exits. */
#pragma once

#include <signal.h>

void signals_start(void);
/* The signals that the init process receives on behalf of the primary. */
sigset_t signals_get_handled(void);
bool signals_is_stop_signal(int signal_number);
/* Blocks or unblocks all signals. */
void signals_set_blocked(bool is_blocked);
