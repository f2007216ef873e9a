#include "supervisor/runtime/plain/notify_socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/base/procfs.h"
#include "supervisor/core/primary.h"

constexpr msec_t DEFAULT_WATCHDOG_TIMEOUT_MS = 30000;
constexpr size_t MAX_MESSAGE_SIZE = 4096;
constexpr int MAX_MESSAGES_PER_ITERATION = 16;

static bool line_equals(const char *line, size_t length, const char *text)
{
    return length == strlen(text) && memcmp(line, text, length) == 0;
}

static void parse_watchdog_timeout(const char *line, size_t length, msec_t *timeout)
{
    static const char key[] = "WATCHDOG_USEC=";
    constexpr size_t KEY_LENGTH = sizeof key - 1;
    constexpr size_t MAX_DIGITS = 18;
    if (length <= KEY_LENGTH || length > KEY_LENGTH + MAX_DIGITS || memcmp(line, key, KEY_LENGTH) != 0)
        return;
    int64_t usec = 0;
    for (size_t i = KEY_LENGTH; i < length; i++) {
        if (line[i] < '0' || line[i] > '9')
            return;
        usec = usec * 10 + (line[i] - '0');
    }
    *timeout = (usec + 999) / 1000;
}

struct notify_message notify_message_parse(const char *bytes, size_t size)
{
    struct notify_message message = { .watchdog_timeout = SETTING_AUTO };
    for (size_t offset = 0, length; offset < size; offset += length + 1) {
        const char *line = bytes + offset, *end = memchr(line, '\n', size - offset);
        length = end ? (size_t)(end - line) : size - offset;
        message.is_ready |= line_equals(line, length, "READY=1");
        message.is_stopping |= line_equals(line, length, "STOPPING=1");
        message.has_keepalive |= line_equals(line, length, "WATCHDOG=1");
        message.has_watchdog_trigger |= line_equals(line, length, "WATCHDOG=trigger");
        parse_watchdog_timeout(line, length, &message.watchdog_timeout);
    }
    return message;
}

static void arm_watchdog(struct notify_socket *notify)
{
    ev_timer_stop(EV_DEFAULT, &notify->watchdog_timer);
    if (!notify->is_watchdog_enabled || notify->watchdog_timeout == 0)
        return;
    ev_timer_set(&notify->watchdog_timer,
                 msec_to_seconds(MAX(notify->keepalive_at + notify->watchdog_timeout - clock_get_ms(), 1)),
                 0);
    ev_timer_start(EV_DEFAULT, &notify->watchdog_timer);
}

static void handle_message(struct notify_socket *notify, const struct notify_message *message)
{
    struct worker *worker = notify->worker;
    if (worker_model_is_stopping(&worker->model))
        return;
    if (message->watchdog_timeout != SETTING_AUTO)
        notify->watchdog_timeout = message->watchdog_timeout;
    if (message->watchdog_timeout != SETTING_AUTO || (message->has_keepalive && !notify->is_watchdog_enabled))
        checkpoint_mark_changed(&worker->record);
    notify->is_watchdog_enabled |= message->has_keepalive;
    if (message->has_keepalive || message->watchdog_timeout != SETTING_AUTO) {
        notify->keepalive_at = clock_get_ms();
        arm_watchdog(notify);
    }
    if (message->is_ready)
        notify->on_ready(worker);
    if (message->has_watchdog_trigger)
        worker_report_unhealthy(worker, STOP_REASON_HANG, "it sent WATCHDOG=trigger");
    if (message->is_stopping)
        worker_report_stopping(worker);
}

/* Returns false if no datagram is pending. The control buffer holds only the credentials, so the kernel
 * closes any passed descriptors, which completes a BARRIER=1. */
static bool receive_message(struct notify_socket *notify)
{
    char bytes[MAX_MESSAGE_SIZE];
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct iovec vector = { bytes, sizeof bytes };
    struct msghdr datagram = {
        .msg_iov = &vector, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    if (notify->worker->model.phase == PHASE_STARTING)
        journal_reserve(notify->watcher.fd, 1); /* A crash before the commit may lose READY=1. */
    ssize_t size = recvmsg(notify->watcher.fd, &datagram, MSG_DONTWAIT);
    if (size < 0)
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&datagram);
    if (!header || header->cmsg_type != SCM_CREDENTIALS || datagram.msg_flags & MSG_TRUNC)
        return true;
    struct ucred sender;
    memcpy(&sender, control.bytes + CMSG_LEN(0), sizeof sender);
    if (procfs_is_in_session(sender.pid, notify->worker->leader_pid)) {
        struct notify_message message = notify_message_parse(bytes, (size_t)size);
        handle_message(notify, &message);
    }
    return true;
}

static void receive_messages(struct notify_socket *notify)
{
    for (int i = 0; i < MAX_MESSAGES_PER_ITERATION && receive_message(notify); i++)
        continue;
}

static void on_readable(struct ev_loop *, ev_io *watcher, int)
{
    receive_messages(CONTAINER_OF(watcher, struct notify_socket, watcher));
}

static void on_watchdog_timeout(struct ev_loop *, ev_timer *timer, int)
{
    struct notify_socket *notify = CONTAINER_OF(timer, struct notify_socket, watchdog_timer);
    receive_messages(notify);
    if (worker_model_is_stopping(&notify->worker->model) || notify->watchdog_timeout == 0)
        return;
    if (clock_get_ms() - notify->keepalive_at < notify->watchdog_timeout) {
        arm_watchdog(notify);
        return;
    }
    char reason[64];
    snprintf(reason, sizeof reason, "it sent no WATCHDOG=1 for %g s",
             msec_to_seconds(notify->watchdog_timeout));
    notify->keepalive_at = clock_get_ms();
    arm_watchdog(notify);
    worker_report_unhealthy(notify->worker, STOP_REASON_HANG, reason);
}

void notify_socket_init(struct notify_socket *notify, struct worker *worker,
                        void (*on_ready)(struct worker *worker))
{
    msec_t timeout = worker->definition->config.hang_timeout;
    *notify = (struct notify_socket){ .worker = worker,
                                      .on_ready = on_ready,
                                      .watchdog_timeout =
                                          timeout == SETTING_AUTO ? DEFAULT_WATCHDOG_TIMEOUT_MS : timeout };
    ev_init(&notify->watcher, on_readable);
    ev_init(&notify->watchdog_timer, on_watchdog_timeout);
    notify->watcher.fd = -1;
}

static void watch_socket(struct notify_socket *notify, int fd)
{
    ev_io_set(&notify->watcher, fd, EV_READ);
    ev_io_start(EV_DEFAULT, &notify->watcher);
}

int notify_socket_open(struct notify_socket *notify, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* With an empty name, the kernel assigns an abstract one: any user can reach it, and no file is left
     * behind. */
    struct address address = { .any.sa_family = AF_UNIX };
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &address.any, sizeof(sa_family_t)) < 0 ||
        getsockname(fd, &address.any, &(socklen_t){ sizeof address.local }) < 0)
        return error_sys(err, "create the notify socket");
    snprintf(notify->name, sizeof notify->name, "@%s", address.local.sun_path + 1);
    watch_socket(notify, take_fd(&fd));
    return 0;
}

void notify_socket_prepare_spawn(const struct notify_socket *notify, struct spawn_options *spawn)
{
    spawn_set_variable(spawn, "NOTIFY_SOCKET", "%s", notify->name);
    if (notify->watchdog_timeout > 0)
        spawn_set_variable(spawn, "WATCHDOG_USEC", "%" PRId64, notify->watchdog_timeout * 1000);
}

void notify_socket_close(struct notify_socket *notify)
{
    ev_timer_stop(EV_DEFAULT, &notify->watchdog_timer);
    ev_io_stop(EV_DEFAULT, &notify->watcher);
    close_if_open(&notify->watcher.fd);
}

static int on_restored(void *object, void *, struct error *)
{
    struct notify_socket *notify = object;
    if (notify->watcher.fd >= 0)
        watch_socket(notify, notify->watcher.fd);
    if (journal_find_reserved(notify->watcher.fd))
        worker_abort_startup(notify->worker);
    notify->keepalive_at = clock_get_ms();
    arm_watchdog(notify);
    return 0;
}

const struct snapshot_schema notify_socket_schema = {
    SCHEMA_FIELDS(FIELD_FD(struct notify_socket, watcher.fd, "socket"),
                  FIELD(struct notify_socket, watchdog_timeout, "period", .is_required = true),
                  FIELD_JSON_BOOL(struct notify_socket, is_watchdog_enabled, "watched")),
    .on_restored = on_restored,
};
