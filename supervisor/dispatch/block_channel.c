#include "supervisor/dispatch/block_channel.h"

#include "common/wire.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/dispatch_observer.h"
#include "supervisor/dispatch/migration.h"
#include "supervisor/model/eligibility.h"

/* A worker counts as blocked for this long after its watcher's last request. */
constexpr msec_t BLOCKED_PERIOD_MS = 60;

bool block_channel_is_migrating(const struct worker *worker)
{
    return worker->handoffs.blocked_at && clock_get_ms() - worker->handoffs.blocked_at < BLOCKED_PERIOD_MS;
}

/* In an overload every worker blocks often. A migration would then only move a request to the end of
 * another queue. */
static bool has_available_sibling(const struct worker *worker)
{
    FOR_EACH (model, worker->app->model.workers)
        if (model != &worker->model && model->is_eligible && worker_model_is_responsive(model) &&
            !block_channel_is_migrating(worker_from_model(model)))
            return true;
    return false;
}

static unsigned handle_migration_request(struct worker *worker)
{
    const struct app_model *model = &worker->app->model;
    if (!model->is_running || !worker->definition->config.migrate_connections ||
        model_has_slot_affinity(model) || worker->model.is_disconnected)
        return 0;
    worker->handoffs.blocked_at = clock_get_ms();
    if (!has_available_sibling(worker))
        return 0;
    /* The worker gets no connection, including its own, until it responds to this ping. */
    dispatch_observer->on_ping_needed(worker);
    dispatch_observer->on_unresponsive(worker);
    return migration_get_quota(worker);
}

static size_t on_data(struct channel *channel, const char *bytes, size_t size)
{
    struct worker *worker = CONTAINER_OF(channel, struct worker, handoffs.block_channel);
    struct wire_message message;
    size_t consumed_size = 0;
    for (ssize_t length; (length = wire_parse(bytes + consumed_size, size - consumed_size, &message)) > 0;
         consumed_size += length) {
        int fd = message.header.type == WIRE_RETURN_CONNECTION ? channel_take_fd(channel) : -1;
        if (fd >= 0)
            migration_receive(worker, (int)message.header.object_id, fd, MIGRATION_LOOP_BLOCKED);
        if (message.header.type != WIRE_MIGRATION_REQUEST)
            continue;
        struct wire_header reply = { .type = WIRE_MIGRATE, .value = handle_migration_request(worker) };
        channel_send(channel, &reply, sizeof reply, nullptr, 0);
    }
    return consumed_size;
}

/* The worker's IPC channel reports its exit. */
static void on_closed(struct channel *, int)
{
}

const struct channel_options block_channel_options = {
    .on_data = on_data,
    .on_closed = on_closed,
    .input_limit = sizeof(struct wire_header),
    .output_limit = 4096,
    .accepts_fds = true,
};

void block_channel_open(struct worker *worker, int fd)
{
    channel_close(&worker->handoffs.block_channel);
    channel_open(&worker->handoffs.block_channel, &block_channel_options, fd);
}
