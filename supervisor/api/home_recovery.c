#include "supervisor/api/home_recovery.h"

#include <fcntl.h>

#include "supervisor/api/acceptor.h"
#include "supervisor/api/control_socket.h"
#include "supervisor/api/pm2_sockets.h"
#include "supervisor/base/recovery_socket.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/logger.h"

static struct acceptor acceptor = { .watcher.fd = -1 };

/* The new lock takes the descriptor number of the old one, which the snapshot names. */
static int replace_lock(struct error *err)
{
    AUTO_CLOSE int fd = instance_paths_lock_file(&primary.paths, err);
    if (fd < 0)
        return fd;
    return dup3(fd, primary.lock_fd, O_CLOEXEC) < 0 ? error_sys(err, "replace the lock") : 0;
}

static void recreate_files(void)
{
    struct error err;
    if ((!instance_paths_is_lock_file(&primary.paths, primary.lock_fd) && replace_lock(&err) < 0) ||
        control_reopen(&err) < 0) {
        log_printf(LOG_ERR, "cannot recreate the deleted files in %s: %s", primary.paths.runtime_directory,
                   err.text);
        return;
    }
    pm2_sockets_restore_files();
    logger_reopen_files();
    FOR_EACH (app, apps_get_first())
        FOR_EACH (worker, app->model.workers)
            worker_log_register_process(worker_from_model(worker));
    log_printf(LOG_WARNING, "recreated the deleted files in %s", primary.paths.runtime_directory);
}

static void on_accept(int fd)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0 &&
        peer.uid == geteuid() &&
        (!instance_paths_is_lock_file(&primary.paths, primary.lock_fd) || !control_has_socket_file()))
        recreate_files();
    close(fd);
}

/* Another user may hold the name. That must not prevent a start, so the primary then runs without it. */
static void open_socket(struct ev_loop *, ev_timer *, int)
{
    static const struct acceptor_options options = { .on_accept = on_accept,
                                                     .batch_size = 1,
                                                     .backoff_ms = 50 };
    struct address address = recovery_socket_get_address(primary.paths.runtime_directory);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, &address.any, address.length) == 0 && listen(fd, SOMAXCONN) == 0)
        acceptor_open(&acceptor, &options, take_fd(&fd));
}

void home_recovery_start(void)
{
    static ev_timer timer;
    ev_timer_init(&timer, open_socket, 0, 0);
    ev_timer_start(EV_DEFAULT, &timer);
}

void home_recovery_stop(void)
{
    if (acceptor.watcher.fd >= 0)
        acceptor_close(&acceptor);
}
