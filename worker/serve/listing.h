/* Renders a directory as an HTML page. */
#pragma once

#include "common/buffer.h"

/* Appends the page for the open directory `fd`, whose path from the root is `path`. It may block. Returns 0
 * or a negative errno. */
[[nodiscard]] int listing_render(int fd, const char *path, struct buffer *page);
