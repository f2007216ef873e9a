#include "worker/src/drain.h"

#include "common/socket_idle.h"
#include "worker/common/idle_table.h"
#include "worker/src/drain_progress.h"
#include "worker/src/jobs/periodic.h"
#include "worker/src/metrics/metrics.h"
#include "worker/src/net/server.h"
#include "worker/src/net/timeouts.h"
#include "worker/src/stream_drain.h"

constexpr msec_t CHECK_INTERVAL_MS = 10;
constexpr msec_t IDLE_GRACE_MS = 1000;
/* Applies before a connection's first request, and while it waits to be migrated. */
constexpr msec_t EXTENDED_GRACE_MS = 3000;
constexpr msec_t INACTIVITY_TIMEOUT_MS = 3000;
constexpr size_t MAX_LISTED_ITEMS = 20;

struct drover_hold {
    LIST_ENTRY(drover_hold) entry;
    const char *reason;
    msec_t created_at;
};

static struct {
    bool has_successor; /* another worker serves new connections meanwhile */
    bool should_migrate, is_quota_requested, is_self_initiated, is_signalled;
    unsigned pending_migration_count;
    msec_t started_at;
    uv_timer_t check_timer;
    LIST_HEAD(, drover_hold) holds;
    drover_callback *stop_hook;
    void *stop_hook_context;
} drain;

static void on_check_timer(uv_timer_t *timer);

void drain_schedule_check(void)
{
    if (runtime.stage != STAGE_SERVING)
        loop_start_timer(&drain.check_timer, on_check_timer, 0, CHECK_INTERVAL_MS);
}

bool drain_should_close_connections(void)
{
    /* A connection that pipelines requests without a pause is never idle, so it cannot be migrated. */
    return runtime.stage != STAGE_SERVING &&
           (!drain.should_migrate || get_time_ms() - drain.started_at > IDLE_GRACE_MS);
}

/* Returns false if the requested count is reached, or the IPC channel is full. */
static bool try_migrate_connection(struct drover_connection *connection)
{
    struct wire_header message = { .type = WIRE_RETURN_CONNECTION,
                                   .fd_count = 1,
                                   .object_id = connection->listener->key };
    bool is_unlimited = drain.should_migrate && runtime.primary_version < WIRE_VERSION_WITH_QUOTAS;
    if (!is_unlimited && drain.pending_migration_count == 0)
        return false;
    if (connection->has_state)
        return true;
    /* The block watcher may have migrated it already. */
    if (idle_table_acquire(connection->fd)) {
        if (!ipc_try_send(&message, connection->fd))
            return false;
        drain.pending_migration_count -= drain.pending_migration_count > 0;
    }
    connection_destroy(connection);
    return true;
}

void drain_on_connection_idle(struct drover_connection *connection)
{
    msec_t timeout = connection_get_limit(connection, DROVER_IDLE_TIMEOUT_MS);
    if (runtime.stage != STAGE_SERVING)
        timeout = drain.should_migrate || !connection->has_received_data ? EXTENDED_GRACE_MS : IDLE_GRACE_MS;
    connection_set_timeout(connection, timeout);
    try_migrate_connection(connection);
}

/* The primary grants migrations in batches, so that it never receives more descriptors than it can hold. */
static void request_migration_quota(void)
{
    if (!drain.should_migrate || runtime.primary_version < WIRE_VERSION_WITH_QUOTAS ||
        drain.is_quota_requested || drain.pending_migration_count > 0 || !connections_get_first())
        return;
    drain.is_quota_requested = true;
    ipc_send_header(WIRE_MIGRATION_REQUEST, 0);
}

static void migrate_idle_connections(void)
{
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection))
        if (connection_get_activity(connection) == ACTIVITY_IDLE && !try_migrate_connection(connection))
            return;
}

void drain_on_migrate(const struct wire_message *message, struct passed_fds *)
{
    drain.pending_migration_count = message->header.value;
    drain.is_quota_requested = false;
    if (message->header.object_id == 0)
        migrate_idle_connections();
    if (message->header.value > 0)
        request_migration_quota();
}

static void list_app_handle(uv_handle_t *handle, void *text)
{
    if (!loop_is_internal_handle(handle) && uv_is_active(handle) && uv_has_ref(handle) &&
        ((struct buffer *)text)->length < 8192)
        buffer_printf(text, "\n    the app's own %s handle", uv_handle_type_name(handle->type));
}

static void list_handles(struct buffer *text)
{
    size_t count = 0;
    for (struct drover_hold *hold = LIST_FIRST(&drain.holds); hold; hold = LIST_NEXT(hold, entry))
        if (count++ < MAX_LISTED_ITEMS)
            buffer_printf(text, "\n    hold \"%.200s\", for %lld ms", hold->reason,
                          (long long)(get_time_ms() - hold->created_at));
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection)) {
        enum activity activity = connection_get_activity(connection);
        if (activity == ACTIVITY_IDLE || activity == ACTIVITY_LONG_LIVED || count++ >= MAX_LISTED_ITEMS)
            continue;
        buffer_puts(text, "\n    ");
        connection_describe(connection, text);
    }
    if (count > MAX_LISTED_ITEMS)
        buffer_printf(text, "\n    and %zu more", count - MAX_LISTED_ITEMS);
    uv_walk(runtime.loop, list_app_handle, text);
    buffer_consume(text, text->length > 0);
}

void drain_on_list_handles(const struct wire_message *, struct passed_fds *)
{
    AUTO_BUFFER struct buffer text = {};
    list_handles(&text);
    ipc_send((struct wire_header){ .type = WIRE_HANDLES, .payload_size = text.length }, text.data);
}

static void begin_drain(bool should_migrate)
{
    drain.should_migrate = should_migrate;
    drain.pending_migration_count = 0;
    if (runtime.stage != STAGE_SERVING)
        return;
    runtime.stage = STAGE_DRAINING;
    drain.started_at = get_time_ms();
    servers_stop_accepting();
    periodic_stop_tasks();
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection))
        connection_schedule(connection);
    drain_schedule_check();
}

static void stop_worker(void)
{
    if (runtime.stage == STAGE_STOPPING)
        return;
    begin_drain(false);
    runtime.stage = STAGE_STOPPING;
    /* Holds that outlasted the drain timeout do not also delay the exit. */
    while (!LIST_EMPTY(&drain.holds)) {
        struct drover_hold *hold = LIST_FIRST(&drain.holds);
        LIST_REMOVE(hold, entry);
        hold->reason = nullptr;
    }
    while (connections_get_first())
        connection_abort(connections_get_first());
    if (drain.stop_hook)
        drain.stop_hook(drain.stop_hook_context);
    drain_schedule_check();
}

/* Without a successor, new clients wait for the drain too, so an event stream that is silent, or whose client
 * reconnects by itself, does not delay it. */
static bool should_wait_for_connection(const struct drover_connection *connection)
{
    switch (connection_get_activity(connection)) {
    case ACTIVITY_LONG_LIVED:
        return false;
    case ACTIVITY_ENDLESS_STREAM:
    case ACTIVITY_EVENT_SOURCE:
        return drain.has_successor;
    case ACTIVITY_EVENT_STREAM:
        return drain.has_successor || get_time_ms() - drain.started_at < INACTIVITY_TIMEOUT_MS ||
               socket_get_idle_state(connection->fd).idle_time < INACTIVITY_TIMEOUT_MS;
    default:
        return true;
    }
}

static bool is_drained(void)
{
    bool has_grace_expired = get_time_ms() - drain.started_at >= IDLE_GRACE_MS;
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection))
        if (!has_grace_expired || should_wait_for_connection(connection))
            return false;
    return LIST_EMPTY(&drain.holds);
}

static void on_check_timer(uv_timer_t *timer)
{
    if (runtime.stage == STAGE_STOPPING) {
        if (LIST_EMPTY(&drain.holds) && connections_are_freed())
            uv_stop(runtime.loop);
        return;
    }
    migrate_idle_connections();
    request_migration_quota();
    if (drain.has_successor)
        streams_close_due(drain.started_at);
    if (runtime.stage == STAGE_DRAINING)
        drain_progress_report(!LIST_EMPTY(&drain.holds));
    if (runtime.stage == STAGE_DRAINING && is_drained()) {
        runtime.stage = STAGE_DRAINED;
        metrics_send_report();
        ipc_send_header(WIRE_DRAINED, 0);
    }
    if (!drain.is_self_initiated) {
        /* Nothing remains to check until WIRE_STOP arrives. */
        if (runtime.stage == STAGE_DRAINED && !connections_get_first())
            uv_timer_stop(timer);
    } else if (runtime.stage == STAGE_DRAINED) {
        stop_worker();
    } else if (get_time_ms() - drain.started_at >= runtime.drain_timeout) {
        AUTO_BUFFER struct buffer text = {};
        list_handles(&text);
        runtime_log("the drain timed out, kept alive by:\n%s", buffer_get_text(&text));
        stop_worker();
    }
}

void drain_on_drain(const struct wire_message *message, struct passed_fds *)
{
    drain.has_successor = message->header.object_id;
    begin_drain(message->header.value);
}

void drain_on_stop(const struct wire_message *, struct passed_fds *)
{
    stop_worker();
}

/* Uses a kernel timer, so that the deadline also applies to a blocked loop. */
static void kill_self_after(msec_t delay)
{
    timer_t timer;
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
    struct itimerspec expiry = { .it_value.tv_sec = delay / 1000 + 1 };
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
        timer_settime(timer, 0, &expiry, nullptr);
}

void drain_and_exit(void)
{
    if (runtime.stage == STAGE_SERVING && runtime.status == 0)
        ipc_send_header(WIRE_STOPPING, 0);
    if (!ipc_is_connected())
        kill_self_after(runtime.drain_timeout + runtime.kill_timeout);
    drain.is_self_initiated = true;
    drain.has_successor &= ipc_is_connected();
    begin_drain(drain.should_migrate && ipc_is_connected());
    drain_schedule_check();
}

static void on_signal(uv_signal_t *, int)
{
    if (drain.is_signalled)
        stop_worker();
    else
        drain_and_exit();
    drain.is_signalled = true;
}

void drain_install_signal_handlers(void)
{
    static const int signal_numbers[] = { SIGTERM, SIGINT };
    static uv_signal_t handles[countof(signal_numbers)];
    for (size_t i = 0; i < countof(signal_numbers); i++) {
        uv_signal_init(runtime.loop, &handles[i]);
        uv_signal_start(&handles[i], on_signal, signal_numbers[i]);
        loop_mark_internal_handle(&handles[i]);
    }
}

void drover_on_stop(drover_callback *hook, void *context)
{
    drain.stop_hook = hook;
    drain.stop_hook_context = context;
}

struct drover_hold *drover_hold(const char *reason)
{
    struct drover_hold *hold = malloc(sizeof *hold);
    if (!hold)
        return nullptr;
    *hold = (struct drover_hold){ .reason = reason ? reason : "", .created_at = get_time_ms() };
    LIST_INSERT_HEAD(&drain.holds, hold, entry);
    return hold;
}

void drover_release(struct drover_hold *hold)
{
    if (hold && hold->reason)
        LIST_REMOVE(hold, entry);
    free(hold);
    drain_schedule_check();
}
