/* Responds with a file that a lookup has found: its headers, preconditions and ranges. */
#pragma once

#include "worker/serve/lookup.h"
#include "worker/src/http/file_body.h"

/* Takes ownership of `request`, and may take that of lookup->file. If the file changes before the head is
 * written, returns the request to `on_changed`, with a context of nullptr. */
void file_reply_send(struct drover_request *request, struct lookup *lookup, drover_handler *on_changed);
