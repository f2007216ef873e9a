/* The primary's record of each log source: creates its pipes, registers it with the logger, and updates
 * pid files. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/log_format.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/base/procfs.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/worker_record.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/log_pipes.h"

constexpr int PRIMARY_LOG_MAX_SIZE = 10 << 20;
constexpr int PRIMARY_LOG_KEEP_COUNT = 5;
constexpr int PRIMARY_PIPE_SIZE = 256 << 10;

/* Outlives its worker until the logger has read both pipes to EOF. */
struct worker_log {
    struct worker_log *next; /* newest first */
    int64_t id;
    struct worker *worker; /* nullptr after the exit, and for the primary's log */
    char *request;         /* the `open` message; as text it takes a fifth of the memory */
    int pipes[STREAM_COUNT], partial_line_fds[STREAM_COUNT];
    int seccomp_fd; /* owned by the worker's runtime */
    struct checkpoint_record record;
};

static struct worker_log *logs;
static struct checkpoint_queue changed_logs;

static struct worker_log *find_log(int64_t id)
{
    FOR_EACH (log, logs)
        if (log->id == id)
            return log;
    return nullptr;
}

static void free_log(struct worker_log *log)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        close_if_open(&log->pipes[i]);
        close_if_open(&log->partial_line_fds[i]);
    }
    checkpoint_remove_record(&log->record);
    LIST_UNLINK(logs, log);
    free(log->request);
    free(log);
}

/* Prepends it to `logs`. Returns nullptr if allocation fails. */
static struct worker_log *create_empty_log(void)
{
    struct worker_log *log = malloc(sizeof *log);
    if (!log)
        return nullptr;
    *log = (struct worker_log){
        .next = logs, .pipes = { -1, -1 }, .partial_line_fds = { -1, -1 }, .seccomp_fd = -1
    };
    logs = log;
    checkpoint_enqueue(&changed_logs, &log->record);
    return log;
}

static struct worker_log *create_log(const json_t *request)
{
    AUTO_BUFFER struct buffer printed = {};
    json_print(request, &printed);
    char *text = printed.has_failed ? nullptr : strdup(printed.data);
    struct worker_log *log = text ? create_empty_log() : nullptr;
    if (!log) {
        free(text);
        return nullptr;
    }
    log->id = json_get_integer(request, "id");
    log->request = text;
    return log;
}

/* Steals the reference to `request`, the parsed log->request. */
static void send_open_message(struct worker_log *log, json_t *request)
{
    int fds[2 * STREAM_COUNT] = { log->pipes[STREAM_OUT], log->pipes[STREAM_ERROR] };
    size_t count = STREAM_COUNT;
    for (int i = 0; i < STREAM_COUNT; i++)
        if (log->partial_line_fds[i] >= 0)
            fds[count++] = log->partial_line_fds[i];
    if (count > STREAM_COUNT && json_object_set_new(request, "unfinished",
                                                    json_pack("[bb]", log->partial_line_fds[STREAM_OUT] >= 0,
                                                              log->partial_line_fds[STREAM_ERROR] >= 0)) < 0)
        count = STREAM_COUNT;
    if (logger_send_message(request, fds, count))
        for (int i = 0; i < STREAM_COUNT; i++)
            close_if_open(&log->partial_line_fds[i]);
}

static void send_source_message(const struct worker_log *log, const char *message_name, const int *fd)
{
    logger_send_message(json_pack("{ss sI}", "do", message_name, "id", (json_int_t)log->id), fd, fd ? 1 : 0);
}

static int open_log(json_t *request, int stdio[STREAM_COUNT], struct error *err)
{
    struct worker_log *log = request ? create_log(request) : nullptr;
    if (!log)
        return error_no_memory(err);
    stdio[STREAM_OUT] = stdio[STREAM_ERROR] = -1;
    for (int i = 0; i < STREAM_COUNT; i++) {
        int pipe_fds[2];
        if (pipe2(pipe_fds, O_CLOEXEC) < 0) {
            int result = error_sys(err, "create a pipe for logs");
            close_if_open(&stdio[STREAM_OUT]);
            free_log(log);
            return result;
        }
        fcntl(pipe_fds[0], F_SETFL, O_NONBLOCK);
        log->pipes[i] = pipe_fds[0];
        stdio[i] = pipe_fds[1];
    }
    send_open_message(log, json_incref(request));
    return 0;
}

int log_pipes_open_primary(int stdio[STREAM_COUNT], struct error *err)
{
    char file[PATH_MAX];
    log_paths_build_primary(primary.paths.log_directory, file);
    const char *path = primary.is_foreground ? CONSOLE_ERROR : file;
    AUTO_JSON json_t *paths = json_pack("[o]", json_from_bytes(path, strlen(path)));
    AUTO_JSON json_t *request =
        json_pack("{ss si ss* si si s[OO]}", "do", "open", "id", PRIMARY_LOG_SOURCE_ID, "date",
                  primary.is_foreground ? nullptr : DEFAULT_DATE_FORMAT, "max_size", PRIMARY_LOG_MAX_SIZE,
                  "keep", PRIMARY_LOG_KEEP_COUNT, "paths", paths, paths);
    if (open_log(request, stdio, err) < 0)
        return -err->code;
    fcntl(stdio[STREAM_ERROR], F_SETFL, O_NONBLOCK);
    fcntl(stdio[STREAM_ERROR], F_SETPIPE_SZ, PRIMARY_PIPE_SIZE);
    return 0;
}

void worker_log_get_slot_paths(const struct app *app, const struct app_config *config, int slot,
                               struct log_paths *files)
{
    struct log_path_settings settings = { config->name,
                                          { config->out_file, config->error_file, config->log_file },
                                          config->merge_logs };
    log_paths_build(&settings, primary.is_foreground ? nullptr : primary.paths.log_directory,
                    app->slot_histories[slot].id, files);
}

static const char *get_console_path(const char *path)
{
    static const char *const aliases[][2] = {
        { CONSOLE_OUT, CONSOLE_OUT },       { CONSOLE_ERROR, CONSOLE_ERROR },
        { "/dev/fd/1", CONSOLE_OUT },       { "/dev/fd/2", CONSOLE_ERROR },
        { "/proc/self/fd/1", CONSOLE_OUT }, { "/proc/self/fd/2", CONSOLE_ERROR },
    };
    for (size_t i = 0; i < countof(aliases); i++)
        if (strcmp(path, aliases[i][0]) == 0)
            return aliases[i][1];
    return nullptr;
}

/* Returns the JSON array of paths for one stream. In daemon mode, the primary's log replaces the console. */
static json_t *build_stream_paths(const struct log_paths *files, enum log_file stream_file,
                                  const char *console)
{
    char primary_log[PATH_MAX];
    log_paths_build_primary(primary.paths.log_directory, primary_log);
    const char *candidates[MAX_ROUTES] = { files->paths[stream_file], files->paths[LOG_FILE_COMBINED],
                                           primary.is_foreground ? console : "" };
    AUTO_JSON json_t *paths = json_array();
    bool has_console = false;
    for (size_t i = 0; i < MAX_ROUTES; i++) {
        const char *path = candidates[i], *console_path = get_console_path(path);
        if (!*path || strcmp(path, "/dev/null") == 0 || (console_path && has_console))
            continue;
        if (console_path)
            path = primary.is_foreground ? console_path : primary_log;
        has_console |= console_path != nullptr;
        if (json_array_append_new(paths, json_from_bytes(path, strlen(path))) < 0)
            return nullptr;
    }
    return json_incref(paths);
}

int worker_log_open(struct worker *worker, int stdio[2], struct error *err)
{
    const struct app_definition *definition = worker->definition;
    const struct app_config *config = &definition->config;
    int slot = worker->model.slot;
    struct log_paths files;
    worker_log_get_slot_paths(worker->app, config, slot, &files);
    AUTO_JSON json_t *request = json_pack(
        "{ss sI so si si sb so sI si sb sb s[oo]}", "do", "open", "id",
        (json_int_t)worker_log_get_source_id(worker), "app", json_from_text(config->name), "slot", slot,
        "process_id", worker->app->slot_histories[slot].id, "json", config->log_format == LOG_FORMAT_JSON,
        "date", json_from_text(config->time ? DEFAULT_DATE_FORMAT : config->log_date_format), "max_size",
        (json_int_t)config->log_max_size, "keep", config->log_keep, "daily", config->log_rotate_daily,
        "compress", config->log_compress, "paths", build_stream_paths(&files, LOG_FILE_OUT, CONSOLE_OUT),
        build_stream_paths(&files, LOG_FILE_ERROR, CONSOLE_ERROR));
    if (open_log(request, stdio, err) < 0)
        return -err->code;
    worker->log = logs;
    worker->log->worker = worker;
    /* A program that opens /dev/stdout by name needs to own the pipe. */
    for (int i = 0; i < STREAM_COUNT && definition->should_switch_user; i++)
        if (fchown(stdio[i], definition->uid, definition->gid) < 0)
            break;
    return 0;
}

static json_int_t get_logger_start_time(void)
{
    static pid_t cached_pid;
    static uint64_t start_time;
    if (cached_pid != logger_get_pid() || !start_time)
        start_time = procfs_get_start_time(cached_pid = logger_get_pid());
    return (json_int_t)start_time;
}

static void send_guard_message(const struct worker_log *log)
{
    const struct worker *worker = log->worker;
    const struct app_config *config = &worker->definition->config;
    /* Only a pidfd or the pid of an unreaped child is safe from pid reuse. */
    AUTO_CLOSE int leader_pidfd = worker->is_reaped ? -1 : pidfd_open(worker->leader_pid, 0);
    int server_pidfd = ev_is_active(&worker->server_watcher) ? worker->server_watcher.fd : -1;
    int fds[] = { leader_pidfd >= 0 ? leader_pidfd : server_pidfd, server_pidfd };
    bool has_server_left_group = server_pidfd >= 0 && getpgid(worker->pid) != worker->leader_pid;
    bool drains_itself = config->runtime != RUNTIME_PLAIN;
    json_int_t leader_start = worker->is_reaped ? 0 : (json_int_t)procfs_get_start_time(worker->leader_pid);
    json_int_t server_start =
        worker->pid == worker->leader_pid ? leader_start : (json_int_t)procfs_get_start_time(worker->pid);
    json_t *message = json_pack(
        "{ss sI si si sI sI sb sb sb sb si sb sb sI ss so si si sI sI sI}", "do", "guard", "id",
        (json_int_t)log->id, "group", worker->leader_pid, "signal",
        config->stop_signal > 0 ? config->stop_signal : SIGTERM, "drain_ms",
        (json_int_t)(drains_itself ? config->drain_timeout : 0), "kill_ms", (json_int_t)config->kill_timeout,
        "whole_group", config->treekill || !worker->is_server_known, "apart", has_server_left_group, "leader",
        leader_pidfd >= 0, "server", server_pidfd >= 0, "pid", worker->pid, "auto_signal",
        config->stop_signal <= 0, "find_main", !config->treekill && !worker->is_server_known, "job_ms",
        (json_int_t)(worker->definition->is_from_pm2_file ? 0 : config->drain_timeout), "scope",
        worker_record_get_scope(), "app", json_from_text(worker->app->name), "slot", worker->model.slot,
        "logger", logger_get_pid(), "logger_start", get_logger_start_time(), "group_start", leader_start,
        "pid_start", server_start);
    logger_send_message(message, fds, (size_t)(leader_pidfd >= 0) + (server_pidfd >= 0));
}

/* The pid file has the pid of the slot's newest worker, and is removed when the slot's last worker exits. */
static void update_pid_file(const struct worker *changed_worker)
{
    char path[PATH_MAX], text[16] = "";
    log_paths_build_pid_file(changed_worker->definition->config.pid_file, changed_worker->model.slot, path);
    if (!*path)
        return;
    FOR_EACH (log, logs) {
        const struct worker *worker = log->worker;
        char worker_path[PATH_MAX];
        if (*text || !worker || worker->pid <= 0)
            continue;
        log_paths_build_pid_file(worker->definition->config.pid_file, worker->model.slot, worker_path);
        if (strcmp(worker_path, path) == 0)
            snprintf(text, sizeof text, "%d\n", worker->pid);
    }
    logger_replace_file(path, text, false);
}

void worker_log_register_process(struct worker *worker)
{
    send_guard_message(worker->log);
    update_pid_file(worker);
}

void worker_log_register_seccomp_fd(struct worker *worker, int fd)
{
    worker->log->seccomp_fd = fd;
    send_source_message(worker->log, "filter", &fd);
}

void worker_log_close(struct worker *worker)
{
    struct worker_log *log = worker->log;
    if (!log)
        return;
    worker->log = nullptr;
    log->worker = nullptr;
    log->seccomp_fd = -1;
    send_source_message(log, "close", nullptr);
    update_pid_file(worker);
}

void log_pipes_register_all(void)
{
    FOR_EACH (log, logs) {
        send_open_message(log, json_loads(log->request, 0, nullptr));
        if (log->worker && log->worker->leader_pid > 0)
            send_guard_message(log);
        if (log->seccomp_fd >= 0)
            send_source_message(log, "filter", &log->seccomp_fd);
        if (!log->worker && log->id != PRIMARY_LOG_SOURCE_ID)
            send_source_message(log, "close", nullptr);
    }
    struct path_buffer path = worker_record_get_path(&primary.paths);
    logger_send_message(
        json_pack("{ss so}", "do", "record", "path", json_from_bytes(path.text, strlen(path.text))), nullptr,
        0);
}

void log_pipes_handle_eof(int64_t id)
{
    struct worker_log *log = find_log(id);
    if (log && !log->worker && id != PRIMARY_LOG_SOURCE_ID)
        free_log(log);
}

void log_pipes_close_all(void)
{
    while (logs)
        free_log(logs);
}

void log_pipes_store_partial_line(int64_t id, int stream, int fd)
{
    struct worker_log *log = find_log(id);
    if (!log || stream < 0 || stream >= STREAM_COUNT || log->partial_line_fds[stream] >= 0) {
        close_if_open(&fd);
        return;
    }
    log->partial_line_fds[stream] = fd;
    checkpoint_mark_changed(&log->record);
}

static int on_log_restored(void *object, void *, struct error *err)
{
    struct worker_log *log = object;
    AUTO_JSON json_t *request = json_loads(log->request, 0, nullptr);
    log->id = json_get_integer(request, "id");
    return request ? 0 : error_set(err, EINVAL, "the `open` message is not JSON");
}

static const struct snapshot_schema log_schema = {
    .name = "log source",
    SCHEMA_FIELDS(FIELD_STRING(struct worker_log, request, "request", .is_required = true),
                  FIELD_FD_ARRAY(struct worker_log, pipes, "pipes"),
                  FIELD_FD_ARRAY(struct worker_log, partial_line_fds, "unfinished")),
    .on_restored = on_log_restored,
};

/* Not a FIELD_LIST, because the snapshot has the oldest source first and `logs` has the newest first. */
json_t *log_pipes_serialize(const void *)
{
    AUTO_JSON json_t *state = json_array();
    FOR_EACH (log, logs)
        if (json_array_insert_new(state, 0, serialize_object(log, &log_schema)) < 0)
            return nullptr;
    return json_incref(state);
}

static void reverse_logs(void)
{
    struct worker_log *reversed = nullptr;
    for (struct worker_log *log; (log = logs); reversed = log) {
        logs = log->next;
        log->next = reversed;
    }
    logs = reversed;
}

void logger_write_records(struct checkpoint_record *parent)
{
    if (checkpoint_is_rewriting()) {
        reverse_logs();
        FOR_EACH (log, logs)
            checkpoint_enqueue(&changed_logs, checkpoint_dequeue(&log->record));
        reverse_logs();
    }
    for (struct checkpoint_record *record; (record = checkpoint_dequeue(changed_logs.first));)
        if (checkpoint_open_record(record, parent, 0))
            checkpoint_write_record(
                "pipes", serialize_object(CONTAINER_OF(record, struct worker_log, record), &log_schema));
}

int log_pipes_deserialize(void *, const json_t *state, struct error *err)
{
    size_t index;
    const json_t *item;
    json_array_foreach (state, index, item) {
        struct worker_log *log = create_empty_log();
        if (!log)
            return error_no_memory(err);
        if (deserialize_object(log, &log_schema, item, err) < 0)
            return -err->code;
    }
    return 0;
}

/* A worker's reference to its log source. The runtime serializes seccomp_fd, so only its number is stored. */
static const struct snapshot_schema log_reference_schema = {
    SCHEMA_FIELDS(FIELD(struct worker_log, id, "id"), FIELD(struct worker_log, seccomp_fd, "filter")),
};

json_t *worker_log_serialize(const struct worker *worker)
{
    return serialize_object(worker->log, &log_reference_schema);
}

int worker_log_deserialize(struct worker *worker, const json_t *state, struct error *err)
{
    struct worker_log reference = {};
    if (deserialize_object(&reference, &log_reference_schema, state, err) < 0)
        return -err->code;
    worker->log = find_log(reference.id);
    if (!worker->log)
        return error_set(err, ENOENT, "the log of worker %d is missing from the snapshot", worker->pid);
    worker->log->worker = worker;
    worker->log->seccomp_fd = reference.seccomp_fd;
    return 0;
}
