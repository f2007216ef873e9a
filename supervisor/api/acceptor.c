#include "supervisor/api/acceptor.h"

#include <errno.h>
#include <sys/socket.h>

static int accept_connection(const struct acceptor *acceptor)
{
    return accept4(acceptor->watcher.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int)
{
    struct acceptor *acceptor = CONTAINER_OF(watcher, struct acceptor, watcher);
    const struct acceptor_options *options = acceptor->options;
    for (int i = 0; i < options->batch_size; i++) {
        int fd = accept_connection(acceptor);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE) && options->release_descriptor &&
            options->release_descriptor())
            fd = accept_connection(acceptor);
        if (fd >= 0) {
            options->on_accept(fd);
            continue;
        }
        if (errno != EAGAIN && errno != ECONNABORTED) {
            ev_io_stop(loop, watcher);
            ev_timer_set(&acceptor->backoff_timer, msec_to_seconds(options->backoff_ms), 0);
            ev_timer_start(loop, &acceptor->backoff_timer);
        }
        return;
    }
}

static void on_backoff_elapsed(struct ev_loop *loop, ev_timer *timer, int)
{
    ev_io_start(loop, &CONTAINER_OF(timer, struct acceptor, backoff_timer)->watcher);
}

void acceptor_open(struct acceptor *acceptor, const struct acceptor_options *options, int fd)
{
    acceptor->options = options;
    ev_io_init(&acceptor->watcher, on_readable, fd, EV_READ);
    ev_init(&acceptor->backoff_timer, on_backoff_elapsed);
    ev_io_start(EV_DEFAULT, &acceptor->watcher);
}

void acceptor_close(struct acceptor *acceptor)
{
    ev_timer_stop(EV_DEFAULT, &acceptor->backoff_timer);
    ev_io_stop(EV_DEFAULT, &acceptor->watcher);
    close_if_open(&acceptor->watcher.fd);
}
