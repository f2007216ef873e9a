/* The control socket, on which the primary accepts and authorizes CLI clients. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Listens in the runtime directory. Call it again when primary.settings changes, to update the
 * permissions. */
[[nodiscard]] int control_start(struct error *err);
/* Sends the final responses and removes the socket. Call it before the primary exits. */
void control_stop(void);
bool control_has_socket_file(void);
/* Replaces the listening socket and its file. Open sessions stay. */
[[nodiscard]] int control_reopen(struct error *err);

/* Only the listening socket is serialized; clients reconnect. */
json_t *control_serialize(void);
[[nodiscard]] int control_deserialize(const json_t *state, struct error *err);
