#include "supervisor/base/log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

constexpr int MAX_MESSAGE_BYTES = 16 << 10;

static int pipe_fd = -1;
static uint64_t dropped_line_count;

void log_set_pipe(int fd)
{
    pipe_fd = fd;
}

uint64_t log_get_dropped_line_count(void)
{
    return dropped_line_count;
}

void log_printf(int priority, const char *format, ...)
{
    /* On the stack, so that an allocation failure can be logged. */
    char text[MAX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    for (const char *cursor = text; *cursor; cursor += *cursor == '\n') {
        /* A write of at most PIPE_BUF bytes is atomic. */
        char line[PIPE_BUF];
        int length = (int)MIN(strcspn(cursor, "\n"), sizeof line - sizeof "<0>\n");
        int size = snprintf(line, sizeof line, "<%d>%.*s\n", LOG_PRI(priority), length, cursor);
        if (pipe_fd < 0)
            fprintf(stderr, "drover: %.*s\n", length, cursor);
        else if (write(pipe_fd, line, (size_t)size) < 0)
            dropped_line_count++;
        cursor += length;
    }
}
