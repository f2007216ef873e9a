#include "supervisor/api/requests.h"

#include <signal.h>
#include <string.h>

#include "supervisor/api/scrape.h"
#include "supervisor/api/status_report.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/json.h"
#include "supervisor/core/action_call.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/diagnostic_request.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/logger.h"
#include "supervisor/runtime/plain/connection_scan.h"

constexpr msec_t MAX_DIAGNOSTIC_DURATION_MS = 3600 * 1000;
constexpr size_t MAX_ACTION_ARGUMENT_BYTES = 64 << 10;

/* A response that is still being assembled. It outlives a client that disconnects. */
struct pending_response {
    struct session *session; /* nullptr after the client has disconnected */
    json_t *results;
    int awaited_count;
    struct event_subscriber subscriber;
    struct report_options options;
};

static void detach_session(void *context)
{
    ((struct pending_response *)context)->session = nullptr;
}

/* Returns nullptr, after sending an error, if the response cannot be deferred. */
static struct pending_response *defer_response(struct session *session, bool is_stream,
                                               void (*on_cancel)(void *context))
{
    if (!session_defer_response(session, is_stream))
        return nullptr;
    struct pending_response *pending = calloc(1, sizeof *pending);
    if (!pending) {
        session_send_result(session, nullptr);
        return nullptr;
    }
    pending->session = session;
    session_set_cancel_callback(session, on_cancel, pending);
    return pending;
}

static void complete_response(struct pending_response *pending, json_t *result)
{
    if (pending->session)
        session_send_result(pending->session, result);
    else
        json_decref(result);
    free(pending);
}

bool request_selects_worker(const struct request *request, const struct worker_model *model)
{
    const json_t *slot = json_object_get(request->json, "slot");
    if (json_is_integer(slot))
        return json_integer_value(slot) == model->slot;
    const json_t *slots =
        json_object_get(json_object_get(request->json, "slots"), worker_from_model(model)->app->name);
    size_t i;
    json_array_foreach (slots, i, slot)
        if (json_integer_value(slot) == model->slot)
            return true;
    return !slots;
}

int request_get_choice_index(const struct request *request, const char *key, const char *const *names,
                             size_t count)
{
    const char *value = json_get_string(request->json, key);
    for (size_t i = 0; value && i < count; i++)
        if (strcmp(names[i], value) == 0)
            return (int)i;
    return -1;
}

static void handle_ping(const struct request *request)
{
    session_send_result(request->session,
                        json_pack("{si si ss si sb}", "pid", getpid(), "init_pid", init_get_pid(), "version",
                                  DROVER_VERSION, "upgrades", primary.upgrade_count, "foreground",
                                  primary.is_foreground));
}

static void retry_status(int, void *context)
{
    struct pending_response *pending = context;
    if (connection_scan_refresh_counts())
        complete_response(pending, status_report_build(pending->options));
    else
        ev_once(EV_DEFAULT, -1, 0, 0, retry_status, pending);
}

static void handle_status(const struct request *request)
{
    struct report_options options = { .include_detail = json_get_bool(request->json, "detail"),
                                      .include_env = json_get_bool(request->json, "env") };
    if (connection_scan_refresh_counts()) {
        session_send_result(request->session, status_report_build(options));
        return;
    }
    struct pending_response *pending = defer_response(request->session, false, detach_session);
    if (pending) {
        pending->options = options;
        retry_status(0, pending);
    }
}

static void handle_sources(const struct request *request)
{
    session_send_result(request->session, status_report_build_sources());
}

static void handle_definitions(const struct request *request)
{
    json_t *definitions = json_array();
    for (size_t i = 0; i < request->app_count; i++)
        json_array_append_new(definitions,
                              json_loads(app_get_definition(request->apps[i])->json, 0, nullptr));
    session_send_result(request->session, definitions);
}

static void on_scraped(void *context, const struct buffer *text)
{
    complete_response(context, text->has_failed ? nullptr : json_from_text(buffer_get_text(text)));
}

static void handle_metrics(const struct request *request)
{
    struct pending_response *pending = defer_response(request->session, false, detach_session);
    if (pending)
        scrape_start(on_scraped, pending);
}

static void on_event(struct event_subscriber *subscriber, const json_t *event)
{
    session_send_progress(CONTAINER_OF(subscriber, struct pending_response, subscriber)->session,
                          json_incref((json_t *)event));
}

static void cancel_subscription(void *context)
{
    struct pending_response *pending = context;
    events_unsubscribe(&pending->subscriber);
    free(pending);
}

static void handle_events(const struct request *request)
{
    AUTO_JSON json_t *history = events_get_history();
    size_t i;
    json_t *event;
    json_array_foreach (history, i, event)
        if (json_get_integer(event, "seq") > json_get_integer(request->json, "after"))
            session_send_progress(request->session, json_incref(event));
    if (!json_get_bool(request->json, "follow")) {
        session_send_result(request->session, json_null());
        return;
    }
    struct pending_response *pending = defer_response(request->session, true, cancel_subscription);
    if (pending) {
        pending->subscriber.on_event = on_event;
        events_subscribe(&pending->subscriber);
    }
}

/* Defers a response that is an array of workers' results. The caller holds the first `awaited_count`. */
static struct pending_response *defer_worker_results(struct session *session)
{
    struct pending_response *pending = defer_response(session, false, detach_session);
    if (pending) {
        pending->results = json_array();
        pending->awaited_count = 1;
    }
    return pending;
}

static void release_worker_results(struct pending_response *pending)
{
    if (--pending->awaited_count == 0)
        complete_response(pending, pending->results);
}

static void on_diagnostic_done(void *context, struct worker *worker, const char *text)
{
    struct pending_response *pending = context;
    json_array_append_new(pending->results,
                          json_pack("{so si si so}", "app", json_from_text(worker->app->name), "slot",
                                    worker->model.slot, "pid", worker->pid, "text", json_from_text(text)));
    release_worker_results(pending);
}

static void handle_inquire(const struct request *request)
{
    static const char *const type_names[] = { [DIAGNOSTIC_STACK] = "stack",
                                              [DIAGNOSTIC_HANDLES] = "handles",
                                              [DIAGNOSTIC_PROFILE] = "profile",
                                              [DIAGNOSTIC_HEAP] = "heap" };
    int type = request_get_choice_index(request, "topic", type_names, countof(type_names));
    msec_t duration = json_get_integer(request->json, "duration");
    if (type < 0 || duration < 0 || duration > MAX_DIAGNOSTIC_DURATION_MS) {
        session_send_error(request->session, "`inquire` needs a topic and a duration of at most one hour");
        return;
    }
    struct pending_response *pending = defer_worker_results(request->session);
    if (!pending)
        return;
    for (size_t i = 0; i < request->app_count; i++)
        FOR_EACH (model, request->apps[i]->model.workers)
            if (request_selects_worker(request, model) &&
                diagnostic_request_start(worker_from_model(model), type, duration, on_diagnostic_done,
                                         pending) == 0)
                pending->awaited_count++;
    release_worker_results(pending);
}

static void on_action_done(void *context, struct worker *worker, const char *reply, const char *error)
{
    struct pending_response *pending = context;
    int64_t id = worker->app->slot_histories[worker->model.slot].id;
    size_t index = json_array_size(pending->results);
    while (index > 0 && json_get_integer(json_array_get(pending->results, index - 1), "id") > id)
        index--;
    json_array_insert_new(pending->results, index,
                          json_pack("{so si sI si so so}", "app", json_from_text(worker->app->name), "slot",
                                    worker->model.slot, "id", (json_int_t)id, "pid", worker->pid, "reply",
                                    json_from_text(reply), "error", json_from_text(error)));
    release_worker_results(pending);
}

static void handle_trigger(const struct request *request)
{
    struct action_arguments arguments = { .name = json_get_string(request->json, "action"),
                                          .params = json_get_string(request->json, "params"),
                                          .timeout = json_get_integer(request->json, "timeout") };
    if (!arguments.name || arguments.timeout <= 0 || arguments.timeout > MAX_DIAGNOSTIC_DURATION_MS) {
        session_send_error(request->session, "`trigger` needs an action and a timeout of at most one hour");
        return;
    }
    if (strlen(arguments.name) + strlen(arguments.params ?: "") > MAX_ACTION_ARGUMENT_BYTES) {
        session_send_error(request->session, "the action's name and parameters exceed 64 KiB");
        return;
    }
    struct pending_response *pending = defer_worker_results(request->session);
    if (!pending)
        return;
    for (size_t i = 0; i < request->app_count; i++)
        FOR_EACH (model, request->apps[i]->model.workers)
            if (request_selects_worker(request, model) && model->phase == PHASE_READY &&
                action_call_start(worker_from_model(model), &arguments, on_action_done, pending) == 0)
                pending->awaited_count++;
    release_worker_results(pending);
}

static void handle_signal(const struct request *request)
{
    json_int_t signal = json_get_integer(request->json, "signal");
    if (signal <= 0 || signal >= NSIG) {
        session_send_error(request->session, "no such signal");
        return;
    }
    int count = 0;
    for (size_t i = 0; i < request->app_count; i++)
        FOR_EACH (model, request->apps[i]->model.workers)
            count += request_selects_worker(request, model) &&
                     worker_send_signal(worker_from_model(model), (int)signal) == 0;
    session_send_result(request->session, json_integer(count));
}

static void handle_reset(const struct request *request)
{
    FOR_EACH (app, apps_get_first())
        checkpoint_mark_changed(&app->record);
    for (size_t i = 0; i < request->app_count; i++) {
        struct app *app = request->apps[i];
        for (int slot = 0; slot < app->model.slot_capacity; slot++) {
            struct slot_history *history = &app->slot_histories[slot];
            history->restart_count_at_reset += slot_history_count_restarts(history);
            history->crash_count = 0;
            app_enqueue_slot(app, slot);
        }
    }
    session_send_result(request->session, json_null());
}

static void handle_reopen(const struct request *request)
{
    logger_reopen_files();
    session_send_result(request->session, json_null());
}

static void handle_kill(const struct request *request)
{
    session_send_result(request->session, json_null());
    if (!primary.is_stopping)
        primary_stop(EXIT_SUCCESS);
}

static const struct {
    const char *name;
    void (*handle)(const struct request *request);
} handlers[] = {
    { "ping", handle_ping },           { "status", handle_status },     { "sources", handle_sources },
    { "metrics", handle_metrics },     { "events", handle_events },     { "inquire", handle_inquire },
    { "trigger", handle_trigger },     { "signal", handle_signal },     { "reset", handle_reset },
    { "reopen", handle_reopen },       { "kill", handle_kill },         { "definitions", handle_definitions },
    { "watch", request_handle_watch }, { "send", request_handle_send },
};

static bool dispatch_request(const struct request *request, const char *name)
{
    for (size_t i = 0; i < countof(handlers); i++) {
        if (strcmp(handlers[i].name, name) == 0) {
            handlers[i].handle(request);
            return true;
        }
    }
    return request_start_operation(request, name);
}

static int find_apps(struct request *request, const json_t *names, struct error *err)
{
    size_t i;
    const json_t *name;
    json_array_foreach (names, i, name) {
        const char *text = json_is_string(name) ? json_string_value(name) : "";
        struct app *app = app_find(text);
        if (!app)
            return error_set(err, ENOENT, "no app is named '%s'", text);
        request->apps[request->app_count++] = app;
    }
    return 0;
}

void request_handle(struct session *session, const json_t *json)
{
    const char *name = json_get_string(json, "do");
    const json_t *names = json_object_get(json, "apps");
    AUTO_FREE struct app **apps = calloc(json_array_size(names) + 1, sizeof *apps);
    struct request request = { .session = session, .json = json, .apps = apps };
    struct error err;
    if ((apps ? find_apps(&request, names, &err) : error_no_memory(&err)) < 0)
        session_send_error(session, err.text);
    else if (!name || !dispatch_request(&request, name))
        session_send_error(session, "this primary (" DROVER_VERSION ") does not know the request: "
                                    "`drover upgrade` brings it up to date");
}
