#include "supervisor/client/leftover_workers.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/procfs.h"
#include "supervisor/base/stop_targets.h"
#include "supervisor/base/terminal.h"
#include "supervisor/base/worker_record.h"

constexpr int POLL_INTERVAL_MS = 10;
constexpr msec_t KILLED_EXIT_TIMEOUT_MS = 5000;
constexpr size_t MAX_FILE_SIZE = 64 << 20;

struct process_identity {
    pid_t pid;
    uint64_t start_time;
};

struct leftover_worker {
    const json_t *record;
    struct process_identity leader, server, logger;
    enum { LEFTOVER_DRAINING, LEFTOVER_SIGNALLED, LEFTOVER_KILLED, LEFTOVER_EXITED } phase;
    msec_t deadline;
};

static msec_t get_time_ms(void)
{
    return clock_get_usec(CLOCK_MONOTONIC) / 1000;
}

static bool is_running(struct process_identity process)
{
    return process.pid > 1 && process.start_time && procfs_get_start_time(process.pid) == process.start_time;
}

static bool is_worker_running(const struct leftover_worker *worker)
{
    return is_running(worker->leader) || is_running(worker->server);
}

static struct process_identity parse_identity(const json_t *record, const char *pid_key,
                                              const char *start_key)
{
    return (struct process_identity){ (pid_t)json_get_integer(record, pid_key),
                                      (uint64_t)json_get_integer(record, start_key) };
}

/* Returns an object with the last record of each process group. A record names processes to kill, so the file
 * is trusted only if this user alone can have written it. */
static json_t *read_records(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)) ||
        buffer_read_fd(&text, fd, MAX_FILE_SIZE, &(struct error){}) < 0)
        return nullptr;
    json_t *records = json_object();
    for (const char *line = text.data, *end = line + text.length, *newline;
         (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        json_t *record = json_loadb(line, (size_t)(newline - line), 0, nullptr);
        char key[24];
        snprintf(key, sizeof key, "%lld", json_get_integer(record, "group"));
        json_object_set_new(records, key, record);
    }
    return records;
}

/* Appends a struct leftover_worker for each of `records` whose worker runs. */
static void find_workers(json_t *records, struct buffer *workers)
{
    const char *key;
    json_t *record;
    json_object_foreach (records, key, record) {
        const char *scope = json_get_string(record, "scope");
        struct leftover_worker worker = { .record = record,
                                          .leader = parse_identity(record, "group", "group_start"),
                                          .server = parse_identity(record, "pid", "pid_start"),
                                          .logger = parse_identity(record, "logger", "logger_start"),
                                          .deadline = get_time_ms() + json_get_integer(record, "drain_ms") };
        if (!scope || !*scope || strcmp(scope, worker_record_get_scope()) != 0 || !is_worker_running(&worker))
            continue;
        terminal_printf(stderr, "drover: stopping %s[%lld] (pid %d), which the last primary left running\n",
                        json_get_string(record, "app") ?: "", json_get_integer(record, "slot"),
                        worker.server.pid);
        buffer_append(workers, &worker, sizeof worker);
    }
}

/* A process group's id is not reused while it has a member. Without its leader, the group is the worker's
 * only if the server process was in it. */
static void signal_group(const struct leftover_worker *worker, int signal)
{
    if (worker->leader.pid > 1 &&
        (is_running(worker->leader) ||
         (!json_get_bool(worker->record, "apart") && !procfs_get_start_time(worker->leader.pid))))
        kill(-worker->leader.pid, signal);
}

/* Returns the time until SIGKILL. A logger that still runs sends the stop signal itself, and a second one
 * makes many programs abort. */
static msec_t send_stop_signal(struct leftover_worker *worker)
{
    const json_t *record = worker->record;
    int configured_signal =
        json_get_bool(record, "auto_signal") ? 0 : (int)json_get_integer(record, "signal");
    msec_t timeout = json_get_integer(record, "kill_ms");
    bool should_signal = !is_running(worker->logger);
    if (json_get_bool(record, "find_main") && is_running(worker->leader)) {
        struct stop_targets targets;
        stop_targets_find(&targets, worker->leader.pid, configured_signal);
        worker->server =
            (struct process_identity){ targets.main_pid, procfs_get_start_time(targets.main_pid) };
        if (should_signal)
            stop_targets_send_signals(&targets);
        return timeout + (targets.handler_count > 0 ? json_get_integer(record, "job_ms") : 0);
    }
    pid_t pid = is_running(worker->server) ? worker->server.pid : worker->leader.pid;
    int signal = stop_signal_select(pid, configured_signal);
    bool signals_group = json_get_bool(record, "whole_group");
    if (should_signal && signals_group)
        signal_group(worker, signal);
    if (should_signal && (!signals_group || json_get_bool(record, "apart")))
        kill(pid, signal);
    return timeout;
}

/* Returns 0, or -EBUSY if the worker has survived SIGKILL. */
static int advance_stop(const struct instance_paths *paths, struct leftover_worker *worker, struct error *err)
{
    msec_t now = get_time_ms();
    if (!is_worker_running(worker)) {
        signal_group(worker, SIGKILL);
        worker->phase = LEFTOVER_EXITED;
    } else if (now >= worker->deadline && worker->phase == LEFTOVER_DRAINING) {
        worker->deadline = now + send_stop_signal(worker);
        worker->phase = LEFTOVER_SIGNALLED;
    } else if (now >= worker->deadline && worker->phase == LEFTOVER_SIGNALLED) {
        signal_group(worker, SIGKILL);
        if (is_running(worker->server))
            kill(worker->server.pid, SIGKILL);
        worker->deadline = now + KILLED_EXIT_TIMEOUT_MS;
        worker->phase = LEFTOVER_KILLED;
    } else if (now >= worker->deadline) {
        return error_set(err, EBUSY,
                         "process %d, a worker of the last primary, has survived SIGKILL; remove %s to start "
                         "beside it",
                         worker->server.pid, worker_record_get_path(paths).text);
    }
    return 0;
}

static int stop_workers(const struct instance_paths *paths, struct leftover_worker *workers, size_t count,
                        struct error *err)
{
    for (size_t running_count = count; running_count > 0;) {
        running_count = 0;
        for (struct leftover_worker *worker = workers; worker < workers + count; worker++) {
            if (worker->phase != LEFTOVER_EXITED && advance_stop(paths, worker, err) < 0)
                return -err->code;
            running_count += worker->phase != LEFTOVER_EXITED;
        }
        usleep(POLL_INTERVAL_MS * 1000);
    }
    return 0;
}

int leftover_workers_stop(const struct instance_paths *paths, struct error *err)
{
    struct stat status;
    struct path_buffer path = worker_record_get_path(paths);
    if (stat(path.text, &status) < 0 || status.st_uid != geteuid())
        return 0;
    /* The lock shows that the records belong to no running primary. */
    AUTO_CLOSE int lock_fd = instance_paths_lock(paths, err);
    if (lock_fd < 0)
        return lock_fd == -EWOULDBLOCK ? 0 : lock_fd;
    AUTO_BUFFER struct buffer buffer = {};
    AUTO_JSON json_t *records = read_records(path.text);
    find_workers(records, &buffer);
    struct leftover_worker *workers = (void *)buffer.data;
    size_t count = buffer.length / sizeof *workers;
    int result = buffer.has_failed ? error_no_memory(err) : stop_workers(paths, workers, count, err);
    if (result == 0 && records)
        unlink(path.text);
    return result;
}
