#include "supervisor/recorder/spool.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "supervisor/base/child_process.h"
#include "supervisor/base/history_protocol.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"

constexpr msec_t URGENT_DELAY_MS = 2000;
/* Not a multiple of the sample interval, so that an import does not coincide with a sampling pass. */
constexpr msec_t NORMAL_DELAY_MS = 55000;
constexpr msec_t WRITER_TIMEOUT_MS = 60000;
constexpr msec_t SHUTDOWN_TIMEOUT_MS = 3000;
/* Above this size no record waits for NORMAL_DELAY_MS. */
constexpr off_t EARLY_IMPORT_SIZE = 1 << 20;
constexpr int EXIT_CANNOT_EXEC = 127;

struct flush_request {
    struct flush_request *next;
    struct operation *operation;
    bool is_covered; /* the running writer started after the request */
};

static struct spool {
    int fd;
    off_t size, size_at_writer_start;
    int deferred_count;
    uint64_t dropped_count;
    struct child_process writer;
    ev_timer import_timer, shutdown_timer;
    struct flush_request *requests;
    bool is_failing, has_replaced_database;
    bool is_finishing, is_finished;
} spool = { .fd = -1 };

bool spool_is_enabled(void)
{
    return primary.settings.config.history_max_size > 0;
}

static void schedule_import(msec_t delay_ms)
{
    ev_timer *timer = &spool.import_timer;
    if (ev_is_pending(timer) ||
        (ev_is_active(timer) && ev_timer_remaining(EV_DEFAULT, timer) <= msec_to_seconds(delay_ms)))
        return;
    ev_timer_stop(EV_DEFAULT, timer);
    ev_timer_set(timer, msec_to_seconds(delay_ms), 0);
    ev_timer_start(EV_DEFAULT, timer);
}

void spool_append(json_t *record, bool is_urgent)
{
    AUTO_JSON json_t *owned_record = record;
    AUTO_BUFFER struct buffer line = {};
    if (!record || !spool_is_enabled())
        return;
    if (spool.size == 0)
        buffer_printf(&line, "{\"spool\":%lld}\n", (long long)clock_get_usec(CLOCK_REALTIME));
    json_print(record, &line);
    buffer_puts(&line, "\n");
    /* While the disk is full, samples must leave room for events and crashes. */
    off_t limit = is_urgent ? HISTORY_MAX_SPOOL_SIZE : HISTORY_MAX_SPOOL_SIZE / 2;
    if (!line.has_failed && spool.size + (off_t)line.length <= limit &&
        pwrite(spool.fd, line.data, line.length, spool.size) == (ssize_t)line.length)
        spool.size += (off_t)line.length;
    else if (ftruncate(spool.fd, spool.size) == 0)
        spool.dropped_count++;
    bool is_early = !spool.is_failing && (is_urgent || spool.size > EARLY_IMPORT_SIZE);
    schedule_import(is_early ? URGENT_DELAY_MS : NORMAL_DELAY_MS);
}

/* `failure` is nullptr after a successful import. */
static void complete_requests(const char *failure)
{
    while (spool.requests && spool.requests->is_covered) {
        AUTO_FREE struct flush_request *request = spool.requests;
        spool.requests = request->next;
        if (failure)
            operation_fail(request->operation, "%s", failure);
        operation_release(request->operation);
    }
}

/* `cause` is nullptr after a successful import. Only a change between success and failure is an event. */
static void end_import(const char *cause)
{
    struct error failure;
    bool was_failing = spool.is_failing;
    spool.is_failing = cause != nullptr;
    /* Otherwise the next writer reads the same records again, and skips them. */
    if (!cause && spool.size == spool.size_at_writer_start && ftruncate(spool.fd, 0) == 0)
        spool.size = 0;
    if (cause)
        error_set(&failure, EIO, "%s/" HISTORY_FILE_NAME " cannot be written: %s",
                  primary.paths.state_directory, cause);
    if (cause && !was_failing)
        event_emit(EVENT_HISTORY, nullptr, NO_SLOT, "%s; new records are kept in memory", failure.text);
    if (!cause && (was_failing || spool.dropped_count > 0)) {
        event_emit(EVENT_HISTORY, nullptr, NO_SLOT, "the history is written again; %llu records were lost",
                   (unsigned long long)spool.dropped_count);
        spool.dropped_count = 0;
    }
    complete_requests(cause ? failure.text : nullptr);
    spool.is_finished |= spool.is_finishing && (cause || (spool.size == 0 && spool.deferred_count == 0));
    if (spool.is_finished)
        primary_check_finished();
    else if (spool.requests || spool.is_finishing)
        schedule_import(0);
    else if (spool.size > 0)
        schedule_import(cause ? NORMAL_DELAY_MS : URGENT_DELAY_MS);
}

static void start_import(void)
{
    if (spool.writer.pid)
        return;
    ev_timer_stop(EV_DEFAULT, &spool.import_timer);
    FOR_EACH (request, spool.requests)
        request->is_covered = true;
    spool.size_at_writer_start = spool.size;
    if (spool.size == 0 || !spool_is_enabled()) {
        end_import(nullptr);
        return;
    }
    char max_size[24];
    snprintf(max_size, sizeof max_size, "%lld", (long long)primary.settings.config.history_max_size);
    struct path_buffer program = install_path_get("drover-tools");
    struct spawn_options options = {
        .program = program.text,
        .argv =
            (char *[]){ program.text, "record-history", primary.paths.state_directory, max_size, nullptr },
        .stdio = { spool.fd, -1, -1 },
    };
    struct error err;
    if (child_process_start(&spool.writer, &options, WRITER_TIMEOUT_MS, &err) < 0)
        end_import(err.text);
}

static const char *describe_writer_failure(int status)
{
    if (WIFSIGNALED(status))
        return spool.writer.has_timed_out ? "the writer timed out" : "the writer was killed";
    if (WEXITSTATUS(status) == EXIT_CANNOT_EXEC)
        return "drover-tools cannot be executed";
    return WEXITSTATUS(status) == EPROTO ? "its schema is from a newer drover"
                                         : strerror(WEXITSTATUS(status));
}

static void on_writer_exit(struct child_process *, int status)
{
    /* The second corruption in a row is a failure, so that a broken disk causes no loop. */
    spool.has_replaced_database =
        !spool.has_replaced_database && WIFEXITED(status) && WEXITSTATUS(status) == EBADMSG;
    if (!spool.has_replaced_database) {
        end_import(status == 0 ? nullptr : describe_writer_failure(status));
        return;
    }
    event_emit(EVENT_HISTORY, nullptr, NO_SLOT,
               "%s/" HISTORY_FILE_NAME " is corrupt; it is kept as " HISTORY_CORRUPT_FILE_NAME
               ", and a new history begins",
               primary.paths.state_directory);
    start_import();
}

static void on_import_timer(struct ev_loop *, ev_timer *, int)
{
    bool awaits_deferred_record = spool.deferred_count > 0 && (spool.requests || spool.is_finishing);
    if (!spool.is_finished && !awaits_deferred_record)
        start_import();
}

void spool_begin_deferred_record(void)
{
    spool.deferred_count++;
}

void spool_end_deferred_record(void)
{
    if (--spool.deferred_count == 0 && (spool.requests || spool.is_finishing))
        schedule_import(0);
}

void spool_flush(struct operation *operation)
{
    struct flush_request *request = malloc(sizeof *request);
    if (!request) {
        operation_fail(operation, "out of memory");
        return;
    }
    *request = (struct flush_request){ .operation = operation };
    operation_retain(operation);
    LIST_ADD_LAST(spool.requests, request);
    schedule_import(0);
}

/* A writer that waits for a hung disk may not exit even when it is killed. */
static void on_shutdown_timeout(struct ev_loop *, ev_timer *, int)
{
    child_process_expire(&spool.writer);
    spool.is_finished = true;
    primary_check_finished();
}

bool spool_finish(void)
{
    if (!spool.is_finishing) {
        spool.is_finishing = true;
        ev_timer_init(&spool.shutdown_timer, on_shutdown_timeout, msec_to_seconds(SHUTDOWN_TIMEOUT_MS), 0);
        ev_timer_start(EV_DEFAULT, &spool.shutdown_timer);
        schedule_import(0);
    }
    return spool.is_finished;
}

int spool_start(struct error *err)
{
    /* RLIMIT_FSIZE also applies to an anonymous file. */
    signal(SIGXFSZ, SIG_IGN);
    if (spool.fd < 0 && (spool.fd = memfd_create("history-spool", MFD_CLOEXEC)) < 0)
        return error_sys(err, "create an anonymous file");
    spool.writer.on_exit = on_writer_exit;
    ev_init(&spool.import_timer, on_import_timer);
    spool.size = MAX(lseek(spool.fd, 0, SEEK_END), 0);
    if (spool.size > 0)
        schedule_import(URGENT_DELAY_MS);
    return 0;
}

static const struct snapshot_schema spool_schema = {
    .name = "history spool",
    SCHEMA_FIELDS(FIELD_FD(struct spool, fd, "spool")),
};

json_t *spool_serialize(void)
{
    return serialize_object(&spool, &spool_schema);
}

int spool_deserialize(const json_t *state, struct error *err)
{
    return state && deserialize_object(&spool, &spool_schema, state, err) < 0 ? -err->code : spool_start(err);
}
