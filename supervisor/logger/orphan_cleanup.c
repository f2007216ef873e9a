#include "supervisor/logger/orphan_cleanup.h"

#include <ev.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>

#include "supervisor/base/seccomp_filter.h"
#include "supervisor/base/stop_targets.h"
#include "supervisor/logger/sink.h"

/* Fewer are not worth a rewrite of the record file. */
constexpr size_t MIN_OBSOLETE_LINES = 64;

struct monitored_worker {
    struct monitored_worker *next;
    int64_t id;
    pid_t process_group, server_pid;
    int stop_signal; /* 0: selected by the program */
    msec_t drain_timeout_ms, kill_timeout_ms;
    msec_t job_timeout_ms; /* added to kill_timeout_ms for a consumer that handles its stop signal */
    bool should_find_main_process;
    bool signals_whole_group; /* the stop signal goes to the process group */
    bool has_server_left_group;
    bool is_signalled;
    ev_io leader, server, seccomp_listener; /* two pidfds and a seccomp fd; -1 if absent */
    ev_timer stop_timer;
    struct buffer record; /* its line in the file */
};

static struct monitored_worker *workers; /* highest id first, so that a new worker needs no search */
static size_t worker_count;

static struct {
    char *path; /* nullptr until all workers are known */
    size_t line_count;
} record_file;

static void rewrite_record_file(void)
{
    AUTO_BUFFER struct buffer text = {};
    FOR_EACH (worker, workers)
        buffer_puts(&text, buffer_get_text(&worker->record));
    if (!record_file.path || text.has_failed)
        return;
    sinks_replace_file(record_file.path, buffer_get_text(&text), false);
    record_file.line_count = worker_count;
}

static void record_worker(struct monitored_worker *worker, const json_t *request)
{
    buffer_free(&worker->record);
    json_print(request, &worker->record);
    buffer_puts(&worker->record, "\n");
    if (worker->record.has_failed)
        buffer_free(&worker->record);
    else if (record_file.path)
        sinks_append_to_file(record_file.path, worker->record.data);
    record_file.line_count++;
}

static void replace_fd(ev_io *watcher, int fd)
{
    ev_io_stop(EV_DEFAULT, watcher);
    if (watcher->fd >= 0)
        close(watcher->fd);
    ev_io_set(watcher, fd, EV_READ);
}

static void free_worker(struct monitored_worker *worker)
{
    replace_fd(&worker->leader, -1);
    replace_fd(&worker->server, -1);
    replace_fd(&worker->seccomp_listener, -1);
    ev_timer_stop(EV_DEFAULT, &worker->stop_timer);
    LIST_UNLINK(workers, worker);
    worker_count--;
    buffer_free(&worker->record);
    free(worker);
}

static bool signal_process(const ev_io *pidfd, int signal)
{
    return pidfd_send_signal(pidfd->fd, signal, nullptr, 0) == 0;
}

/* A process group id is not reused while the group has a member, and a monitored worker is freed as soon
 * as its last known process exits. As a further check, a process that has the leader's pid must be the
 * leader. */
static void signal_group(const struct monitored_worker *worker, int signal)
{
    bool leader_exists = signal_process(&worker->leader, 0);
    if (worker->process_group > 1 &&
        (leader_exists ||
         (!worker->has_server_left_group && kill(worker->process_group, 0) < 0 && errno == ESRCH)))
        kill(-worker->process_group, signal);
}

static void kill_and_free(struct monitored_worker *worker)
{
    signal_group(worker, SIGKILL);
    signal_process(&worker->leader, SIGKILL);
    signal_process(&worker->server, SIGKILL);
    free_worker(worker);
}

static void signal_main_process(struct monitored_worker *worker)
{
    struct stop_targets targets;
    stop_targets_find(&targets, worker->process_group, worker->stop_signal);
    if (targets.handler_count > 0)
        worker->kill_timeout_ms += worker->job_timeout_ms;
    if (targets.awaited_count > 0)
        replace_fd(&worker->server, pidfd_open(targets.main_pid, 0));
    if (worker->server.fd >= 0)
        ev_io_start(EV_DEFAULT, &worker->server);
    stop_targets_send_signals(&targets);
}

static void send_stop_signal(struct monitored_worker *worker)
{
    if (worker->should_find_main_process && signal_process(&worker->leader, 0)) {
        signal_main_process(worker);
        return;
    }
    int signal = stop_signal_select(worker->server_pid, worker->stop_signal);
    if (worker->signals_whole_group)
        signal_group(worker, signal);
    if (!worker->signals_whole_group || worker->has_server_left_group)
        signal_process(ev_is_active(&worker->server) ? &worker->server : &worker->leader, signal);
}

static void on_stop_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct monitored_worker *worker = CONTAINER_OF(timer, struct monitored_worker, stop_timer);
    if (worker->is_signalled) {
        kill_and_free(worker);
        return;
    }
    worker->is_signalled = true;
    send_stop_signal(worker);
    ev_timer_set(timer, worker->kill_timeout_ms / 1000.0, 0);
    ev_timer_start(loop, timer);
}

static void on_process_exit(struct ev_loop *loop, ev_io *watcher, int)
{
    struct monitored_worker *worker = watcher->data;
    ev_io_stop(loop, watcher);
    if (!ev_is_active(&worker->leader) && !ev_is_active(&worker->server))
        kill_and_free(worker);
}

static void on_seccomp_notification(struct ev_loop *loop, ev_io *watcher, int)
{
    if (!seccomp_filter_continue_call(watcher->fd))
        ev_io_stop(loop, watcher);
}

/* Returns the link to the worker `id`, or the one at which to insert it. */
static struct monitored_worker **find_link(int64_t id)
{
    struct monitored_worker **link = &workers;
    while (*link && (*link)->id > id)
        link = &(*link)->next;
    return link;
}

static struct monitored_worker *get_or_create_worker(int64_t id)
{
    struct monitored_worker **link = find_link(id), *worker = *link;
    if ((worker && worker->id == id) || !(worker = malloc(sizeof *worker)))
        return worker;
    *worker =
        (struct monitored_worker){ .next = *link, .id = id, .leader.data = worker, .server.data = worker };
    ev_io_init(&worker->leader, on_process_exit, -1, EV_READ);
    ev_io_init(&worker->server, on_process_exit, -1, EV_READ);
    ev_io_init(&worker->seccomp_listener, on_seccomp_notification, -1, EV_READ);
    ev_init(&worker->stop_timer, on_stop_timer);
    *link = worker;
    worker_count++;
    return worker;
}

void orphan_cleanup_add_worker(const json_t *request, int leader_pidfd, int server_pidfd)
{
    struct monitored_worker *worker = get_or_create_worker(json_get_integer(request, "id"));
    if (!worker) {
        close_if_open(&leader_pidfd);
        close_if_open(&server_pidfd);
        return;
    }
    worker->process_group = (pid_t)json_get_integer(request, "group");
    worker->server_pid = (pid_t)json_get_integer(request, "pid");
    worker->stop_signal =
        json_get_bool(request, "auto_signal") ? 0 : (int)json_get_integer(request, "signal");
    worker->should_find_main_process = json_get_bool(request, "find_main");
    worker->job_timeout_ms = json_get_integer(request, "job_ms");
    worker->drain_timeout_ms = json_get_integer(request, "drain_ms");
    worker->kill_timeout_ms = json_get_integer(request, "kill_ms");
    worker->signals_whole_group = json_get_bool(request, "whole_group");
    worker->has_server_left_group = json_get_bool(request, "apart");
    replace_fd(&worker->leader, leader_pidfd);
    replace_fd(&worker->server, server_pidfd);
    record_worker(worker, request);
}

void orphan_cleanup_set_seccomp_fd(int64_t id, int fd)
{
    struct monitored_worker *worker = get_or_create_worker(id);
    if (worker)
        replace_fd(&worker->seccomp_listener, fd);
    else
        close_if_open(&fd);
}

void orphan_cleanup_remove_worker(int64_t id)
{
    struct monitored_worker *worker = *find_link(id);
    if (worker && worker->id == id)
        free_worker(worker);
    if (!workers || record_file.line_count > 2 * worker_count + MIN_OBSOLETE_LINES)
        rewrite_record_file();
}

void orphan_cleanup_start_recording(const char *path)
{
    free(record_file.path);
    record_file.path = strdup(path);
    rewrite_record_file();
}

void orphan_cleanup_stop_workers(void)
{
    FOR_EACH (worker, workers) {
        ev_io *watchers[] = { &worker->leader, &worker->server, &worker->seccomp_listener };
        for (size_t i = 0; i < countof(watchers); i++)
            if (watchers[i]->fd >= 0)
                ev_io_start(EV_DEFAULT, watchers[i]);
        ev_timer_set(&worker->stop_timer, worker->drain_timeout_ms / 1000.0, 0);
        ev_timer_start(EV_DEFAULT, &worker->stop_timer);
    }
}

bool orphan_cleanup_has_workers(void)
{
    return workers;
}
