#include "supervisor/bridge/bus_logs.h"

#include <ev.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "supervisor/base/log_paths.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/log_follower.h"
#include "supervisor/config/path.h"

struct bus_log {
    struct bus_log *next;
    struct log_follower follower;
    char *path;
    const char *event_name;
    json_t *process; /* the first instance that writes to the file */
    bool is_listed, has_changed;
};

static struct bus_log *logs;
static ev_io inotify_watcher = { .fd = -1 };
static ev_idle reader; /* active while a file has unread lines */
static event_publisher *publish_event;
static int64_t updated_epoch_us; /* of the previous bus_logs_update, or 0 */

static void on_line(struct log_follower *follower, const char *line, size_t size)
{
    const struct bus_log *log = CONTAINER_OF(follower, struct bus_log, follower);
    AUTO_BUFFER struct buffer text = {};
    buffer_append(&text, line, size);
    buffer_puts(&text, "\n");
    publish_event(
        log->event_name,
        bus_event_create(log->process, "data", json_from_sized_text(buffer_get_text(&text), text.length)));
}

static void on_idle(struct ev_loop *loop, ev_idle *, int)
{
    bool has_more = false;
    FOR_EACH (log, logs) {
        log->has_changed = log->has_changed && log_follower_poll(&log->follower);
        has_more |= log->has_changed;
    }
    if (!has_more)
        ev_idle_stop(loop, &reader);
}

static void on_inotify(struct ev_loop *loop, ev_io *watcher, int)
{
    alignas(struct inotify_event) char events[4096];
    ssize_t size = read(watcher->fd, events, sizeof events);
    for (ssize_t offset = 0; offset < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(void *)(events + offset);
        /* A rotated file's name begins with the current one's. An overflow has no name. */
        FOR_EACH (log, logs)
            log->has_changed |=
                event->len == 0 || text_starts_with(event->name, path_get_basename(log->path));
        offset += (ssize_t)(sizeof *event + event->len);
    }
    ev_idle_start(loop, &reader);
}

static bool is_new_file(const char *path)
{
    struct statx status;
    return updated_epoch_us && statx(AT_FDCWD, path, 0, STATX_BTIME, &status) == 0 &&
           (status.stx_mask & STATX_BTIME) &&
           status.stx_btime.tv_sec * 1000000 + status.stx_btime.tv_nsec / 1000 >= updated_epoch_us;
}

static void follow_file(const json_t *process, const char *key, const char *event_name)
{
    const char *path = pm2_get_process_text(process, key);
    if (!*path || log_path_is_device(path))
        return;
    /* The directory may not have existed at the previous call. */
    AUTO_FREE char *directory = path_get_directory(path);
    inotify_add_watch(inotify_watcher.fd, directory, IN_MODIFY | IN_CREATE | IN_MOVED_TO);
    FOR_EACH (log, logs) {
        if (strcmp(log->path, path) == 0) {
            log->has_changed |= log->follower.fd < 0;
            log->is_listed = true;
            return;
        }
    }
    struct bus_log *log = exit_if_null(malloc(sizeof *log));
    *log = (struct bus_log){ .next = logs,
                             .path = text_copy(path),
                             .event_name = event_name,
                             .is_listed = true,
                             .has_changed = true };
    log->process = json_pack("{sI ss ss}", "pm_id", json_get_integer(process, "pm_id"), "name",
                             pm2_get_process_text(process, "name"), "namespace",
                             pm2_get_process_text(process, "namespace"));
    log->follower = (struct log_follower){ .path = log->path, .on_line = on_line, .fd = -1 };
    logs = log;
    if (!is_new_file(path))
        (void)log_follower_start(&log->follower, 0, &(struct error){});
}

static void remove_unlisted_logs(void)
{
    for (struct bus_log *log = logs, *next; log; log = next) {
        next = log->next;
        if (log->is_listed) {
            log->is_listed = false;
            continue;
        }
        log_follower_poll(&log->follower);
        log_follower_stop(&log->follower);
        LIST_UNLINK(logs, log);
        json_decref(log->process);
        free(log->path);
        free(log);
    }
}

void bus_logs_update(const json_t *processes, event_publisher *publish)
{
    publish_event = publish;
    if (inotify_watcher.fd < 0) {
        ev_io_init(&inotify_watcher, on_inotify, inotify_init1(IN_NONBLOCK | IN_CLOEXEC), EV_READ);
        if (inotify_watcher.fd < 0) {
            perror("drover: cannot follow the logs for PM2's bus: inotify_init1");
            return;
        }
        ev_io_start(EV_DEFAULT, &inotify_watcher);
        ev_idle_init(&reader, on_idle);
        /* Otherwise it would not run while other events keep arriving. */
        ev_set_priority(&reader, EV_MAXPRI);
    }
    size_t i;
    const json_t *process;
    json_array_foreach (processes, i, process) {
        follow_file(process, "pm_out_log_path", "log:out");
        follow_file(process, "pm_err_log_path", "log:err");
    }
    remove_unlisted_logs();
    ev_idle_start(EV_DEFAULT, &reader);
    /* File times come from the coarse clock. */
    updated_epoch_us = clock_get_usec(CLOCK_REALTIME_COARSE);
}

void bus_logs_stop(void)
{
    remove_unlisted_logs();
    ev_idle_stop(EV_DEFAULT, &reader);
    ev_io_stop(EV_DEFAULT, &inotify_watcher);
    close_if_open(&inotify_watcher.fd);
    updated_epoch_us = 0;
}
