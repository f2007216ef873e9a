/* Some programs connect to their address before they listen, and give it up if the connection succeeds. The
 * primary holds that address between workers, so the runtimes make such a probe fail. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Whether `worker` does not use `listener` yet, and may be about to. It is false for an address that belongs
 * to other slots, to which `worker` may connect as a client. */
bool listener_is_held_for(const struct listener *listener, const struct worker *worker);
/* Calls `visit` for the address of each listener that is held for `worker`, and of each socket from systemd's
 * fd store that no app has claimed yet. */
void held_addresses_visit(const struct worker *worker,
                          void (*visit)(void *context, const struct address *address), void *context);
