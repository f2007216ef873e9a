/* recorder_record_failure: assembles the record of a crash. history/crash_cause.c derives its cause. */
#include <signal.h>
#include <sys/wait.h>

#include "supervisor/logger/logger.h"
#include "supervisor/recorder/oom_counter.h"
#include "supervisor/recorder/recorder.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/recorder/worker_recording.h"

/* A shell reports its child's death by a signal as this plus the signal's number. */
constexpr int SHELL_SIGNAL_BASE = 128;

static bool is_crash(const struct action *action)
{
    switch (action->type) {
    case ACTION_ROLL_BACK:
        return !action->worker || worker_from_model(action->worker)->is_reaped;
    case ACTION_REJECT_RELEASE:
        return action->evidence.defect == DEFECT_CRASHES;
    case ACTION_REPORT_EXIT:
    case ACTION_FAIL_START:
    case ACTION_ABORT_START:
        return action->exit_class != EXIT_CLASS_COMPLETED && action->exit_class != EXIT_CLASS_REPEAT;
    default:
        return false;
    }
}

static void set_integer(json_t *record, const char *key, int64_t value)
{
    json_object_set_new_nocheck(record, key, json_integer(value));
}

static void describe_worker(json_t *record, const struct worker *worker)
{
    set_integer(record, "pid", worker->pid);
    set_integer(record, "uptime_ms", MAX(get_epoch_ms() - worker->started_epoch_ms, 0));
    if (worker->recording && worker->recording->usage.rss_bytes)
        set_integer(record, "rss_bytes", (int64_t)worker->recording->usage.rss_bytes);
    /* A blocked loop has not reported what it allocated. */
    if (worker->stats->heap_bytes && !worker->model.is_unresponsive)
        set_integer(record, "heap_bytes", (int64_t)worker->stats->heap_bytes);
    if (!worker->is_reaped)
        return;
    int status = worker->exit_status;
    int signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - SHELL_SIGNAL_BASE;
    set_integer(record, WIFSIGNALED(status) ? "signal" : "code",
                WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    if (signal_number == SIGKILL && oom_counter_claim_kill())
        json_object_set_new_nocheck(record, "is_oom", json_true());
}

static void complete_record(void *record, const char *stderr_tail)
{
    json_object_set_new_nocheck(record, "stderr", json_from_text(stderr_tail));
    spool_append(record, true);
    spool_end_deferred_record();
}

void recorder_record_failure(struct app *app, const struct action *action, const char *description)
{
    if (!is_crash(action) || !spool_is_enabled())
        return;
    struct worker *worker = action->worker ? worker_from_model(action->worker) : nullptr;
    int generation = worker ? worker->model.generation : action->generation.number ?: app->model.stable.number;
    json_t *record =
        json_pack("{ss so sI si si so so}", "type", "crash", "app", json_from_text(app->name), "time",
                  (json_int_t)get_epoch_ms(), "slot", action->slot, "generation", generation, "release_key",
                  app_build_generation_key(app, generation), "description", json_from_text(description));
    if (worker)
        describe_worker(record, worker);
    spool_begin_deferred_record();
    if (!worker || !worker->log || !worker_log_request_tail(worker, complete_record, record))
        complete_record(record, "");
}
