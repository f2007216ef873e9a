/* Serializes the load client's HTTP request, and validates its destination. */
#pragma once

#include "common/buffer.h"
#include "supervisor/lab/load_client.h"

/* Appends the request to `text`. Rejects a method, path or header that would not give exactly one
 * well-formed request. */
[[nodiscard]] int request_format(const struct load_options *load, struct buffer *text, struct error *err);
/* Rejects an address that does not belong to this machine. */
[[nodiscard]] int request_check_address(const struct address *address, struct error *err);
