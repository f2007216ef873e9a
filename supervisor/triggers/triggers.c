#include "supervisor/triggers/triggers.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "supervisor/base/log.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/recorder/recorder.h"
#include "supervisor/triggers/cron_timer.h"
#include "supervisor/triggers/job_history.h"
#include "supervisor/triggers/watch.h"

struct triggers {
    struct app *app;
    struct cron_timer schedule, restart;
    json_t *record; /* borrowed; nullptr without a schedule */
    struct watch *watch;
    struct operation *reload_operation; /* the reload in progress that a trigger started, or nullptr */
    bool should_reload_again;
};

static void set_record_number(json_t *record, const char *key, json_int_t value)
{
    json_object_set_new(record, key, json_integer(value));
}

static void add_record_number(json_t *record, const char *key, json_int_t increment)
{
    set_record_number(record, key, json_get_integer(record, key) + increment);
}

static void save_due_time(struct triggers *triggers)
{
    json_object_set_new(triggers->record, "schedule", json_from_text(triggers->schedule.pattern));
    set_record_number(triggers->record, "due", triggers->schedule.due_time);
    job_history_schedule_save();
}

static void record_missed_runs(struct triggers *triggers, int count, const char *circumstance)
{
    if (count == 0)
        return;
    add_record_number(triggers->record, "missed", count);
    event_emit(EVENT_JOB, triggers->app, NO_SLOT, "missed %s%d run%s while %s",
               count >= CRON_TIMER_COUNT_LIMIT ? "at least " : "", count, count == 1 ? "" : "s",
               circumstance);
}

static void on_schedule(struct cron_timer *timer, int missed_count)
{
    struct triggers *triggers = CONTAINER_OF(timer, struct triggers, schedule);
    if (primary.is_stopping)
        return;
    record_missed_runs(triggers, missed_count, "the machine was paused, or its clock jumped");
    if (!app_run_job(triggers->app)) {
        add_record_number(triggers->record, "skipped", 1);
        event_emit(EVENT_JOB, triggers->app, NO_SLOT, "skipped a run: the last one has not ended");
    }
    save_due_time(triggers);
}

static const struct worker *get_running_job(const struct app *app)
{
    return app->model.workers ? worker_from_model(app->model.workers) : nullptr;
}

static void record_job_exit(const struct worker *worker)
{
    struct app *app = worker->app;
    int status = worker->exit_status;
    bool has_timed_out = worker->model.stop_reason == STOP_REASON_TIMEOUT;
    bool has_exceeded_memory = worker->model.stop_reason == STOP_REASON_MEMORY;
    if (!worker->model.config->schedule || !app->triggers || !app->triggers->record)
        return;
    char result[64];
    if (has_timed_out)
        snprintf(result, sizeof result, "timed out");
    else if (has_exceeded_memory)
        snprintf(result, sizeof result, "exceeded max_memory");
    else if (WIFSIGNALED(status))
        snprintf(result, sizeof result, "was killed by signal %d", WTERMSIG(status));
    else
        snprintf(result, sizeof result, "exited with code %d", WEXITSTATUS(status));
    bool has_succeeded = status == 0 && !has_timed_out && !has_exceeded_memory;
    json_int_t ended_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    json_int_t started_epoch_ms =
        get_running_job(app) ? get_running_job(app)->started_epoch_ms : ended_epoch_ms;

    json_t *record = app->triggers->record;
    add_record_number(record, "runs", 1);
    json_object_set_new(record, "last_run",
                        json_pack("{sI sI sb ss si}", "started", started_epoch_ms, "ended", ended_epoch_ms,
                                  "ok", has_succeeded, "result", result, "exit_status",
                                  WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)));
    job_history_schedule_save();
    recorder_record_job_run(app, started_epoch_ms, ended_epoch_ms, has_succeeded, result);
    event_emit(EVENT_JOB, app, NO_SLOT, "run %s: %s after %.1f s", has_succeeded ? "succeeded" : "failed",
               result, (double)(ended_epoch_ms - started_epoch_ms) / 1000);
}

static void on_reload_done(void *context, const char *failure)
{
    struct triggers *triggers = context;
    triggers->reload_operation = nullptr;
    if (failure)
        log_printf(LOG_ERR, "%s", failure);
    if (triggers->should_reload_again && triggers->watch)
        watch_restart_delay(triggers->watch);
    triggers->should_reload_again = false;
}

static void start_reload(struct triggers *triggers)
{
    static const struct operation_observer observer = { .on_done = on_reload_done };
    struct operation *operation = triggers->reload_operation = operation_new(&observer, triggers);
    if (!operation)
        return;
    apps_resolve_and_apply(&triggers->app, 1, UPDATE_RELOAD, nullptr, operation);
    operation_submit(operation);
}

/* As in PM2, this also starts an app that is stopped. */
static void on_cron_restart(struct cron_timer *timer, int)
{
    struct triggers *triggers = CONTAINER_OF(timer, struct triggers, restart);
    if (primary.is_stopping || triggers->reload_operation)
        return;
    log_printf(LOG_INFO, "%s: cron_restart is due", triggers->app->name);
    start_reload(triggers);
}

static void on_file_change(void *context, const char *path)
{
    struct triggers *triggers = context;
    struct app *app = triggers->app;
    if (primary.is_stopping || (!app->model.is_running && app_get_state(app) != APP_ERRORED))
        return;
    triggers->should_reload_again = triggers->reload_operation != nullptr;
    if (triggers->reload_operation)
        return;
    log_printf(LOG_INFO, "%s: %s changed", app->name, path);
    start_reload(triggers);
}

/* The record's due time is in the past only if no primary was running at that time. */
static void record_downtime(struct triggers *triggers)
{
    struct cron_timer *timer = &triggers->schedule;
    const char *pattern = json_get_string(triggers->record, "schedule");
    time_t due_time = json_get_integer(triggers->record, "due");
    if (timer->pattern && pattern && strcmp(pattern, timer->pattern) == 0 && due_time > 0 &&
        due_time < timer->checked_at + 1)
        record_missed_runs(triggers,
                           cron_count_matches(&timer->cron, timer->time_zone, due_time - 1, timer->checked_at,
                                              CRON_TIMER_COUNT_LIMIT),
                           "drover was down");
}

static struct triggers *configure_triggers(struct app *app)
{
    const struct app_definition *definition = app_get_definition(app);
    const struct app_config *config = &definition->config;
    watches_update_output_files();
    if (!app->triggers && (config->schedule || config->cron_restart || config->watch.count > 0)) {
        app->triggers = malloc(sizeof *app->triggers);
        if (app->triggers)
            *app->triggers =
                (struct triggers){ app, .schedule.on_due = on_schedule, .restart.on_due = on_cron_restart };
        else
            log_printf(LOG_ERR, "%s: out of memory: schedule, cron_restart and watch are off", app->name);
    }
    struct triggers *triggers = app->triggers;
    if (!triggers)
        return nullptr;

    if (triggers->record && !config->schedule)
        job_history_remove_record(app->name);
    triggers->record = config->schedule ? job_history_get_record(app->name) : nullptr;
    const char *time_zone = app_definition_getenv(definition, "TZ");
    cron_timer_set_pattern(&triggers->schedule, app->model.is_running ? config->schedule : nullptr,
                           time_zone);
    cron_timer_set_pattern(&triggers->restart, config->cron_restart, time_zone);
    triggers->watch = watch_update(triggers->watch, definition, on_file_change, triggers);
    return triggers;
}

static void update_triggers(struct app *app)
{
    /* Unlike a stop by the user, a shutdown keeps the due time, so that later runs count as missed. */
    if (primary.is_stopping)
        return;
    bool was_armed = app->triggers && app->triggers->schedule.pattern;
    time_t previous_due_time = was_armed ? app->triggers->schedule.due_time : 0;
    struct triggers *triggers = configure_triggers(app);
    if (!triggers || !triggers->record || triggers->schedule.due_time == previous_due_time)
        return;
    if (!was_armed)
        record_downtime(triggers);
    save_due_time(triggers);
}

static void free_triggers(struct app *app)
{
    struct triggers *triggers = app->triggers;
    if (!triggers)
        return;
    if (primary.is_stopping)
        job_history_flush();
    else if (triggers->record)
        job_history_remove_record(app->name);
    if (triggers->reload_operation)
        operation_detach_observer(triggers->reload_operation);
    cron_timer_set_pattern(&triggers->schedule, nullptr, nullptr);
    cron_timer_set_pattern(&triggers->restart, nullptr, nullptr);
    watch_free(triggers->watch);
    free(triggers);
    app->triggers = nullptr;
}

json_t *triggers_describe_job(const struct app *app)
{
    const struct triggers *triggers = app->triggers;
    if (!triggers || !triggers->record)
        return nullptr;
    const json_t *record = triggers->record;
    return json_pack("{so so sb sI sI sI sO?}", "schedule",
                     json_from_text(app_get_definition(app)->config.schedule), "next_run",
                     triggers->schedule.pattern ? json_integer(triggers->schedule.due_time * 1000)
                                                : json_null(),
                     "running", get_running_job(app) != nullptr, "runs", json_get_integer(record, "runs"),
                     "skipped", json_get_integer(record, "skipped"), "missed",
                     json_get_integer(record, "missed"), "last_run", json_object_get(record, "last_run"));
}

struct saved_triggers {
    time_t schedule_due_time, restart_due_time;
    json_t *record;
    bool is_change_pending;
    json_t *watcher;
};

static const struct snapshot_schema triggers_schema = {
    SCHEMA_FIELDS(FIELD(struct saved_triggers, schedule_due_time, "schedule_due"),
                  FIELD(struct saved_triggers, restart_due_time, "restart_due"),
                  FIELD_JSON(struct saved_triggers, record, "record"),
                  FIELD_JSON_BOOL(struct saved_triggers, is_change_pending, "changed"),
                  FIELD_JSON(struct saved_triggers, watcher, "watcher")),
};

json_t *triggers_serialize(const struct app *app)
{
    const struct triggers *triggers = app->triggers;
    if (!triggers)
        return json_object();
    AUTO_JSON json_t *watcher = watch_serialize_watcher(triggers->watch);
    struct saved_triggers saved = {
        .schedule_due_time = triggers->schedule.due_time,
        .restart_due_time = triggers->restart.due_time,
        .record = triggers->record,
        .is_change_pending = triggers->watch && watch_is_pending(triggers->watch),
        .watcher = watcher,
    };
    return watcher ? serialize_object(&saved, &triggers_schema) : nullptr;
}

int triggers_deserialize(struct app *app, const json_t *state, struct error *err)
{
    struct triggers *triggers = configure_triggers(app);
    if (!triggers)
        return 0;
    struct saved_triggers saved = {};
    int result = deserialize_object(&saved, &triggers_schema, state, err);
    AUTO_JSON json_t *record = saved.record;
    AUTO_JSON json_t *watcher = saved.watcher;
    if (result < 0)
        return result;
    /* The previous primary's record may be newer than the file. */
    if (json_object_update(triggers->record, record) == 0)
        job_history_schedule_save();
    cron_timer_set_due_time(&triggers->schedule, saved.schedule_due_time);
    cron_timer_set_due_time(&triggers->restart, saved.restart_due_time);
    if (triggers->watch && saved.is_change_pending)
        watch_restart_delay(triggers->watch);
    return watch_deserialize_watcher(triggers->watch, watcher, err);
}

void triggers_start(void)
{
    static struct app_observer observer = { .on_changed = update_triggers,
                                            .on_worker_exited = record_job_exit,
                                            .on_removed = free_triggers };
    app_observer_register(&observer);
}
