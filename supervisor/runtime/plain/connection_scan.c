#include "supervisor/runtime/plain/connection_scan.h"

#include "supervisor/core/primary.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/runtime/plain/plain.h"

constexpr size_t BUCKET_COUNT = 256;
constexpr msec_t MIN_COUNT_TTL_MS = 100;
constexpr int TTL_PER_CPU_TIME = 50; /* limits counting to 2% of a core, at any request rate */

struct socket_owner {
    ino_t inode;
    size_t result_index;
};

struct scanned_port {
    struct address address;
    size_t first_result, end_result; /* the range of results for its app's workers */
    bool has_handshake;
};

/* A scan follows the path of a connection, so that it cannot miss one in transit: first the accept queues,
 * then the workers' descriptors, then the connections on each port. */
struct scan_progress {
    struct scan_progress *next;
    const struct connection_scan *scan;
    struct buffer results, ports;
    size_t scanned_worker_count, scanned_port_count;
    struct socket_iterator iterator;
    bool is_iterating;
    int dump_fd;
    struct buffer owner_buckets[BUCKET_COUNT]; /* struct socket_owner, hashed by inode */
    bool is_out_of_memory;
};

static struct scan_progress *active_scans;

static struct scan_result *get_result(const struct scan_progress *progress, size_t index)
{
    return (struct scan_result *)(void *)progress->results.data + index;
}

static size_t get_result_count(const struct scan_progress *progress)
{
    return progress->results.length / sizeof(struct scan_result);
}

/* ---- Setup */

static bool has_queued_connection(const struct worker *worker)
{
    FOR_EACH (worker_listener, worker->listeners)
        if (worker_listener_count_queued(worker_listener) > 0)
            return true;
    return false;
}

static bool is_first_on_port(const struct listener *listener)
{
    FOR_EACH (other, listener->app->listeners)
        if (!other->endpoint.is_datagram &&
            other->bound_address.any.sa_family == listener->bound_address.any.sa_family &&
            address_get_port(&other->bound_address) == address_get_port(&listener->bound_address))
            return other == listener;
    return false;
}

static void add_app_to_scan(struct scan_progress *progress, const struct app *app)
{
    const struct connection_scan *scan = progress->scan;
    struct scanned_port port = { .first_result = get_result_count(progress) };
    FOR_EACH (worker_model, app->model.workers) {
        struct worker *worker = worker_from_model(worker_model);
        if ((!scan->includes_all_runtimes && !plain_get_runtime(worker)) || !scan->includes_worker(worker))
            continue;
        struct scan_result result = { .worker = worker,
                                      .has_busy_connection =
                                          scan->is_connection_busy && has_queued_connection(worker) };
        buffer_append(&progress->results, &result, sizeof result);
    }
    port.end_result = get_result_count(progress);
    FOR_EACH (listener, port.end_result > port.first_result ? app->listeners : nullptr) {
        port.address = listener->bound_address;
        if ((port.address.any.sa_family == AF_UNIX || address_get_port(&port.address) != 0) &&
            is_first_on_port(listener))
            buffer_append(&progress->ports, &port, sizeof port);
    }
}

/* ---- Descriptors */

static void scan_next_descriptor(struct scan_progress *progress)
{
    struct scan_result *result = get_result(progress, progress->scanned_worker_count);
    const struct worker *worker = result->worker;
    if (!progress->is_iterating && worker && worker->listeners)
        socket_iterator_init_for_worker(&progress->iterator, worker);
    struct plain_runtime *plain = worker ? plain_get_runtime(worker) : nullptr;
    ino_t inode;
    progress->is_iterating = worker && socket_iterator_next(&progress->iterator, &inode);
    if (!progress->is_iterating) {
        socket_iterator_deinit(&progress->iterator);
        progress->scanned_worker_count++;
    } else if (inode && !(plain && socket_tracker_is_listen_socket(&plain->interception.tracker, inode))) {
        struct buffer *bucket = &progress->owner_buckets[inode % BUCKET_COUNT];
        buffer_append(bucket, &(struct socket_owner){ inode, progress->scanned_worker_count },
                      sizeof(struct socket_owner));
        progress->is_out_of_memory |= bucket->has_failed;
        result->has_other_sockets = true;
    }
}

static struct scan_result *find_owner_result(const struct scan_progress *progress, ino_t inode)
{
    const struct buffer *bucket = &progress->owner_buckets[inode % BUCKET_COUNT];
    const struct socket_owner *owners = (const void *)bucket->data;
    for (size_t i = 0; i < bucket->length / sizeof *owners; i++)
        if (owners[i].inode == inode)
            return get_result(progress, owners[i].result_index);
    return nullptr;
}

/* ---- Connections */

static struct scanned_port *get_current_port(const struct scan_progress *progress)
{
    return (struct scanned_port *)(void *)progress->ports.data + progress->scanned_port_count;
}

static void record_connection(void *context, const struct tcp_connection *connection)
{
    struct scan_progress *progress = context;
    get_current_port(progress)->has_handshake |= connection->in_handshake;
    struct scan_result *result = find_owner_result(progress, connection->inode);
    if (!result || !result->worker)
        return;
    result->connection_count++;
    result->peer_closed_count += connection->is_peer_closed;
    result->inode_checksum += (uint64_t)connection->inode * connection->inode;
    result->has_busy_connection |=
        progress->scan->is_connection_busy && progress->scan->is_connection_busy(result->worker, connection);
}

/* A dump searches the kernel's whole connection table, however few match, so it is avoided if possible. */
static bool needs_dump(const struct scan_progress *progress, const struct scanned_port *port)
{
    for (size_t i = port->first_result; i < port->end_result; i++)
        if (get_result(progress, i)->has_other_sockets)
            return true;
    return progress->scan->is_connection_busy != nullptr;
}

static void scan_next_connections(struct scan_progress *progress)
{
    struct scanned_port *port = get_current_port(progress);
    int status = 0;
    if (progress->dump_fd < 0 && needs_dump(progress, port))
        status = progress->dump_fd = sockdiag_open_dump(&port->address);
    if (progress->dump_fd >= 0)
        status = sockdiag_read_dump(progress->dump_fd, record_connection, progress);
    if (status > 0)
        return;
    close_if_open(&progress->dump_fd);
    for (size_t i = port->first_result; i < port->end_result; i++) {
        get_result(progress, i)->is_incomplete |= port->has_handshake || status < 0;
        get_result(progress, i)->has_failed |= status < 0;
    }
    progress->scanned_port_count++;
}

/* ---- Scheduling */

static struct scan_progress *begin_scan(const struct connection_scan *scan)
{
    struct scan_progress *progress = calloc(1, sizeof *progress);
    if (!progress)
        return nullptr;
    progress->scan = scan;
    progress->dump_fd = -1;
    LIST_ADD_LAST(active_scans, progress);
    FOR_EACH (app, apps_get_first())
        add_app_to_scan(progress, app);
    return progress;
}

static void finish_scan(struct scan_progress *progress)
{
    for (size_t i = 0; i < get_result_count(progress); i++) {
        struct scan_result *result = get_result(progress, i);
        result->is_incomplete |= progress->is_out_of_memory || progress->ports.has_failed;
        if (result->worker)
            progress->scan->on_result(result);
    }
    LIST_UNLINK(active_scans, progress);
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        buffer_free(&progress->owner_buckets[i]);
    buffer_free(&progress->results);
    buffer_free(&progress->ports);
    free(progress);
}

/* Returns false if no work was left. */
static bool run_step(struct scan_progress *progress)
{
    if (progress->scanned_worker_count < get_result_count(progress))
        scan_next_descriptor(progress);
    else if (progress->scanned_port_count < progress->ports.length / sizeof(struct scanned_port))
        scan_next_connections(progress);
    else
        return false;
    return true;
}

bool connection_scan_advance(struct connection_scan *scan, int64_t slice_us)
{
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + slice_us,
            cpu_start_us = clock_get_usec(CLOCK_THREAD_CPUTIME_ID);
    if (!scan->progress) {
        scan->started_at = clock_get_ms();
        scan->cpu_time_us = 0;
        scan->progress = begin_scan(scan);
    }
    if (!scan->progress)
        return true; /* Out of memory: the scan ends with no results. */
    bool has_more;
    while ((has_more = run_step(scan->progress)) && clock_get_usec(CLOCK_MONOTONIC) < deadline_us)
        continue;
    scan->cpu_time_us += clock_get_usec(CLOCK_THREAD_CPUTIME_ID) - cpu_start_us;
    if (has_more)
        return false;
    finish_scan(scan->progress);
    scan->progress = nullptr;
    return true;
}

void connection_scan_remove_worker(const struct worker *worker)
{
    FOR_EACH (progress, active_scans)
        for (size_t i = 0; i < get_result_count(progress); i++)
            if (get_result(progress, i)->worker == worker)
                get_result(progress, i)->worker = nullptr;
}

/* ---- Connection counts for reports */

static bool includes_any_worker(const struct worker *)
{
    return true;
}

static void store_count(const struct scan_result *result)
{
    plain_get_runtime(result->worker)->stats.connections = result->connection_count;
}

bool connection_scan_refresh_counts(void)
{
    static struct connection_scan count_scan = { .includes_worker = includes_any_worker,
                                                 .on_result = store_count };
    static msec_t expires_at;
    static unsigned last_iteration;
    if (clock_get_ms() < expires_at)
        return true;
    /* At most one slice per loop iteration, however many callers are waiting. */
    if (count_scan.progress && last_iteration == ev_iteration(EV_DEFAULT))
        return false;
    last_iteration = ev_iteration(EV_DEFAULT);
    if (!connection_scan_advance(&count_scan, CONNECTION_SCAN_SLICE_US))
        return false;
    expires_at = clock_get_ms() + MAX(MIN_COUNT_TTL_MS, TTL_PER_CPU_TIME * count_scan.cpu_time_us / 1000);
    return true;
}
