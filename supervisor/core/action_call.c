#include "supervisor/core/action_call.h"

#include "supervisor/base/clock.h"
#include "supervisor/core/runtime_ops.h"

struct action_call {
    struct action_call *next;
    struct worker *worker;
    int64_t id;
    ev_timer timeout_timer;
    const char *timeout_error;
    action_callback *callback;
    void *context;
};

static void complete_call(struct action_call *call, const char *reply, const char *error)
{
    ev_timer_stop(EV_DEFAULT, &call->timeout_timer);
    LIST_UNLINK(call->worker->action_calls, call);
    call->callback(call->context, call->worker, reply, error);
    free(call);
}

static void on_timeout(struct ev_loop *, ev_timer *timer, int)
{
    struct action_call *call = CONTAINER_OF(timer, struct action_call, timeout_timer);
    complete_call(call, nullptr, call->timeout_error);
}

/* Ids follow the clock, so that a reply to the previous primary matches no call of this one. */
static int64_t allocate_id(void)
{
    static int64_t last_id;
    int64_t now_us = clock_get_usec(CLOCK_MONOTONIC);
    return last_id = MAX(last_id + 1, now_us);
}

int action_call_start(struct worker *worker, const struct action_arguments *arguments,
                      action_callback *callback, void *context)
{
    struct action_call *call = malloc(sizeof *call);
    if (!call)
        return -ENOMEM;
    *call = (struct action_call){
        .worker = worker, .id = allocate_id(), .callback = callback, .context = context
    };
    msec_t timeout = 0;
    if (!worker->runtime->request_action) {
        call->timeout_error = "only Node workers have actions";
    } else if (!worker->runtime->request_action(worker, call->id, arguments)) {
        call->timeout_error = "the worker has no preload, or is not reading its IPC channel";
    } else {
        call->timeout_error = "no reply within the timeout";
        timeout = arguments->timeout;
    }
    ev_timer_init(&call->timeout_timer, on_timeout, msec_to_seconds(timeout), 0);
    ev_timer_start(EV_DEFAULT, &call->timeout_timer);
    LIST_ADD_LAST(worker->action_calls, call);
    return 0;
}

void action_call_complete(struct worker *worker, int64_t id, const char *reply, const char *error)
{
    FOR_EACH (call, worker->action_calls) {
        if (call->id == id) {
            complete_call(call, reply, error);
            return;
        }
    }
}

void action_calls_cancel(struct worker *worker)
{
    while (worker->action_calls)
        complete_call(worker->action_calls, nullptr, "the worker exited before it replied");
}
