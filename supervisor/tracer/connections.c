#include "supervisor/tracer/connections.h"

#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "supervisor/base/procfs_fd.h"
#include "supervisor/tracer/idle_rule.h"

constexpr size_t SOCKET_BUCKET_COUNT = 4096;
constexpr size_t COPY_BUFFER_SIZE = 65536;

/* Any socket of the worker, so that each is classified only once. */
struct known_socket {
    struct known_socket *next;
    ino_t inode;
    bool is_listening;
    unsigned last_scan_id;
    struct traced_connection *connection; /* nullptr unless it is a client connection */
};

static const struct connections_options *options;
static struct known_socket *socket_buckets[SOCKET_BUCKET_COUNT];
static unsigned scan_id;

/* ---- Classification */

static int copy_socket(ino_t inode, pid_t pid, int fd)
{
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);
    AUTO_CLOSE int copy = pidfd < 0 ? -1 : pidfd_getfd(pidfd, fd, 0);
    struct stat status;
    if (copy < 0 || fstat(copy, &status) < 0)
        return -errno;
    return S_ISSOCK(status.st_mode) && status.st_ino == inode ? take_fd(&copy) : -EBADF;
}

int connection_copy_socket(const struct traced_connection *connection, pid_t pid, int fd)
{
    /* A copy that outlived a close() would keep the socket in the program's epoll set. */
    return connection->close_count > 0 ? -EBADF : copy_socket(connection->inode, pid, fd);
}

static int get_socket_option(int fd, int name)
{
    int value = 0;
    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value });
    return value;
}

/* An accepted socket has the port, or the path, of its listener. */
static struct traced_listener *find_listener(int fd)
{
    struct address local;
    if (get_socket_option(fd, SO_TYPE) != SOCK_STREAM || address_from_socket(fd, &local) < 0)
        return nullptr;
    unsigned port = address_get_port(&local);
    for (size_t i = 0; i < options->listener_count; i++) {
        const struct address *address = &options->listeners[i].address;
        if (port ? port == address_get_port(address) : address_is_equal(&local, address))
            return &options->listeners[i];
    }
    return nullptr;
}

static struct traced_connection *create_connection(ino_t inode, struct traced_listener *listener, int fd)
{
    struct traced_connection *connection = malloc(sizeof *connection);
    if (!connection)
        exit(EXIT_FAILURE);
    *connection = (struct traced_connection){ .inode = inode,
                                              .listener = listener,
                                              .transferred_at = tracer_get_time_ms() };
    struct tcp_connection tcp;
    bool is_tcp = sockdiag_inspect_socket(fd, &tcp);
    connection->output_size = is_tcp ? tcp.output_size : 0;
    http_observer_init(&connection->http, idle_rule_infer_history(is_tcp ? &tcp : nullptr));
    return connection;
}

static struct known_socket *find_known_socket(ino_t inode)
{
    FOR_EACH (socket, socket_buckets[inode % SOCKET_BUCKET_COUNT])
        if (socket->inode == inode)
            return socket;
    return nullptr;
}

struct traced_connection *connections_find(ino_t inode)
{
    const struct known_socket *socket = find_known_socket(inode);
    return socket ? socket->connection : nullptr;
}

/* Sets *result to nullptr if descriptor `fd` of `thread_id` is not a socket. Returns 0, or a negative errno
 * if the socket cannot be inspected. */
static int find_socket(pid_t pid, pid_t thread_id, int fd, struct known_socket **result)
{
    *result = nullptr;
    ino_t inode = procfs_get_socket_inode(thread_id, fd);
    if (!inode)
        return 0;
    struct known_socket **bucket = &socket_buckets[inode % SOCKET_BUCKET_COUNT];
    *result = find_known_socket(inode);
    if (*result) {
        (*result)->last_scan_id = scan_id;
        return 0;
    }
    AUTO_CLOSE int copy = copy_socket(inode, pid, fd);
    if (copy < 0)
        return copy == -EBADF || copy == -ESRCH ? 0 : copy;
    struct known_socket *socket = malloc(sizeof *socket);
    if (!socket)
        return -ENOMEM;
    *socket = (struct known_socket){ .next = *bucket, .inode = inode, .last_scan_id = scan_id };
    struct traced_listener *listener = find_listener(copy);
    socket->is_listening = listener && get_socket_option(copy, SO_ACCEPTCONN);
    if (listener && !socket->is_listening)
        socket->connection = create_connection(inode, listener, copy);
    *result = *bucket = socket;
    return 0;
}

static struct traced_connection *find_connection(const struct traced_thread *thread, int fd)
{
    struct known_socket *socket;
    find_socket(thread->pid, thread->thread_id, fd, &socket);
    return socket ? socket->connection : nullptr;
}

/* ---- System calls */

static void record_gap(struct traced_connection *connection)
{
    http_observer_record_gap(&connection->http);
    connection->http2 = (struct http2_observer){};
    connection->pattern.current = (struct exchange_sizes){};
}

bool connection_verify_output(struct traced_connection *connection, int fd)
{
    struct tcp_connection tcp;
    if (!sockdiag_inspect_socket(fd, &tcp) || tcp.output_size <= connection->output_size)
        return true;
    connection->output_size = tcp.output_size;
    record_gap(connection);
    return false;
}

static unsigned *get_call_count(struct traced_connection *connection, enum call_kind kind)
{
    return kind == CALL_READ    ? &connection->read_count
           : kind == CALL_WRITE ? &connection->write_count
                                : &connection->close_count;
}

static void on_entry(struct traced_thread *thread)
{
    struct traced_connection *connection = nullptr;
    const struct descriptor_use *use = nullptr;
    while (!connection && (use = system_call_get_next_use(&thread->call, use)))
        connection = find_connection(thread, (int)thread->call.arguments[use->fd_index]);
    if (!connection)
        return;
    thread->connection = connection;
    thread->use = use;
    if (use->kind == CALL_CLOSE && options->on_close_entry)
        options->on_close_entry(connection, thread->pid, (int)thread->call.arguments[use->fd_index]);
    /* The order of the bytes of concurrent transfers is unknown. */
    if ((*get_call_count(connection, use->kind))++ > 0 && use->kind != CALL_CLOSE)
        record_gap(connection);
    connection->has_read_since_output |= use->kind == CALL_READ;
    if (use->kind == CALL_READ)
        connection->is_last_read_buffered = use->layout == DATA_BUFFER && thread->call.arguments[2] > 1;
    if (use->kind == CALL_WRITE)
        options->on_write_entry(thread);
}

static void record_transfer(struct traced_connection *connection, const struct traced_thread *thread,
                            size_t total_size)
{
    /* Zeros stand for bytes that cannot be read: valid within a body, and a parse error anywhere else. */
    static char zeros[COPY_BUFFER_SIZE], copied_bytes[COPY_BUFFER_SIZE];
    const struct descriptor_use *use = thread->use;
    if (use->layout == DATA_UNREADABLE)
        record_gap(connection);
    bool is_discarded = system_call_get_flags(&thread->call, use) & MSG_TRUNC;
    for (size_t offset = 0, size; offset < total_size; offset += size) {
        size = MIN(total_size - offset, COPY_BUFFER_SIZE);
        bool is_copied = !is_discarded && system_call_copy_data(thread->thread_id, &thread->call, use->layout,
                                                                offset, copied_bytes, size) == size;
        const char *bytes = is_copied ? copied_bytes : zeros;
        if (use->kind == CALL_READ) {
            http_observer_record_input(&connection->http, bytes, size, connection->transferred_at);
            http2_observer_record_input(&connection->http2, bytes, size);
            exchange_pattern_record_input(&connection->pattern, size);
        } else {
            http_observer_record_output(&connection->http, bytes, size);
            http2_observer_record_output(&connection->http2, bytes, size);
            exchange_pattern_record_output(&connection->pattern, bytes, size);
            connection->output_size += size;
        }
    }
}

static void on_exit_from_call(struct traced_thread *thread, int64_t result)
{
    if (system_call_is_accept(&thread->call) && result >= 0) {
        struct traced_connection *accepted = find_connection(thread, (int)result);
        if (accepted)
            http_observer_init(&accepted->http,
                               (struct connection_history){ .may_be_idle = true, .is_new = true });
    }
    struct traced_connection *connection = thread->connection;
    if (!connection)
        return;
    const struct descriptor_use *use = thread->use;
    (*get_call_count(connection, use->kind))--;
    if (use->kind == CALL_WRITE)
        options->on_write_exit(thread, result);
    bool is_reset = result == -ECONNRESET || result == -EPIPE;
    connection->is_closed_by_client |= is_reset || (use->kind == CALL_READ && result == 0);
    /* A failed write ends the wait for a response, however late the program then closes the connection. */
    if ((use->kind == CALL_CLOSE || (use->kind == CALL_WRITE && is_reset)) && options->on_close)
        options->on_close(connection);
    if (result == -ESRCH)
        record_gap(connection);
    if (result <= 0 || (system_call_get_flags(&thread->call, use) & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE)))
        return;
    connection->transferred_at = tracer_get_time_ms();
    connection->http.on_response = options->on_response;
    if (use->kind == CALL_WRITE)
        connection->has_read_since_output = false;
    record_transfer(connection, thread, (size_t)result);
    connection->listener->has_http |= connection->http.has_served_request;
    if (use->kind == CALL_WRITE)
        options->on_output(thread);
}

static void on_gap(void)
{
    for (size_t i = 0; i < SOCKET_BUCKET_COUNT; i++)
        FOR_EACH (socket, socket_buckets[i])
            if (socket->connection)
                record_gap(socket->connection);
}

void connections_init(const struct connections_options *initial_options)
{
    static const struct tracee_observer observer = { on_entry, on_exit_from_call, on_gap };
    options = initial_options;
    tracee_install_observer(&observer);
}

/* ---- Scans */

static void add_process(void *pids, pid_t pid)
{
    if (pid > 0 && !(pid == options->server_pid && ((struct buffer *)pids)->length > 0))
        buffer_append(pids, &pid, sizeof pid);
}

static int attach_process(pid_t pid, struct error *err)
{
    int result = tracee_attach_process(pid);
    if (result < 0)
        return error_set(err, -result, "ptrace of process %d: %s", pid, strerror(-result));
    if (result > 0 && scan_id > 1)
        on_gap();
    return 0;
}

static int scan_process(pid_t pid, void (*visit)(struct traced_connection *, pid_t, int), struct error *err)
{
    if (procfs_is_access_denied(pid))
        return error_set(err, EACCES, "inspect process %d: %s", pid, strerror(EACCES));
    [[gnu::cleanup(procfs_close_directory)]] DIR *directory = opendir(procfs_format_path(pid, "fd").text);
    bool is_attached = false;
    for (const char *name; (name = procfs_read_directory(&directory));) {
        int fd = (int)strtol(name, nullptr, 10);
        struct known_socket *socket;
        int result = find_socket(pid, pid, fd, &socket);
        if (result < 0)
            return error_set(err, -result, "pidfd_getfd of process %d: %s", pid, strerror(-result));
        if (!socket || !(socket->is_listening || socket->connection))
            continue;
        if (!is_attached && attach_process(pid, err) < 0)
            return -err->code;
        is_attached = true;
        if (socket->connection)
            visit(socket->connection, pid, fd);
    }
    return 0;
}

static bool has_call_in_progress(const struct traced_connection *connection)
{
    return connection && connection->read_count + connection->write_count + connection->close_count > 0;
}

/* One scan can miss a socket that is moving between descriptors or processes. */
static void remove_closed_sockets(void)
{
    for (size_t i = 0; i < SOCKET_BUCKET_COUNT; i++)
        for (struct known_socket **link = &socket_buckets[i], *socket; (socket = *link);) {
            if (scan_id - socket->last_scan_id < 2 || has_call_in_progress(socket->connection)) {
                link = &socket->next;
                continue;
            }
            *link = socket->next;
            free(socket->connection);
            free(socket);
        }
}

int connections_scan(void (*visit)(struct traced_connection *connection, pid_t pid, int fd),
                     struct error *err)
{
    scan_id++;
    AUTO_BUFFER struct buffer pids = {};
    add_process(&pids, options->server_pid);
    add_process(&pids, options->leader_pid);
    for (size_t i = 0; i < pids.length / sizeof(pid_t); i++) {
        pid_t pid = ((const pid_t *)(const void *)pids.data)[i];
        if (scan_process(pid, visit, err) < 0)
            return -err->code;
        procfs_visit_children(pid, add_process, &pids);
    }
    remove_closed_sockets();
    return pids.has_failed ? error_no_memory(err) : 0;
}
