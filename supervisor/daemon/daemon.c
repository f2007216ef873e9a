#include "supervisor/daemon/daemon.h"

#include <ev.h>
#include <signal.h>
#include <sys/resource.h>

#include "supervisor/api/control_socket.h"
#include "supervisor/api/endpoints.h"
#include "supervisor/base/spawn.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/primary.h"
#include "supervisor/daemon/commit_loop.h"
#include "supervisor/daemon/modules.h"
#include "supervisor/daemon/shutdown.h"
#include "supervisor/daemon/signals.h"
#include "supervisor/daemon/upgrade.h"

static int apply_settings(const json_t *settings, struct error *err)
{
    struct primary_definition old = primary.settings, new;
    if (primary_definition_from_json(settings, &new, err) < 0)
        return -err->code;
    /* An isolated instance keeps move_ports, whatever settings it reloads. */
    new.config.move_ports |= old.config.move_ports;
    primary.settings = new;
    checkpoint_mark_changed(&checkpoint_root);
    int result = endpoints_configure(&new.config, err);
    if (result == 0 && (result = control_start(err)) < 0)
        endpoints_configure(&old.config, &(struct error){});
    if (result < 0)
        primary.settings = old;
    primary_definition_deinit(result < 0 ? &new : &old);
    return result;
}

int daemon_init(struct error *err)
{
    static const struct daemon_ops ops = {
        .stop = shutdown_begin,
        .configure = apply_settings,
        .check_finished = shutdown_check_finished,
        .upgrade = upgrade_start,
    };
    signals_set_blocked(true);
    struct rlimit fd_limit;
    getrlimit(RLIMIT_NOFILE, &fd_limit);
    primary.fd_limit = (int)fd_limit.rlim_cur;
    if (!ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOSIGMASK))
        return error_sys(err, "create the event loop");
    daemon_ops_install(&ops);
    modules_init();
    return instance_paths_locate(&primary.paths, err);
}

int daemon_run(void)
{
    spawn_record_signal_actions();
    signals_set_blocked(false);
    /* Children may have exited while no handler was installed. */
    ev_feed_signal(SIGCHLD);
    commit_loop_start();
    ev_run(EV_DEFAULT, 0);
    commit_loop_stop();
    modules_stop();
    return shutdown_get_exit_status();
}
