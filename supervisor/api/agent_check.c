#include "supervisor/api/agent_check.h"

#include <string.h>

#include "supervisor/api/readiness.h"
#include "supervisor/core/primary.h"

/* Without agent-send, HAProxy sends no app name, so the timeout is short. */
constexpr msec_t NAME_TIMEOUT_MS = 50;
constexpr int MAX_PENDING_CHECKS = 8;
constexpr int MAX_NAME_LENGTH = 256;

/* A ring buffer. When it is full, the oldest check gets its response immediately. */
static struct check {
    ev_io reader;
    ev_timer timeout_timer;
} checks[MAX_PENDING_CHECKS];

/* HAProxy retains any value that a response omits, so each response has both health and weight. The
 * administrative state (ready, drain, maint) is the operator's: `ready` would cancel an operator's drain, and
 * `drain` would need a `ready` after a restart. Weight 0 drains a server too. */
static void format_response(const char *app_name, struct buffer *line)
{
    AUTO_BUFFER struct buffer explanation = {};
    int percent = readiness_get_percent(app_name, &explanation);
    if (primary.is_stopping)
        buffer_puts(line, "up 0%\n");
    else if (percent == 0)
        buffer_puts(line, "down 0% #no healthy worker\n");
    else
        buffer_printf(line, "up %d%%\n", percent);
}

static void send_response(struct check *check)
{
    ev_io_stop(EV_DEFAULT, &check->reader);
    ev_timer_stop(EV_DEFAULT, &check->timeout_timer);
    AUTO_CLOSE int fd = check->reader.fd;
    AUTO_BUFFER struct buffer line = {};
    char app_name[MAX_NAME_LENGTH + 1] = "";
    recv(fd, app_name, MAX_NAME_LENGTH, MSG_DONTWAIT);
    app_name[strcspn(app_name, "\r\n")] = '\0';
    format_response(app_name[0] ? app_name : nullptr, &line);
    send(fd, line.data, line.length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void on_readable(struct ev_loop *, ev_io *reader, int)
{
    send_response(CONTAINER_OF(reader, struct check, reader));
}

static void on_timeout(struct ev_loop *, ev_timer *timeout_timer, int)
{
    send_response(CONTAINER_OF(timeout_timer, struct check, timeout_timer));
}

void agent_check_serve_client(int fd)
{
    static unsigned check_count;
    struct check *check = &checks[check_count++ % MAX_PENDING_CHECKS];
    if (ev_is_active(&check->reader))
        send_response(check);
    ev_io_init(&check->reader, on_readable, fd, EV_READ);
    ev_timer_init(&check->timeout_timer, on_timeout, msec_to_seconds(NAME_TIMEOUT_MS), 0);
    ev_io_start(EV_DEFAULT, &check->reader);
    ev_timer_start(EV_DEFAULT, &check->timeout_timer);
}
