#include "supervisor/runtime/plain/address_probe.h"

#include <fcntl.h>
#include <stdio.h>

#include "supervisor/base/procfs_fd.h"
#include "supervisor/base/sockdiag.h"
#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/held_address.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/runtime/plain/socket_path.h"
#include "supervisor/runtime/plain/worker_socket.h"
#include "supervisor/systemd/fd_store.h"

constexpr size_t MAX_REFUSAL_COUNT = 256;

struct refusal {
    pid_t pid;
    struct address address;
};

/* Returns AttemptFails of /proc/net/snmp, or -1. */
static int64_t count_failed_connections(void)
{
    long long count = -1;
    FILE *file = fopen("/proc/self/net/snmp", "re");
    if (!file)
        return -1;
    for (char line[1024]; count < 0 && fgets(line, sizeof line, file);)
        if (sscanf(line, "Tcp: %*d %*d %*d %*d %*u %*u %lld", &count) != 1)
            count = -1;
    fclose(file);
    return count;
}

/* The workers of one loop iteration all wait for its commit, so one reading precedes them all. */
static int64_t count_failed_connections_before_spawn(void)
{
    static int64_t count, iteration = -1;
    if (iteration != ev_iteration(EV_DEFAULT))
        count = count_failed_connections();
    iteration = ev_iteration(EV_DEFAULT);
    return count;
}

void address_probe_start(struct address_probe *probe, const struct worker *worker)
{
    const struct slot_model *slot = &worker->app->model.slots[worker->model.slot];
    bool has_failed_to_listen = slot->failure_count > 0 && !slot->has_listened;
    probe->failure_count_at_spawn = count_failed_connections_before_spawn();
    probe->is_tcp_trapped = has_failed_to_listen && fd_store_has_port(nullptr);
    FOR_EACH (listener, worker->model.config->socket_activation ? nullptr : worker->app->listeners)
        probe->is_tcp_trapped |=
            address_get_port(&listener->bound_address) != 0 && (listener->is_probed || has_failed_to_listen);
}

void address_probe_deinit(struct address_probe *probe)
{
    buffer_free(&probe->refusals);
}

void address_probe_record_listening(const struct address_probe *probe,
                                    const struct worker_listener *worker_listener)
{
    struct listener *listener = worker_listener->listener;
    listener->prior_listen_count = probe->private_listen_count;
    if (probe->is_tcp_trapped)
        listener->is_probed = probe->has_probed;
    else if (listener->opened_at >= worker_listener->worker->model.started_at)
        listener->is_probed |=
            probe->failure_count_at_spawn < 0 || count_failed_connections() != probe->failure_count_at_spawn;
}

static bool is_port_held_for(const struct listener *listener, const struct worker *worker)
{
    return address_get_port(&listener->bound_address) != 0 && listener_is_held_for(listener, worker);
}

void address_probe_record_private_listen(struct address_probe *probe, struct worker *worker,
                                         const struct trapped_call *call)
{
    if (worker->model.phase != PHASE_STARTING || worker->model.config->socket_activation ||
        !procfs_is_tcp_socket(call->thread_id, call->fd))
        return;
    probe->private_listen_count++;
    /* A probe of a port that no worker serves is still in its queue. */
    FOR_EACH (listener, probe->is_tcp_trapped ? nullptr : worker->app->listeners)
        if (!listener->is_probed && !listener->workers && is_port_held_for(listener, worker) &&
            listener_get_backlog(listener).queued_count > 0)
            listener->is_probed = sockdiag_has_empty_connection(&listener->bound_address);
    worker_mark_dirty(worker);
}

/* A private port that the siblings opened too, as for JMX, is not a substitute for the app's port. */
bool address_probe_has_misled(const struct address_probe *probe, const struct worker *worker)
{
    FOR_EACH (listener, probe->is_tcp_trapped ? nullptr : worker->app->listeners)
        if (listener->is_probed && probe->private_listen_count > listener->prior_listen_count &&
            is_port_held_for(listener, worker))
            return true;
    return false;
}

static bool is_local_host(struct address address)
{
    address_set_port(&address, 0);
    AUTO_CLOSE int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return bind(fd, &address.any, address.length) == 0;
}

static const struct listener *find_listener(const struct worker *worker, const struct trapped_call *call,
                                            const struct address *address)
{
    if (address_get_path(address))
        return socket_path_find_listener(worker, call, AT_FDCWD, address_get_path(address));
    if (address->any.sa_family == AF_UNIX) {
        FOR_EACH (listener, worker->app->listeners)
            if (address_is_equal(&listener->bound_address, address))
                return listener;
        return nullptr;
    }
    struct address target = address_get_connect_target(address);
    return listener_find_by_address(worker->app, &target);
}

/* After a restart of the primary, the socket has no listener until a worker requests it. */
static bool is_in_fd_store(const struct worker *worker, const struct trapped_call *call,
                           struct address address)
{
    if (!fd_store_has_port(nullptr) || worker->model.phase != PHASE_STARTING)
        return false;
    if (address_get_path(&address) && socket_path_resolve_server_address(worker, call, &address))
        address = socket_file_get_private_address(&(struct listener){ .bound_address = address }, 0);
    return fd_store_has_port(&address);
}

/* Each process is refused once at each address, so that a client of a sibling succeeds when it retries.
 * Returns false if `refusal` is already recorded. */
static bool add_refusal(struct address_probe *probe, const struct refusal *refusal)
{
    const struct refusal *refusals = (const void *)probe->refusals.data;
    size_t count = probe->refusals.length / sizeof *refusals;
    for (size_t i = 0; i < count; i++)
        if (refusals[i].pid == refusal->pid && address_is_equal(&refusals[i].address, &refusal->address))
            return false;
    if (count < MAX_REFUSAL_COUNT)
        buffer_append(&probe->refusals, refusal, sizeof *refusal);
    return true;
}

int address_probe_handle_connect(struct address_probe *probe, const struct worker *worker,
                                 const struct trapped_call *call)
{
    struct refusal refusal;
    if (worker_socket_read_address(call, &refusal.address) < 0)
        return CALL_CONTINUES;
    const struct listener *listener = find_listener(worker, call, &refusal.address);
    if (!(listener ? listener_is_held_for(listener, worker)
                   : is_in_fd_store(worker, call, refusal.address)) ||
        !procfs_is_in_own_network_namespace(call->thread_id) ||
        (refusal.address.any.sa_family != AF_UNIX &&
         (!procfs_is_tcp_socket(call->thread_id, call->fd) || !is_local_host(refusal.address))))
        return CALL_CONTINUES;
    probe->has_probed = true;
    refusal.pid = procfs_get_thread_pid(call->thread_id);
    return add_refusal(probe, &refusal) ? -ECONNREFUSED : CALL_CONTINUES;
}
