/* Records the duration and the stack of each stall of an event loop. */
#include <string.h>

#include "supervisor/base/clock.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/recorder/recorder.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/recorder/worker_recording.h"

/* Inside a native call, such as pbkdf2Sync, a Node worker reports its stack only when the call returns. */
constexpr msec_t STACK_TIMEOUT_MS = 60000;
constexpr size_t MAX_STACK_SIZE = 4096;

static void record_stall(const struct worker *worker)
{
    struct worker_recording *recording = worker->recording;
    spool_append(json_pack("{ss so sI sI so}", "type", "stall", "app", json_from_text(worker->app->name),
                           "time", (json_int_t)get_epoch_ms(), "duration_ms",
                           (json_int_t)recording->stall_duration_ms, "stack",
                           json_from_text(recording->stall_stack ?: "")),
                 false);
    free(recording->stall_stack);
    recording->stall_stack = nullptr;
    recording->stall_duration_ms = 0;
}

void recorder_set_stall_stack(struct worker *worker, const char *stack)
{
    struct worker_recording *recording = worker->recording;
    if (recording && recording->stalled_since && !recording->stall_stack && !recording->is_stack_requested)
        recording->stall_stack = strndup(stack, MAX_STACK_SIZE);
}

static void on_stack(void *, struct worker *worker, const char *stack)
{
    struct worker_recording *recording = worker->recording;
    recording->is_stack_requested = false;
    free(recording->stall_stack);
    recording->stall_stack = strndup(stack, MAX_STACK_SIZE);
    if (recording->stall_duration_ms)
        record_stall(worker);
}

void recorder_begin_stall(struct worker *worker)
{
    struct worker_recording *recording =
        worker->runtime->supports_ping && spool_is_enabled() ? worker_get_recording(worker) : nullptr;
    if (!recording || recording->stalled_since)
        return;
    recording->stalled_since = worker->liveness.unresponsive_since;
    /* A native worker's stack needs a signal, which can end a sleep early, so it is taken only for the log.
     */
    if (worker->model.config->runtime == RUNTIME_NODE && !recording->is_stack_requested)
        recording->is_stack_requested =
            diagnostic_request_start(worker, DIAGNOSTIC_STACK, STACK_TIMEOUT_MS, on_stack, nullptr) == 0;
}

void recorder_end_stall(struct worker *worker)
{
    struct worker_recording *recording = worker->recording;
    if (!recording || !recording->stalled_since)
        return;
    recording->stall_duration_ms += clock_get_ms() - recording->stalled_since;
    recording->stalled_since = 0;
    if (!recording->is_stack_requested)
        record_stall(worker);
}
