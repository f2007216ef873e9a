#include "supervisor/runtime/plain/bind_interception.h"

#include <stdio.h>
#include <string.h>

#include "common/fdpass.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/logger/logger.h"
#include "supervisor/runtime/plain/shared_queue.h"
#include "supervisor/runtime/plain/socket_path.h"
#include "supervisor/runtime/plain/trap_policy.h"

static void start_watcher(ev_io *watcher, int fd)
{
    if (fd < 0)
        return;
    ev_io_set(watcher, fd, EV_READ);
    ev_io_start(EV_DEFAULT, watcher);
}

static void close_watcher(ev_io *watcher)
{
    ev_io_stop(EV_DEFAULT, watcher);
    close_if_open(&watcher->fd);
}

static int handle_call(struct bind_interception *interception, const struct trapped_call *call)
{
    struct socket_tracker *tracker = &interception->tracker;
    switch (call->type) {
    case CALL_BIND:
        return socket_tracker_handle_bind(tracker, call);
    case CALL_LISTEN:
        return socket_tracker_handle_listen(tracker, call);
    case CALL_CONNECT:
        return address_probe_handle_connect(&tracker->probe, tracker->worker, call);
    case CALL_ACCEPT:
        return shared_queue_handle_accept(tracker, call);
    case CALL_UNLINK:
        return socket_path_handle_unlink(tracker->worker, call);
    case CALL_IO_URING_SETUP:
        return io_uring_check_handle_setup(&interception->io_uring_check, call);
    }
    return CALL_CONTINUES;
}

static bool changes_tracker(const struct trapped_call *call)
{
    return call->type == CALL_BIND || call->type == CALL_LISTEN;
}

/* A call is received and completed in one step, so none is pending across an upgrade. */
static void on_trapped_call(struct ev_loop *loop, ev_io *watcher, int)
{
    struct bind_interception *interception = CONTAINER_OF(watcher, struct bind_interception, filter_watcher);
    struct trapped_call call;
    int result = seccomp_filter_receive_call(watcher->fd, &call);
    if (result > 0 && changes_tracker(&call))
        checkpoint_mark_changed(&interception->tracker.worker->record);
    if (result > 0)
        trapped_call_send_response(&call, handle_call(interception, &call));
    else if (result < 0)
        ev_io_stop(loop, watcher);
}

static void on_seccomp_fd(struct ev_loop *, ev_io *watcher, int)
{
    struct bind_interception *interception =
        CONTAINER_OF(watcher, struct bind_interception, seccomp_fd_socket);
    struct passed_fds passed;
    char byte;
    if (journal_receive(watcher->fd, &byte, 1, &passed) == -EAGAIN)
        return;
    close_watcher(watcher);
    if (passed.is_truncated)
        worker_report_disconnected(interception->tracker.worker,
                                   "the primary has no descriptor left for its seccomp filter");
    if (passed.count == 0)
        return;
    start_watcher(&interception->filter_watcher, passed.fds[0]);
    worker_log_register_seccomp_fd(interception->tracker.worker, passed.fds[0]);
}

void bind_interception_init(struct bind_interception *interception, struct worker *worker)
{
    socket_tracker_init(&interception->tracker, worker);
    io_uring_check_init(&interception->io_uring_check, &interception->tracker);
    ev_init(&interception->seccomp_fd_socket, on_seccomp_fd);
    ev_init(&interception->filter_watcher, on_trapped_call);
    interception->seccomp_fd_socket.fd = interception->filter_watcher.fd = interception->child_socket = -1;
}

int bind_interception_open(struct bind_interception *interception, struct inherited_fds *inherited_fds,
                           struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_sys(err, "create a socket pair for bind interception");
    start_watcher(&interception->seccomp_fd_socket, pair[0]);
    address_probe_start(&interception->tracker.probe, interception->tracker.worker);
    interception->traps = trap_policy_select(interception->tracker.worker);
    interception->traps.tcp_connect = interception->tracker.probe.is_tcp_trapped;
    interception->child_socket = pair[1];
    interception->child_fd_number = inherited_fds_add(inherited_fds, pair[1]);
    return 0;
}

struct filter_step {
    struct optional_traps traps;
    int socket;
    bool is_required, should_warn;
};

/* The warning goes to the worker's stderr, which is shown if its bind then fails. A worker that never listens
 * is unaffected. */
SHARED_MEMORY_SAFE static int install_filter(const void *context)
{
    const struct filter_step *step = context;
    int filter_fd = seccomp_filter_install(step->traps), result = step->is_required ? filter_fd : 0;
    if (filter_fd >= 0) {
        alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof filter_fd)] = {};
        struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 }, .msg_iovlen = 1 };
        fdpass_attach_fds(&message, control, &filter_fd, 1);
        result = RAW_SYSCALL(sendmsg, step->socket, (long)&message, MSG_DONTWAIT | MSG_NOSIGNAL);
        RAW_SYSCALL(close, filter_fd);
    } else if (step->should_warn) {
        spawn_print_line((const char *[]){
            "this worker cannot share a port, because the kernel refused the seccomp filter for bind "
            "interception (",
            strerrordesc_np(-filter_fd),
            "). Set socket_activation = true if the program takes LISTEN_FDS, or run one worker without "
            "`listen`.",
            nullptr });
    }
    RAW_SYSCALL(close, step->socket);
    return result;
}

void bind_interception_prepare_spawn(const struct bind_interception *interception,
                                     struct spawn_options *spawn)
{
    if (interception->child_socket < 0)
        return;
    const struct worker *worker = interception->tracker.worker;
    const struct app_config *config = &worker->definition->config;
    struct filter_step step = { interception->traps, interception->child_fd_number };
    if (!config->socket_activation) {
        step.is_required = !bind_policy_allows_requested_addresses();
        step.should_warn = !step.is_required && (worker->model.slot > 0 || config->listen.count > 0);
    }
    spawn_add_step(spawn, install_filter, &step, sizeof step, "%s",
                   step.is_required
                       ? "isolate this instance from the app's real ports: install the seccomp filter"
                       : "pass the seccomp filter to the primary");
}

void bind_interception_on_spawned(struct bind_interception *interception)
{
    close_if_open(&interception->child_socket);
}

void bind_interception_close(struct bind_interception *interception)
{
    close_if_open(&interception->child_socket);
    close_watcher(&interception->seccomp_fd_socket);
    close_watcher(&interception->filter_watcher);
    io_uring_check_close(&interception->io_uring_check);
    socket_tracker_deinit(&interception->tracker);
}

static int on_restored(void *object, void *, struct error *)
{
    struct bind_interception *interception = object;
    start_watcher(&interception->seccomp_fd_socket, interception->seccomp_fd_socket.fd);
    start_watcher(&interception->filter_watcher, interception->filter_watcher.fd);
    socket_tracker_on_restored(&interception->tracker);
    if (journal_has_input(interception->seccomp_fd_socket.fd))
        ev_feed_event(EV_DEFAULT, &interception->seccomp_fd_socket, EV_READ);
    struct trapped_call call;
    if (seccomp_filter_find_interrupted_call(interception->filter_watcher.fd, &call)) {
        if (changes_tracker(&call))
            worker_abort_startup(interception->tracker.worker);
        trapped_call_send_response(&call, CALL_CONTINUES);
    }
    return 0;
}

const struct snapshot_schema bind_interception_schema = {
    SCHEMA_FIELDS(FIELD_FD(struct bind_interception, seccomp_fd_socket.fd, "courier"),
                  FIELD_FD(struct bind_interception, filter_watcher.fd, "filter"),
                  FIELD_LIST(struct bind_interception, tracker.sockets, "claims", &tracked_socket_schema)),
    .on_restored = on_restored,
};
