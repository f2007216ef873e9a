/* Converts between the path of a URL and a path relative to the served directory. */
#pragma once

#include <limits.h>

#include "common/buffer.h"

struct request_path {
    /* Decoded, and with no empty, . or .. segment, nor a slash at either end. "" is the root. */
    char text[PATH_MAX];
    bool has_trailing_slash;
};

/* Returns 0, or the HTTP status that refuses `target`: 400 if it is malformed, 403 if it leaves the root, and
 * 404 if it is too long or contains a hidden name. */
[[nodiscard]] int request_path_parse(const char *target, struct request_path *path);
/* Appends `text`, with every byte but a slash or an unreserved character percent-encoded. */
void request_path_encode(const char *text, struct buffer *encoded);
/* Whether the name at `segment`, which ends at a slash or a NUL, starts with a dot and is not .well-known. */
bool is_hidden_name(const char *segment);
/* Returns the part of `path` after its last slash. */
const char *get_last_segment(const char *path);
