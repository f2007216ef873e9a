/* Models how the kernel selects a listener. While a reload changes the host, an app has several listeners
 * on one port, and a connection goes to the one whose address is most specific. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Selects addresses for a local connection that must reach `listener`. On entry `source` equals `target`.
 * If a more specific listener of the same app would receive the connection, sets `target` to 127.0.0.254
 * or ::1, and `source` too if it is a loopback address. Returns false if neither address reaches
 * `listener`. */
bool select_probe_address(const struct listener *listener, struct address *source, struct address *target);
/* Returns the listener of `app` that would receive a new connection to `target`, or nullptr. */
struct listener *listener_find_by_address(const struct app *app, const struct address *target);
/* Whether `wider` also accepts connections to the address that `listener` is bound to. */
bool listener_covers_address_of(const struct listener *wider, const struct listener *listener);
