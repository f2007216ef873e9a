/* The wire format of PM2's sockets. A frame is one byte, 0x10 plus the argument count, then each argument
 * with a 32-bit big-endian length. An argument is "s:" and text, or "j:" and JSON. Every frame that PM2 uses
 * has two. */
#pragma once

#include <sys/types.h>

#include "supervisor/base/json.h"

constexpr size_t FRAME_SIZE_LIMIT = 8 << 20;

/* Returns the size of the frame at `bytes`, 0 if it is incomplete, or -EPROTO if it is not a request: JSON,
 * then a text id. Sets *id to a new string, and *body to a new value, or to nullptr if the JSON is invalid.
 */
[[nodiscard]] ssize_t frame_decode_request(const char *bytes, size_t size, json_t **body, json_t **id);
/* Appends a frame of two arguments to `output`. */
void frame_encode(const json_t *first, const json_t *second, struct buffer *output);
