/* An asynchronous request for a worker's stack, handles, CPU profile or heap snapshot, with a timeout. */
#pragma once

#include "supervisor/core/worker.h"

enum diagnostic_type {
    DIAGNOSTIC_STACK,   /* the current stack of its event loop thread */
    DIAGNOSTIC_HANDLES, /* the handles that keep its event loop alive */
    DIAGNOSTIC_PROFILE, /* a CPU profile over `duration` */
    DIAGNOSTIC_HEAP,    /* a heap snapshot, within `duration`; with 0, only whether the worker supports it */
};

/* `text` is nullptr if the worker did not respond. For DIAGNOSTIC_STACK it then describes the process's
 * kernel state instead. */
typedef void diagnostic_callback(void *context, struct worker *worker, const char *text);

/* Calls `callback` exactly once, and never before it returns. Returns 0 or -ENOMEM. */
int diagnostic_request_start(struct worker *worker, enum diagnostic_type type, msec_t duration,
                             diagnostic_callback *callback, void *context);
/* For runtimes: completes every pending request of `type` with `text`. */
void diagnostic_requests_complete(struct worker *worker, enum diagnostic_type type, const char *text);
/* Completes every pending request without a response. Call it before `worker` is freed. */
void diagnostic_requests_cancel(struct worker *worker);
/* While this holds the worker gets no connections, and its blocked loop is neither a stall nor a hang. */
bool diagnostic_is_taking_heap_snapshot(const struct worker *worker);
/* Whether a heap snapshot is being taken, or it or a profile is being fetched. The worker is then not
 * recycled. */
bool diagnostic_is_in_transfer(const struct worker *worker);
