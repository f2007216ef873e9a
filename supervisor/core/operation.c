#include "supervisor/core/operation.h"

#include "common/buffer.h"
#include "supervisor/base/log.h"

struct operation {
    const struct operation_observer *observer;
    void *context;
    int reference_count;
    bool has_failed;
    struct buffer failure;
};

static int pending_count;

struct operation *operation_new(const struct operation_observer *observer, void *context)
{
    struct operation *operation = malloc(sizeof *operation);
    if (!operation)
        return nullptr;
    *operation = (struct operation){ .observer = observer, .context = context, .reference_count = 1 };
    pending_count++;
    return operation;
}

void operation_retain(struct operation *operation)
{
    operation->reference_count++;
}

void operation_release(struct operation *operation)
{
    if (--operation->reference_count > 0)
        return;
    pending_count--;
    const char *failure = !operation->has_failed          ? nullptr
                          : operation->failure.has_failed ? "out of memory"
                                                          : operation->failure.data;
    if (operation->observer)
        operation->observer->on_done(operation->context, failure);
    else if (failure)
        log_printf(LOG_ERR, "%s", failure);
    buffer_free(&operation->failure);
    free(operation);
}

void operation_submit(struct operation *operation)
{
    operation_release(operation);
}

void operation_detach_observer(struct operation *operation)
{
    operation->observer = nullptr;
}

bool operation_has_observer(const struct operation *operation)
{
    return operation->observer != nullptr;
}

void operation_fail(struct operation *operation, const char *format, ...)
{
    if (operation->has_failed)
        buffer_puts(&operation->failure, "\n");
    operation->has_failed = true;
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&operation->failure, format, arguments);
    va_end(arguments);
}

void operation_report_progress(struct operation *operation, const char *format, ...)
{
    if (!operation->observer || !operation->observer->on_progress)
        return;
    AUTO_BUFFER struct buffer text = {};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    operation->observer->on_progress(operation->context, buffer_get_text(&text));
}

int operations_count_pending(void)
{
    return pending_count;
}
