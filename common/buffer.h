/* A growable, NUL-terminated byte buffer. A zeroed buffer is empty.
 * A failed allocation sets `has_failed` and later appends do nothing, so callers check once at the end. */
#pragma once

#include <stdarg.h>
#include <string.h>

#include "common/error.h"

struct buffer {
    char *data;
    size_t length, capacity;
    bool has_failed;
};

/* Returns a pointer to `size` writable bytes at the end, or nullptr. Pass the number of bytes written to
 * buffer_commit. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);

/* Inline, because an HTTP request and its response consist of many short appends. */
static inline void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    bool has_capacity = !buffer->has_failed && size < buffer->capacity - buffer->length;
    if (size == 0 || (!has_capacity && !buffer_reserve(buffer, size)))
        return;
    if (!buffer->data)
        unreachable(); /* It has capacity. */
    char *destination = buffer->data + buffer->length;
    buffer->length += size;
    destination[size] = '\0';
    memcpy(destination, bytes, size);
}

static inline void buffer_puts(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

/* Removes the contents, and keeps the capacity. */
static inline void buffer_clear(struct buffer *buffer)
{
    if (buffer->length > 0)
        buffer->data[buffer->length = 0] = '\0';
}

PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buffer_vprintf(struct buffer *buffer, const char *format,
                                                          va_list arguments);
/* Removes the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
/* Returns the contents as a string; "" if the buffer is empty. */
const char *buffer_get_text(const struct buffer *buffer);
/* Frees the contents. The buffer remains usable. */
void buffer_free(struct buffer *buffer);

/* Both append until end of file, and return -EFBIG if the input exceeds `limit` bytes. */
int buffer_read_fd(struct buffer *buffer, int fd, size_t limit, struct error *err);
int buffer_read_file(struct buffer *buffer, const char *path, size_t limit, struct error *err);

#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))
