/* Fuzzes validation and deserialization of the upgrade snapshot. A primary never runs with a partially
 * restored snapshot, but reverts to the previous binary, so this target does not run the event loop. */
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "supervisor/api/control_socket.h"
#include "supervisor/api/endpoints.h"
#include "supervisor/base/serialize.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/daemon/snapshot.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/app_lifetime.h"
#include "supervisor/lifecycle/worker_process.h"
#include "supervisor/logger/logger.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/systemd/fd_store.h"
#include "supervisor/systemd/socket_activation.h"
#include "supervisor/triggers/event_hook.h"
#include "supervisor/triggers/job_history.h"
#include "tests/fuzz/fake_primary.h"

constexpr int FIRST_FD = 100;
constexpr int END_FD = 160;

/* This runs once per process, and reads a file rather than the snapshot. */
STUB(job_history_load, 0);
/* It registers static observers, which a process does only once. */
STUB(recorder_start, 0);

/* The logger process does not exist, so polling for it must not block. */
WRAP(int, poll, struct pollfd *fds, nfds_t count, int)
{
    return __real_poll(fds, count, 0);
}

static int open_stats_page(void)
{
    int fd = memfd_create("page", 0);
    REQUIRE(ftruncate(fd, 4096) == 0);
    return fd;
}

static int open_socket(bool is_listening)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(!is_listening ||
            (bind(fd, &(struct sockaddr){ AF_UNIX }, sizeof(sa_family_t)) == 0 && listen(fd, 1) == 0));
    return fd;
}

/* A descriptor number in the input creates a socket with that number, which listens if the number ends in
 * 9. A multiple of ten creates a stats page instead. */
WRAP(int, deserialize_fd, const json_t *json)
{
    json_int_t number = json_integer_value(json);
    if (number < FIRST_FD || number >= END_FD || fcntl((int)number, F_GETFD) >= 0)
        return -1;
    AUTO_CLOSE int fd = number % 10 == 0 ? open_stats_page() : open_socket(number % 10 == 9);
    REQUIRE(fd >= 0);
    return dup2(fd, (int)number);
}

/* Sockets of a socket unit are never closed, so each is renamed as an fd store entry, which can be. */
WRAP(int, socket_activation_deserialize, const json_t *state, struct error *err)
{
    size_t index;
    json_t *item;
    json_array_foreach (state, index, item)
        if (json_get_string(item, "name"))
            json_object_set_new(item, "name", json_sprintf("stored/%s", json_get_string(item, "name")));
    return __real_socket_activation_deserialize(state, err);
}

/* Only droverd writes a snapshot, so its counters and times never overflow. */
static void limit_numbers(json_t *json)
{
    const char *key;
    json_t *child;
    size_t index;
    json_integer_set(json, json_integer_value(json) % (1 << 24));
    json_object_foreach (json, key, child)
        limit_numbers(child);
    json_array_foreach (json, index, child)
        limit_numbers(child);
}

void fuzz_set_up(void)
{
    fake_primary_set_up();
}

static void free_app_and_workers(struct app *app)
{
    while (app->model.workers) {
        struct worker *worker = worker_from_model(app->model.workers);
        health_stop_probes(worker);
        buffer_free(&worker->handoffs.unacknowledged);
        channel_close(&worker->handoffs.block_channel);
        app_metrics_remove_worker(worker);
        if (worker->runtime_state)
            worker->runtime->close(worker);
        worker_free(worker);
    }
    app_free(app);
}

void fuzz_run_input(const char *bytes, size_t size)
{
    AUTO_JSON json_t *state = json_loadb(bytes, size, 0, nullptr);
    struct error err;
    if (!state)
        return;
    limit_numbers(state);
    primary_definition_deinit(&primary.settings);
    primary.last_worker_id = primary.slot_id_count = 0;
    if (check_result(snapshot_deserialize(state, &err), &err)) {
        serialize_begin();
        AUTO_JSON json_t *reserialized = snapshot_serialize();
        REQUIRE(serialize_has_failed() || snapshot_validate(reserialized, &err) == 0);
    }
    while (apps_get_first())
        free_app_and_workers(apps_get_first());
    endpoints_stop();
    logger_stop();
    event_hook_stop();
    events_stop();
    control_stop();
    fd_store_close_unclaimed(nullptr);
    json_decrefp(&primary.config_source);
    for (int fd = FIRST_FD; fd < END_FD; fd++)
        close(fd);
}
