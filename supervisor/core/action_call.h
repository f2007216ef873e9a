/* An asynchronous call of an action that a worker defines (metrics/custom_metrics.h), with a timeout. */
#pragma once

#include "supervisor/core/worker.h"

struct action_arguments {
    const char *name;
    const char *params; /* or nullptr */
    msec_t timeout;
};

/* Exactly one of `reply`, which is unvalidated JSON text, and `error` is set. */
typedef void action_callback(void *context, struct worker *worker, const char *reply, const char *error);

/* Calls `callback` exactly once, and never before it returns. Returns 0 or -ENOMEM. */
int action_call_start(struct worker *worker, const struct action_arguments *arguments,
                      action_callback *callback, void *context);
/* For runtimes: completes the call `id`, if it is still pending. */
void action_call_complete(struct worker *worker, int64_t id, const char *reply, const char *error);
/* Fails every pending call. Call it before `worker` is freed. */
void action_calls_cancel(struct worker *worker);
