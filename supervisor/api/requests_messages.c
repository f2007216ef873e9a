/* The requests that exchange messages with Node apps: `watch` and `send`. */
#include <string.h>

#include "supervisor/api/requests.h"
#include "supervisor/base/json.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/events.h"
#include "supervisor/runtime/node/node.h"

/* A blocked worker would be replaced if messages filled its channel's output queue. */
constexpr size_t SEND_BACKLOG_LIMIT = 2 << 20;

struct watch {
    struct watch *next;
    struct session *session;
    struct event_subscriber subscriber;
};

static struct watch *watches;

/* Takes ownership of `line`. */
static void send_to_watches(json_t *line)
{
    AUTO_JSON json_t *owned = line;
    FOR_EACH (watch, line ? watches : nullptr)
        session_send_progress(watch->session, json_incref(line));
}

static void on_app_changed(struct app *)
{
    if (watches)
        send_to_watches(json_object());
}

static void on_worker_exited(const struct worker *worker)
{
    on_app_changed(worker->app);
}

static void on_worker_message(const struct worker *worker, const char *json, size_t size)
{
    if (watches)
        send_to_watches(json_pack("{si so so so}", "id", worker->app->slot_histories[worker->model.slot].id,
                                  "app", json_from_text(worker->app->name), "namespace",
                                  json_from_text(worker->definition->config.namespace), "message",
                                  json_from_sized_text(json, size)));
}

static void on_event(struct event_subscriber *subscriber, const json_t *event)
{
    session_send_progress(CONTAINER_OF(subscriber, struct watch, subscriber)->session,
                          json_pack("{sO}", "event", event));
}

static void cancel_watch(void *context)
{
    struct watch *watch = context;
    events_unsubscribe(&watch->subscriber);
    LIST_UNLINK(watches, watch);
    free(watch);
}

void request_handle_watch(const struct request *request)
{
    static struct app_observer observer = { .on_changed = on_app_changed,
                                            .on_worker_exited = on_worker_exited,
                                            .on_removed = on_app_changed,
                                            .on_worker_message = on_worker_message };
    static bool is_observer_registered;
    if (!session_defer_response(request->session, true))
        return;
    struct watch *watch = malloc(sizeof *watch);
    if (!watch) {
        session_send_result(request->session, nullptr);
        return;
    }
    if (!is_observer_registered)
        app_observer_register(&observer);
    is_observer_registered = true;
    *watch = (struct watch){ .next = watches, .session = request->session, .subscriber.on_event = on_event };
    watches = watch;
    events_subscribe(&watch->subscriber);
    session_set_cancel_callback(request->session, cancel_watch, watch);
    session_send_progress(request->session, json_object());
}

static bool send_message(const struct worker *worker, const json_t *message)
{
    if (worker->runtime != &node_runtime_ops || !worker->runtime_state)
        return false;
    struct node_peer *peer = node_get_current_peer(worker->runtime_state);
    return peer && peer->channel.output_size <= SEND_BACKLOG_LIMIT &&
           channel_send_json(&peer->channel, message, nullptr, 0);
}

void request_handle_send(const struct request *request)
{
    const json_t *message = json_object_get(request->json, "message");
    /* Node and the preload would take such a message for one of the primary's own. */
    if (!json_is_object(message) || text_starts_with(json_get_string(message, "cmd") ?: "", "NODE_")) {
        session_send_error(request->session,
                           "`send` needs a message: an object whose \"cmd\" does not begin with NODE_");
        return;
    }
    if (json_dumpb(message, nullptr, 0, JSON_COMPACT) > NODE_LINE_LIMIT) {
        session_send_error(request->session, "the message exceeds the limit of 4 MiB");
        return;
    }
    int count = 0;
    for (size_t i = 0; i < request->app_count; i++)
        FOR_EACH (model, request->apps[i]->model.workers)
            count += request_selects_worker(request, model) &&
                     !worker_from_model(model)->is_drain_requested &&
                     send_message(worker_from_model(model), message);
    session_send_result(request->session, json_integer(count));
}
