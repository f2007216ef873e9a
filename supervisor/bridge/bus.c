#include "supervisor/bridge/bus.h"

#include <string.h>

#include "supervisor/bridge/bus_logs.h"
#include "supervisor/bridge/primary_client.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/control_client.h"
#include "supervisor/client/format.h"
#include "supervisor/config/text.h"

/* Events are dropped for a subscriber that has this much unread output. */
constexpr size_t SUBSCRIBER_BACKLOG_LIMIT = 8 << 20;
constexpr msec_t WATCH_TIMEOUT_MS = 20000;
/* The primary does not announce that a worker has started or become ready, so that is polled. */
constexpr msec_t POLL_INTERVAL_MS = 100;
/* Combines the announcements of one change into one report. */
constexpr msec_t REFRESH_DELAY_MS = 5;

static struct subscriber {
    struct subscriber *next;
    struct peer *peer;
} *subscribers;

static struct client watch_client = CLIENT_INIT;
static ev_io watch_reader;
static ev_timer refresh_timer;
static json_t *processes;      /* as of the last report, or nullptr */
static json_t *reloading_apps; /* see bus_events_publish_changes */

static void publish_event(const char *name, json_t *payload)
{
    AUTO_JSON json_t *owned = payload;
    AUTO_JSON json_t *name_json = json_from_text(name);
    FOR_EACH (subscriber, subscribers)
        if (subscriber->peer->channel.output_size < SUBSCRIBER_BACKLOG_LIMIT)
            peer_send_frame(subscriber->peer, name_json, payload);
}

static void schedule_refresh(msec_t delay)
{
    if (ev_is_active(&refresh_timer) &&
        ev_timer_remaining(EV_DEFAULT, &refresh_timer) <= msec_to_seconds(delay))
        return;
    ev_timer_stop(EV_DEFAULT, &refresh_timer);
    ev_timer_set(&refresh_timer, msec_to_seconds(delay), 0);
    ev_timer_start(EV_DEFAULT, &refresh_timer);
}

static void close_watch(void)
{
    ev_io_stop(EV_DEFAULT, &watch_reader);
    client_close(&watch_client);
}

static void handle_watch_line(const json_t *line)
{
    if (json_object_get(line, "message")) {
        bus_events_publish_message(line, publish_event);
        return;
    }
    const json_t *event = json_object_get(line, "event");
    const char *kind = get_text_member(event, "kind"), *app = get_text_member(event, "app");
    if (strcmp(kind, "reload") == 0)
        json_object_set_new(reloading_apps, app, json_true());
    else if (is_word_in_list(kind, "start stop restart recycle"))
        json_object_del(reloading_apps, app);
    schedule_refresh(REFRESH_DELAY_MS);
}

/* Handles all complete lines that have arrived. The primary closes the connection in an upgrade or a crash.
 */
static int read_watch_lines(msec_t timeout)
{
    struct error err;
    do {
        AUTO_JSON json_t *line = nullptr;
        int result = client_receive(&watch_client, timeout, &line, &err);
        if (result == -EAGAIN && timeout == 0)
            return 0;
        if (!json_object_get(line, "progress")) {
            close_watch();
            schedule_refresh(timeout ? POLL_INTERVAL_MS : 0);
            return -1;
        }
        handle_watch_line(json_object_get(line, "progress"));
    } while (memchr(buffer_get_text(&watch_client.input), '\n', watch_client.input.length));
    return 0;
}

static void on_watch_readable(struct ev_loop *, ev_io *, int)
{
    read_watch_lines(0);
}

static void open_watch(void)
{
    struct error err;
    if (client_connect(&watch_client, nullptr, &err) < 0 ||
        client_send(&watch_client, json_pack("{ss}", "do", "watch"), &err) < 0) {
        client_close(&watch_client);
    } else if (read_watch_lines(WATCH_TIMEOUT_MS) == 0) {
        ev_io_init(&watch_reader, on_watch_readable, watch_client.fd, EV_READ);
        ev_io_start(EV_DEFAULT, &watch_reader);
    }
}

static bool has_transient_worker(const json_t *apps)
{
    size_t i, j;
    const json_t *app, *worker;
    json_array_foreach (apps, i, app)
        json_array_foreach (json_object_get(app, "workers"), j, worker)
            if (is_word_in_list(get_text_member(worker, "state"), "starting draining backoff") ||
                strcmp(get_text_member(app, "state"), "reloading") == 0)
                return true;
    return false;
}

/* Takes ownership of `current`. */
static void publish_changes(json_t *current)
{
    if (processes)
        bus_events_publish_changes(processes, current, reloading_apps, publish_event);
    json_decref(processes);
    processes = current;
}

static void refresh_processes(struct ev_loop *, ev_timer *, int)
{
    if (watch_client.fd < 0)
        open_watch();
    AUTO_JSON json_t *report = nullptr;
    struct error err;
    if (primary_fetch_report(false, &report, &err) == 0) {
        publish_changes(pm2_list_processes(json_object_get(report, "apps")));
        bus_logs_update(processes, publish_event);
    }
    if (!report || watch_client.fd < 0 || has_transient_worker(json_object_get(report, "apps")))
        schedule_refresh(POLL_INTERVAL_MS);
}

void bus_add_subscriber(struct peer *peer)
{
    struct subscriber *subscriber = exit_if_null(malloc(sizeof *subscriber));
    *subscriber = (struct subscriber){ .next = subscribers, .peer = peer };
    subscribers = subscriber;
    if (subscriber->next)
        return;
    reloading_apps = json_object();
    ev_init(&refresh_timer, refresh_processes);
    refresh_processes(EV_DEFAULT, &refresh_timer, 0);
}

void bus_remove_subscriber(struct peer *peer)
{
    struct subscriber *subscriber = subscribers;
    while (subscriber->peer != peer)
        subscriber = subscriber->next;
    LIST_UNLINK(subscribers, subscriber);
    free(subscriber);
    if (subscribers)
        return;
    close_watch();
    ev_timer_stop(EV_DEFAULT, &refresh_timer);
    bus_logs_stop();
    json_decref(processes);
    json_decref(reloading_apps);
    processes = reloading_apps = nullptr;
}

void bus_publish_shutdown(void)
{
    if (!subscribers)
        return;
    publish_changes(json_array());
    publish_event("pm2:kill", json_pack("{ss ss}", "status", "killed", "msg", "the primary has stopped"));
}
