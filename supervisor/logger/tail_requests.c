/* Pending requests to the logger for the last lines of a worker's stderr. */
#include "supervisor/logger/log_pipes.h"

constexpr msec_t TAIL_TIMEOUT_MS = 1000;

struct tail_request {
    struct tail_request *next;
    int64_t request_id;
    ev_timer timeout_timer;
    void (*on_done)(void *context, const char *text);
    void *context;
};

static struct tail_request *pending_requests;
int64_t last_tail_request_id;

static void complete_request(struct tail_request *request, const char *text)
{
    ev_timer_stop(EV_DEFAULT, &request->timeout_timer);
    LIST_UNLINK(pending_requests, request);
    request->on_done(request->context, text ? text : "");
    free(request);
}

static void on_timeout(struct ev_loop *, ev_timer *timer, int)
{
    complete_request(CONTAINER_OF(timer, struct tail_request, timeout_timer), nullptr);
}

bool worker_log_request_tail(struct worker *worker, void (*on_done)(void *context, const char *text),
                             void *context)
{
    struct tail_request *request = malloc(sizeof *request);
    if (!request)
        return false;
    *request = (struct tail_request){
        .next = pending_requests, .request_id = ++last_tail_request_id, .on_done = on_done, .context = context
    };
    pending_requests = request;
    bool is_sent = logger_send_message(json_pack("{ss sI sI}", "do", "tail", "id",
                                                 (json_int_t)worker_log_get_source_id(worker), "ticket",
                                                 (json_int_t)request->request_id),
                                       nullptr, 0);
    ev_timer_init(&request->timeout_timer, on_timeout, is_sent ? TAIL_TIMEOUT_MS / 1000.0 : 0, 0);
    ev_timer_start(EV_DEFAULT, &request->timeout_timer);
    return true;
}

void tail_request_complete(int64_t request_id, const char *text)
{
    struct tail_request *request = pending_requests;
    while (request && request->request_id != request_id)
        request = request->next;
    if (request)
        complete_request(request, text);
}
