#include "supervisor/core/diagnostic_request.h"

#include "supervisor/base/clock.h"
#include "supervisor/base/procfs.h"
#include "supervisor/core/runtime_ops.h"

/* How long a response may take, in addition to the request's duration. */
static const msec_t response_timeouts_ms[] = { [DIAGNOSTIC_STACK] = 1500,
                                               [DIAGNOSTIC_HANDLES] = 750,
                                               [DIAGNOSTIC_PROFILE] = 20000,
                                               [DIAGNOSTIC_HEAP] = 5000 };
/* The longest expected pause between two requests for chunks. */
constexpr msec_t TRANSFER_TIMEOUT_MS = 2000;

struct diagnostic_request {
    struct diagnostic_request *next;
    struct worker *worker;
    enum diagnostic_type type;
    bool is_heap_snapshot;
    ev_timer timeout_timer;
    diagnostic_callback *callback;
    void *context;
};

static void complete_request(struct diagnostic_request *request, const char *text)
{
    struct worker *worker = request->worker;
    AUTO_BUFFER struct buffer kernel_state = {};
    if (!text && request->type == DIAGNOSTIC_STACK) {
        procfs_describe_state(worker->pid, &kernel_state);
        text = buffer_get_text(&kernel_state);
    }
    if (request->type == DIAGNOSTIC_PROFILE || request->type == DIAGNOSTIC_HEAP)
        worker->transfer_deadline = clock_get_ms() + TRANSFER_TIMEOUT_MS;
    /* The next ping or pong shows the state of the loop after the snapshot. */
    if (request->is_heap_snapshot) {
        worker->liveness.unresponsive_since = clock_get_ms();
        worker->liveness.ping_sent_at = 0;
        worker_enqueue_record(worker);
    }
    ev_timer_stop(EV_DEFAULT, &request->timeout_timer);
    LIST_UNLINK(worker->diagnostic_requests, request);
    request->callback(request->context, worker, text);
    free(request);
}

static void on_timeout(struct ev_loop *, ev_timer *timer, int)
{
    complete_request(CONTAINER_OF(timer, struct diagnostic_request, timeout_timer), nullptr);
}

int diagnostic_request_start(struct worker *worker, enum diagnostic_type type, msec_t duration,
                             diagnostic_callback *callback, void *context)
{
    struct diagnostic_request *request = malloc(sizeof *request);
    if (!request)
        return -ENOMEM;
    *request = (struct diagnostic_request){
        .worker = worker, .type = type, .callback = callback, .context = context
    };
    bool is_sent =
        worker->runtime->supports_diagnostics && worker->runtime->request_diagnostic(worker, type, duration);
    request->is_heap_snapshot = is_sent && type == DIAGNOSTIC_HEAP && duration > 0;
    if (request->is_heap_snapshot) {
        worker->liveness.unresponsive_since = clock_get_ms();
        worker_apply_event(worker, MODEL_EVENT_WORKER_UNRESPONSIVE);
    }
    ev_timer_init(&request->timeout_timer, on_timeout,
                  is_sent ? msec_to_seconds(duration + response_timeouts_ms[type]) : 0, 0);
    ev_timer_start(EV_DEFAULT, &request->timeout_timer);
    LIST_ADD_LAST(worker->diagnostic_requests, request);
    return 0;
}

void diagnostic_requests_complete(struct worker *worker, enum diagnostic_type type, const char *text)
{
    for (struct diagnostic_request *request = worker->diagnostic_requests, *next; request; request = next) {
        next = request->next;
        if (request->type == type)
            complete_request(request, text);
    }
}

void diagnostic_requests_cancel(struct worker *worker)
{
    while (worker->diagnostic_requests)
        complete_request(worker->diagnostic_requests, nullptr);
}

bool diagnostic_is_taking_heap_snapshot(const struct worker *worker)
{
    FOR_EACH (request, worker->diagnostic_requests)
        if (request->is_heap_snapshot)
            return true;
    return false;
}

bool diagnostic_is_in_transfer(const struct worker *worker)
{
    return diagnostic_is_taking_heap_snapshot(worker) || clock_get_ms() < worker->transfer_deadline;
}
