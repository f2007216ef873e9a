/* Reads text files and normalizes their encoding and line endings. */
#pragma once

#include "common/buffer.h"

constexpr int CONFIG_FILE_MAX_SIZE = 16 << 20;

/* Converts line endings to LF, removes a byte order mark, and converts UTF-16 with one to UTF-8. */
[[nodiscard]] int text_normalize(struct buffer *text, struct error *err);
/* Reads a regular file of up to CONFIG_FILE_MAX_SIZE bytes, and normalizes it. */
[[nodiscard]] int text_file_read(const char *path, struct buffer *text, struct error *err);
/* Reads up to `size` - 1 bytes of a regular file into `head` and NUL-terminates them. Returns their
 * number. */
size_t text_file_read_head(const char *path, char *head, size_t size);
