#include "common/buffer.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

constexpr size_t MIN_CAPACITY = 128;
constexpr size_t READ_SIZE = 4000;

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    if (buffer->has_failed)
        return nullptr;
    if (size >= buffer->capacity - buffer->length) {
        size_t capacity = MAX(MAX(buffer->capacity * 2, MIN_CAPACITY), buffer->length + size + 1);
        char *data = size < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : nullptr;
        if (!data) {
            buffer->has_failed = true;
            return nullptr;
        }
        data[buffer->length] = '\0';
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->length;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->length += size;
    buffer->data[buffer->length] = '\0';
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    for (size_t size = 64; buffer_reserve(buffer, size);) {
        size_t available = buffer->capacity - buffer->length;
        va_list arguments_copy;
        va_copy(arguments_copy, arguments);
        size = (size_t)vsnprintf(buffer->data + buffer->length, available, format, arguments_copy);
        va_end(arguments_copy);
        buffer_commit(buffer, size < available ? size : 0);
        if (size < available)
            return;
    }
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->length -= size;
    memmove(buffer->data, buffer->data + size, buffer->length + 1);
}

const char *buffer_get_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){};
}

int buffer_read_fd(struct buffer *buffer, int fd, size_t limit, struct error *err)
{
    for (size_t total = 0; total <= limit;) {
        char *destination = buffer_reserve(buffer, READ_SIZE);
        if (!destination)
            return error_no_memory(err);
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, destination, buffer->capacity - buffer->length - 1));
        if (size < 0)
            return error_sys(err, "read");
        if (size == 0)
            return 0;
        buffer_commit(buffer, (size_t)size);
        total += (size_t)size;
    }
    return error_set(err, EFBIG, "larger than the limit of %zu bytes", limit);
}

int buffer_read_file(struct buffer *buffer, const char *path, size_t limit, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, "%s", path);
    return buffer_read_fd(buffer, fd, limit, err) < 0 ? error_wrap(err, "%s", path) : 0;
}
