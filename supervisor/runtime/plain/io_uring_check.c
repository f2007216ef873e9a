#include "supervisor/runtime/plain/io_uring_check.h"

#include <sys/pidfd.h>

#include "supervisor/base/clock.h"
#include "supervisor/base/log.h"
#include "supervisor/base/process_access.h"
#include "supervisor/base/socket_options.h"

constexpr ev_tstamp FIRST_CHECK_DELAY_SECONDS = 0.05;
constexpr int MAX_CHECKED_FD = 256;

static const char ADVICE[] =
    "drover cannot intercept a bind through io_uring, so workers cannot share that "
    "port: make the program call bind() and listen(), or set socket_activation = true";

/* A socket that the primary passed, or on which it saw listen(), is not made through io_uring. */
static bool may_bypass_filter(const struct io_uring_check *check)
{
    return !check->tracker->has_called_listen && !check->tracker->worker->listeners;
}

static bool find_tcp_listener(pid_t pid, struct address *address)
{
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);
    for (int number = 0; pidfd >= 0 && number < MAX_CHECKED_FD; number++) {
        AUTO_CLOSE int fd = process_copy_fd(pidfd, number);
        if (fd >= 0 && socket_get_option(fd, SOL_SOCKET, SO_ACCEPTCONN) &&
            address_from_socket(fd, address) == 0 && address_get_port(address) != 0)
            return true;
    }
    return false;
}

static void on_check_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct io_uring_check *check = CONTAINER_OF(timer, struct io_uring_check, timer);
    const struct worker *worker = check->tracker->worker;
    struct address address;
    timer->repeat *= 2;
    if (!may_bypass_filter(check) || timer->repeat > msec_to_seconds(worker->model.config->ready_timeout)) {
        timer->repeat = 0;
    } else if (procfs_is_in_session(check->pid, worker->leader_pid) &&
               find_tcp_listener(check->pid, &address)) {
        log_printf(LOG_WARNING, "%s[%d]: it listens on %s. %s", worker->app->name, worker->model.slot,
                   address_format(&address).text, ADVICE);
        timer->repeat = 0;
    }
    ev_timer_again(loop, timer);
}

void io_uring_check_init(struct io_uring_check *check, const struct socket_tracker *tracker)
{
    *check = (struct io_uring_check){ .tracker = tracker };
    ev_timer_init(&check->timer, on_check_timer, 0, FIRST_CHECK_DELAY_SECONDS);
}

int io_uring_check_handle_setup(struct io_uring_check *check, const struct trapped_call *call)
{
    check->pid = procfs_get_thread_pid(call->thread_id);
    if (!ev_is_active(&check->timer))
        ev_timer_again(EV_DEFAULT, &check->timer);
    return CALL_CONTINUES;
}

/* With `listen`, the primary holds the port, and the program's own bind fails with EADDRINUSE. */
void io_uring_check_close(struct io_uring_check *check)
{
    const struct worker *worker = check->tracker->worker;
    ev_timer_stop(EV_DEFAULT, &check->timer);
    if (check->pid > 0 && !check->tracker->has_called_listen && worker->exit_status != 0 &&
        !worker->is_drain_requested && worker->model.config->listen.count > 0 &&
        !worker->model.config->socket_activation)
        log_printf(LOG_WARNING, "%s[%d]: it uses io_uring, and exited without calling listen(). %s",
                   worker->app->name, worker->model.slot, ADVICE);
}
