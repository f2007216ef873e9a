/* The calls that change apps. Each runs a CLI command, and gets its response when that command has ended.
 *
 * The client library resolves a name to ids, and makes one call for each id, followed by `notifyByProcessId`.
 * It sends an id that it has resolved as a number, and one that its caller gave, except for a reload, as a
 * string. The first call with a number therefore runs the command for the whole app, and the calls for the
 * other ids share its result. After that command has ended, they are told from a new operation by their
 * position: the library sends the next id directly after `notifyByProcessId`, and begins an operation with
 * `getMonitorData`. */
#pragma once

#include "supervisor/bridge/peer.h"

struct call {
    struct peer *peer;
    json_t *id; /* of the request */
    const json_t *argument;
    const char *command; /* the name of the CLI command for the method, or nullptr */
};

/* Each responds to `call`, now or later, or returns a negative errno without responding. */

/* For `prepare`. */
int operation_start_app(const struct call *call, struct error *err);
/* For stop, restart and reload. The argument is an id, or {"id", "env"}. */
int operation_update_app(const struct call *call, struct error *err);
int operation_delete_instance(const struct call *call, struct error *err);
int operation_add_instance(const struct call *call, struct error *err);

/* Returns the record of the process `id`, or nullptr after setting `err`. Sets *processes to all records. */
const json_t *fetch_process(const json_t *id, json_t **processes, struct error *err);

/* Call before `peer` is freed. Its commands continue. */
void operations_detach_peer(const struct peer *peer);
bool operations_are_running(void);
