/* Proxies a connection to a plain program, which cannot receive a handoff. It is used only for connections
 * that are left in a socket which no worker will take over. */
#pragma once

#include "supervisor/dispatch/worker_listener.h"

/* Takes ownership of `client` if it returns true. */
bool relay_start(struct worker_listener *worker_listener, int client);
/* Whether `app` has an open relay. */
bool relays_are_open(const struct app *app);
void relays_close(const struct app *app);

json_t *relays_serialize(const struct app *app);
void relays_deserialize(struct app *app, const json_t *state);
