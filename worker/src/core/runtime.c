#include "worker/src/core/runtime.h"

#include <stdarg.h>
#include <stdio.h>

static struct worker_stats unshared_stats;
struct runtime runtime = { .stats = &unshared_stats, .drain_timeout = 30000, .kill_timeout = 10000 };

void runtime_log(const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "drover: %s\n", text);
}
