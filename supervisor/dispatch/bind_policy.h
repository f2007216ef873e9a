/* Decides whether sockets are bound to the addresses that are requested. They are, except under move_ports,
 * which isolates the instance of a drill or comparison from the addresses of the live app. */
#pragma once

#include "supervisor/dispatch/worker_listener.h"

/* If false, no socket may be bound or connected to a requested address: workers must not bind for themselves,
 * and the primary opens no admin listeners. */
bool bind_policy_allows_requested_addresses(void);
/* Replaces `address`, which was requested for `endpoint`, with a private one if the policy requires that:
 * port 0 on loopback, or a unique path in the runtime directory. Returns 0 or a negative errno. */
[[nodiscard]] int bind_policy_map_address(const struct endpoint *endpoint, struct address *address,
                                          struct error *err);
