/* The top layer of libdrover: connects the lower modules to each other, and runs the loop. */
#include "worker/common/idle_table.h"
#include "worker/src/core/broadcast.h"
#include "worker/src/core/loop_monitor.h"
#include "worker/src/core/stack_trace.h"
#include "worker/src/drain.h"
#include "worker/src/jobs/periodic.h"
#include "worker/src/metrics/metrics.h"
#include "worker/src/net/drain_observer.h"

/* `runtime = auto` detects libdrover by this ELF note, which survives both stripping and --gc-sections. */
__asm__(".pushsection .note.drover, \"a\", %note\n"
        ".balign 4\n"
        ".long 7, 0, 1\n"
        ".asciz \"drover\"\n"
        ".balign 4\n"
        ".popsection\n");

static bool is_ready_deferred;

/* A scan visits every connection, so its interval grows with their number. */
static void scan_overdue_requests(void)
{
    constexpr msec_t MIN_INTERVAL_MS = 250;
    constexpr uint64_t CONNECTIONS_PER_INTERVAL_MS = 20;
    static msec_t next_scan_at;
    if (get_time_ms() < next_scan_at)
        return;
    next_scan_at =
        get_time_ms() + MIN_INTERVAL_MS + (msec_t)(runtime.stats->connections / CONNECTIONS_PER_INTERVAL_MS);
    uint64_t count = 0;
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection)) {
        const struct protocol *protocol = connection->listener->server->protocol;
        count += protocol->check_overdue && protocol->check_overdue(connection);
    }
    runtime.stats->totals.overdue = count;
}

static void on_ping(const struct wire_message *, struct passed_fds *)
{
    scan_overdue_requests();
    ipc_send_header(WIRE_PONG, 0);
}

static ipc_handler *const handlers[] = {
    [WIRE_LISTENER] = server_on_listener,
    [WIRE_LISTEN_FAILED] = server_on_listen_failed,
    [WIRE_ATTACH] = server_on_attach,
    [WIRE_DETACH] = server_on_detach,
    [WIRE_HANDOFF] = server_on_handoff,
    [WIRE_MIGRATE] = drain_on_migrate,
    [WIRE_PING] = on_ping,
    [WIRE_DRAIN] = drain_on_drain,
    [WIRE_STOP] = drain_on_stop,
    [WIRE_LIST_HANDLES] = drain_on_list_handles,
    [WIRE_COLLECT_METRICS] = metrics_on_collect,
    [WIRE_BROADCAST] = broadcast_on_message,
    [WIRE_BROADCASTS_DROPPED] = broadcast_on_dropped,
    [WIRE_LOCK_RESULT] = periodic_on_lock_result,
};

static const struct ipc_callbacks ipc_callbacks = {
    .handlers = handlers,
    .handler_count = countof(handlers),
    .on_opened = stack_trace_install_handler,
    .on_closed = drain_and_exit,
};

static const struct drain_observer observer = {
    .on_connection_idle = drain_on_connection_idle,
    .on_connections_freed = drain_schedule_check,
    .on_listen_failed = drain_and_exit,
    .should_close_connections = drain_should_close_connections,
};

static void on_before_sleep(uv_prepare_t *)
{
    connections_process_scheduled();
    idle_table_record_iteration();
    loop_monitor_record_sleep();
}

static void on_after_sleep(uv_check_t *)
{
    loop_monitor_record_wakeup();
}

static void on_loop_created(void)
{
    static uv_prepare_t prepare;
    static uv_check_t check;
    uv_prepare_init(runtime.loop, &prepare);
    uv_prepare_start(&prepare, on_before_sleep);
    loop_mark_internal_handle(&prepare);
    uv_check_init(runtime.loop, &check);
    uv_check_start(&check, on_after_sleep);
    loop_mark_internal_handle(&check);
    drain_install_signal_handlers();
    ipc_open();
}

/* The API has no init function: any call may be the first. Priority 101, the earliest that is not reserved,
 * runs this before the app's own constructors, which may make such a call. */
[[gnu::constructor(101)]] static void register_callbacks(void)
{
    loop_set_init_callback(on_loop_created);
    ipc_set_callbacks(&ipc_callbacks);
    drain_observer = &observer;
}

void drover_defer_ready(void)
{
    is_ready_deferred = true;
}

void drover_ready(void)
{
    drover_loop();
    if (runtime.stage == STAGE_SERVING)
        ipc_send_header(WIRE_READY, 0);
}

int drover_run(void)
{
    if (!is_ready_deferred)
        drover_ready();
    loop_monitor_start();
    if (runtime.primary_version >= WIRE_VERSION_WITH_QUOTAS)
        connections_enable_block_watcher();
    uv_run(drover_loop(), UV_RUN_DEFAULT);
    metrics_send_report();
    ipc_flush_blocking();
    return runtime.status;
}
