/* The plain runtime: the operations of runtime_ops.h for a program that is unaware of drover. It gets its
 * sockets by bind interception, or in LISTEN_FDS. */
#include "supervisor/runtime/plain/plain.h"

#include <fcntl.h>
#include <stdio.h>

#include "supervisor/base/clock.h"
#include "supervisor/dispatch/worker_connect.h"

/* Whether another worker accepts from the same socket. */
static bool is_socket_shared(const struct worker_listener *worker_listener)
{
    FOR_EACH (worker_model, worker_listener->worker->app->model.workers)
        FOR_EACH (other, worker_from_model(worker_model)->listeners)
            if (other != worker_listener && other->socket == worker_listener->socket)
                return true;
    return false;
}

/* A program that inherits its sockets need not call listen(), so READY=1 or listen_timer marks them as
 * listening. */
static void assume_listening(struct worker *worker)
{
    if (!worker->definition->config.socket_activation)
        return;
    ev_timer_stop(EV_DEFAULT, &plain_get_runtime(worker)->listen_timer);
    FOR_EACH (worker_listener, worker->listeners)
        if (!worker_listener->is_listening)
            worker_listener_mark_listening(worker_listener);
}

static void on_listen_timer(struct ev_loop *, ev_timer *timer, int)
{
    assume_listening(timer->data);
}

static void start_listen_timer(struct worker *worker)
{
    const struct app_config *config = &worker->definition->config;
    if (!config->socket_activation || worker->model.phase != PHASE_STARTING)
        return;
    /* With health_url, the probe decides readiness, and it needs a listening worker listener. */
    msec_t delay = config->health_url ? 0 : config->min_uptime;
    ev_timer *timer = &plain_get_runtime(worker)->listen_timer;
    ev_timer_set(timer, msec_to_seconds(delay), 0);
    ev_timer_start(EV_DEFAULT, timer);
}

static void on_ready(struct worker *worker)
{
    assume_listening(worker);
    worker_report_ready(worker);
}

static int pass_socket(struct worker *worker, const struct address *address,
                       struct inherited_fds *inherited_fds, struct error *err)
{
    struct worker_listener *worker_listener;
    if (worker_listener_open(worker, &(struct endpoint){ .address = *address }, &worker_listener, err) < 0)
        return -err->code;
    int socket = worker_listener_acquire_fd(worker_listener, err);
    if (socket < 0)
        return socket;
    /* The socket is blocking, as systemd passes it. If a sibling shares the socket, its O_NONBLOCK flag is
     * kept. */
    if (!is_socket_shared(worker_listener) && fcntl(socket, F_SETFL, 0) < 0)
        return error_sys(err, "pass %s", address_format(address).text);
    inherited_fds_add(inherited_fds, socket);
    return socket_tracker_add_inherited(&plain_get_runtime(worker)->interception.tracker, worker_listener,
                                        socket) < 0
               ? error_no_memory(err)
               : 0;
}

static int pass_sockets(struct worker *worker, struct inherited_fds *inherited_fds, struct error *err)
{
    const struct address_list *listen = &worker->definition->config.listen;
    if (listen->count >= MAX_INHERITED_FDS)
        return error_set(err, E2BIG, "socket_activation passes at most %d sockets", MAX_INHERITED_FDS - 1);
    for (size_t i = 0; i < listen->count; i++)
        if (pass_socket(worker, &listen->items[i], inherited_fds, err) < 0)
            return -err->code;
    return 0;
}

static void set_listen_variables(const struct worker *worker, struct spawn_options *spawn)
{
    size_t count = worker->definition->config.listen.count;
    /* systemd names sockets after their unit. An app name cannot contain the separator, a colon. */
    AUTO_BUFFER struct buffer names = {};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&names, "%s%s", i ? ":" : "", worker->app->name);
    spawn->is_out_of_memory |= names.has_failed;
    spawn_set_variable(spawn, "LISTEN_FDS", "%zu", count);
    spawn_set_pid_variable(spawn, "LISTEN_PID", "", "");
    spawn_set_variable(spawn, "LISTEN_FDNAMES", "%s", buffer_get_text(&names));
}

static struct plain_runtime *plain_new(struct worker *worker)
{
    struct plain_runtime *plain = calloc(1, sizeof *plain);
    if (!plain)
        return nullptr;
    bind_interception_init(&plain->interception, worker);
    notify_socket_init(&plain->notify, worker, on_ready);
    tracer_client_init(&plain->tracer, worker, &plain->stats.totals);
    ev_init(&plain->listen_timer, on_listen_timer);
    plain->listen_timer.data = worker;
    worker->runtime_state = plain;
    return plain;
}

static void plain_close(struct worker *worker)
{
    struct plain_runtime *plain = plain_get_runtime(worker);
    if (!plain)
        return;
    ev_timer_stop(EV_DEFAULT, &plain->listen_timer);
    tracer_client_stop(&plain->tracer);
    notify_socket_close(&plain->notify);
    bind_interception_close(&plain->interception);
    free(plain);
    worker->runtime_state = nullptr;
}

static int plain_open(struct worker *worker, struct inherited_fds *inherited_fds, struct error *err)
{
    const struct app_config *config = &worker->definition->config;
    struct plain_runtime *plain = plain_new(worker);
    if (!plain)
        return error_no_memory(err);
    if ((config->socket_activation && pass_sockets(worker, inherited_fds, err) < 0) ||
        (config->adopt && bind_interception_open(&plain->interception, inherited_fds, err) < 0) ||
        notify_socket_open(&plain->notify, err) < 0) {
        plain_close(worker);
        return -err->code;
    }
    worker->stats = &plain->stats;
    return 0;
}

static void plain_prepare_spawn(struct worker *worker, struct spawn_options *spawn)
{
    struct plain_runtime *plain = plain_get_runtime(worker);
    if (worker->definition->config.socket_activation)
        set_listen_variables(worker, spawn);
    notify_socket_prepare_spawn(&plain->notify, spawn);
    tracer_client_prepare_spawn(spawn);
    bind_interception_prepare_spawn(&plain->interception, spawn);
}

/* A replacement must listen on every address of the workers that it replaces, so their closed sockets are
 * removed first. */
static void update_predecessor_sockets(const struct worker *worker)
{
    FOR_EACH_OLDER_WORKER (worker_model, &worker->model)
        if (!worker_model->is_disconnected && plain_get_runtime(worker_from_model(worker_model)))
            socket_tracker_remove_closed(
                &plain_get_runtime(worker_from_model(worker_model))->interception.tracker);
}

static void plain_on_spawned(struct worker *worker)
{
    update_predecessor_sockets(worker);
    bind_interception_on_spawned(&plain_get_runtime(worker)->interception);
    start_listen_timer(worker);
}

/* A drain that has timed out still has its tracer, which would change which thread receives the signal. */
static bool plain_request_stop(struct worker *worker)
{
    tracer_client_stop(&plain_get_runtime(worker)->tracer);
    return false;
}

static void plain_on_listener_shutdown(struct worker_listener *worker_listener)
{
    tracer_client_prepare_shutdown(&plain_get_runtime(worker_listener->worker)->tracer, worker_listener);
}

static void plain_set_responses_observed(struct worker *worker, bool is_observed)
{
    tracer_client_set_observing(&plain_get_runtime(worker)->tracer,
                                is_observed || worker_may_be_at_connection_limit(worker));
}

static void plain_shed_active_connections(struct worker *worker, unsigned count)
{
    tracer_client_shed_connections(&plain_get_runtime(worker)->tracer, count);
}

/* Queues one empty connection on each listener, and then waits until the accept queues shrink. */
static bool plain_poll_accepting(struct worker *worker)
{
    struct plain_runtime *plain = plain_get_runtime(worker);
    unsigned queue_length = 0;
    FOR_EACH (worker_listener, plain->has_accepted ? nullptr : worker->listeners) {
        AUTO_CLOSE int fd = plain->is_accept_probe_sent || !worker_listener->is_listening
                                ? -1
                                : worker_connect_start(worker_listener, &(struct error){});
        if (fd >= 0) {
            worker_connect_finish(worker->app, fd);
            plain->probed_queue_length++;
        }
        close_if_open(&fd);
        queue_length += worker_listener_count_queued(worker_listener);
    }
    plain->has_accepted = queue_length == 0 || queue_length < plain->probed_queue_length;
    plain->is_accept_probe_sent = true;
    plain->probed_queue_length = queue_length;
    return plain->has_accepted;
}

static bool plain_is_misled_by_probe(const struct worker *worker)
{
    return address_probe_has_misled(&plain_get_runtime(worker)->interception.tracker.probe, worker);
}

static const struct snapshot_schema plain_schema = {
    .name = "plain runtime",
    SCHEMA_FIELDS(FIELD_OBJECT(struct plain_runtime, interception, "adoption", &bind_interception_schema),
                  FIELD_OBJECT(struct plain_runtime, notify, "notify", &notify_socket_schema),
                  FIELD_OBJECT(struct plain_runtime, tracer, "tracer", &tracer_client_schema),
                  FIELD_COUNTERS(struct plain_runtime, stats.totals, "totals"),
                  FIELD_JSON_BOOL(struct plain_runtime, is_draining, "draining")),
};

static json_t *plain_serialize(const struct worker *worker)
{
    return serialize_object(plain_get_runtime(worker), &plain_schema);
}

static int plain_deserialize(struct worker *worker, const json_t *state, struct error *err)
{
    struct plain_runtime *plain = plain_new(worker);
    if (!plain)
        return error_no_memory(err);
    worker->stats = &plain->stats;
    if (deserialize_object(plain, &plain_schema, state, err) < 0)
        return -err->code;
    start_listen_timer(worker);
    if (plain->is_draining) {
        /* The start time is not serialized, so the grace period restarts. */
        plain->drain_started_at = clock_get_ms();
        plain_begin_drain(worker, false);
    }
    return 0;
}

const struct runtime_ops plain_runtime_ops = {
    .open = plain_open,
    .prepare_spawn = plain_prepare_spawn,
    .on_spawned = plain_on_spawned,
    .request_stop = plain_request_stop,
    .on_listener_shutdown = plain_on_listener_shutdown,
    .set_responses_observed = plain_set_responses_observed,
    .shed_active_connections = plain_shed_active_connections,
    .poll_accepting = plain_poll_accepting,
    .is_misled_by_probe = plain_is_misled_by_probe,
    .close = plain_close,
    .begin_drain = plain_begin_drain,
    .serialize = plain_serialize,
    .deserialize = plain_deserialize,
};
