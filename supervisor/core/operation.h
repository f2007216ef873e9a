/* An operation is one asynchronous command on any number of apps. It completes when its last reference is
 * released. */
#pragma once

#include "supervisor/core/app.h"

struct operation;

struct operation_observer {
    void (*on_progress)(void *context, const char *text);
    /* `failure` is nullptr on success, and otherwise the error message, with the failed worker's last
     * stderr. The operation is freed afterwards. */
    void (*on_done)(void *context, const char *failure);
};

/* If `observer` is nullptr, a failure is logged. Returns nullptr if out of memory. */
struct operation *operation_new(const struct operation_observer *observer, void *context);
/* Releases the creator's reference. on_done may be called before this returns. */
void operation_submit(struct operation *operation);
/* Stops the observer's callbacks. The work continues. */
void operation_detach_observer(struct operation *operation);
bool operation_has_observer(const struct operation *operation);
PRINTF_LIKE(2) void operation_fail(struct operation *operation, const char *format, ...);
PRINTF_LIKE(2) void operation_report_progress(struct operation *operation, const char *format, ...);
/* Asynchronous work holds a reference until it ends. */
void operation_retain(struct operation *operation);
void operation_release(struct operation *operation);
/* The number of operations that have not completed. */
int operations_count_pending(void);
