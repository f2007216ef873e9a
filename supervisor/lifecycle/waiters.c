#include "supervisor/lifecycle/waiters.h"

#include "supervisor/base/control_protocol.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/release_monitor.h"
#include "supervisor/lifecycle/startup_check.h"
#include "supervisor/lifecycle/stderr_excerpt.h"
#include "supervisor/logger/logger.h"

/* How long a converged operation still waits for replaced workers. They usually migrate their connections
 * and exit within this time, so that only new workers remain when the command returns. A long request is
 * not awaited. */
constexpr msec_t STOPPING_WORKER_TIMEOUT_MS = 500;

struct operation_waiter {
    struct operation_waiter *next;
    enum wait_condition condition;
    struct operation *operation;
};

void waiters_add(struct app *app, enum wait_condition condition, struct operation *operation)
{
    struct operation_waiter *waiter = malloc(sizeof *waiter);
    if (!waiter) {
        operation_fail(operation, "%s: out of memory", app->name);
        return;
    }
    *waiter = (struct operation_waiter){ .condition = condition, .operation = operation };
    LIST_ADD_LAST(app->waiters, waiter);
    operation_retain(operation);
    app->supervision.converged_at = 0;
    app_mark_dirty(app);
}

void waiters_add_follow_up(struct app *app, enum wait_condition condition)
{
    FOR_EACH (waiter, app->waiters)
        if (waiter->condition == WAIT_FOR_GENERATION)
            waiters_add(app, condition, waiter->operation);
}

static struct operation_waiter *take_waiters(struct app *app, enum wait_condition conditions)
{
    struct operation_waiter *taken = nullptr;
    for (struct operation_waiter **cursor = &app->waiters, *waiter; (waiter = *cursor);) {
        if (!(waiter->condition & conditions)) {
            cursor = &waiter->next;
            continue;
        }
        *cursor = waiter->next;
        waiter->next = taken;
        taken = waiter;
    }
    return taken;
}

static void release_waiters(struct operation_waiter *waiters)
{
    for (struct operation_waiter *waiter; (waiter = waiters); free(waiter)) {
        waiters = waiter->next;
        operation_release(waiter->operation);
    }
}

/* Adds the outcome to the failure that the operations already have. */
static void finish_restore(struct app *app)
{
    struct operation_waiter *waiters = take_waiters(app, WAIT_FOR_RESTORE);
    bool has_ready_worker = false;
    FOR_EACH (worker, app->model.workers)
        has_ready_worker |= worker->phase == PHASE_READY;
    FOR_EACH (waiter, waiters)
        if (has_ready_worker)
            operation_fail(waiter->operation, "%s: is running again, from the files now in %s", app->name,
                           app_get_definition(app)->real_cwd);
    release_waiters(waiters);
}

/* Tells the operations of a failed rollout what the next worker will run. */
static void finish_release_check(struct app *app)
{
    struct operation_waiter *waiters = take_waiters(app, WAIT_FOR_RELEASE_CHECK);
    FOR_EACH (waiter, waiters) {
        if (!model_is_restorable(&app->model, app->model.stable.number))
            operation_fail(
                waiter->operation,
                "%s: the previous release cannot be restored: %s. The next respawn will run the rejected "
                "code. " OVERWRITTEN_RELEASE_REMEDY,
                app->name, app->release_monitor.change_description);
        else if (app->model.stable.config->is_single_instance)
            operation_fail(waiter->operation, "%s: starting the previous release again", app->name);
    }
    release_waiters(waiters);
}

/* Samples every worker, so that their delays do not add up. */
static bool may_daemonize(const struct app *app)
{
    bool result = false;
    FOR_EACH (worker, app->model.workers)
        result |= startup_may_daemonize(worker_from_model(worker));
    return result;
}

msec_t waiters_check_conditions(struct app *app, msec_t now)
{
    const struct app_model *model = &app->model;
    if (!app->waiters)
        return NEVER;
    bool is_stopping =
             model->is_stop_pending || (!model->is_running && (model->workers || escaped_processes_remain())),
         is_scaling_down = false, has_stopping_worker = false;
    FOR_EACH (worker, model->workers) {
        is_stopping |= worker->stop_reason == STOP_REASON_STOP;
        is_scaling_down |= worker->stop_reason == STOP_REASON_SCALE;
        has_stopping_worker |= worker_model_is_stopping(worker);
    }
    if (!is_stopping)
        release_waiters(take_waiters(app, WAIT_FOR_STOPPED));
    /* When a command returns, its release is in the history, and its files may be changed. */
    if (release_monitor_is_pending(app))
        return NEVER;
    finish_release_check(app);

    msec_t *converged_at = &app->supervision.converged_at;
    *converged_at = !model->is_running || !model_is_converged(model) || is_scaling_down ? 0
                    : *converged_at                                                     ? *converged_at
                                                                                        : now;
    if (*converged_at && has_stopping_worker && now < *converged_at + STOPPING_WORKER_TIMEOUT_MS)
        return *converged_at + STOPPING_WORKER_TIMEOUT_MS;
    if (!*converged_at)
        return NEVER;
    if (app->supervision.should_check_daemonizing && may_daemonize(app))
        return now + DAEMONIZE_SAMPLE_INTERVAL_MS;
    app->supervision.should_check_daemonizing = false;
    finish_restore(app);
    release_waiters(take_waiters(app, WAIT_FOR_RUNNING));
    return NEVER;
}

void waiters_report_progress(struct app *app, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    FOR_EACH (waiter, app->waiters)
        operation_report_progress(waiter->operation, "%s: %s", app->name, buffer_get_text(&text));
}

struct pending_failure {
    struct operation_waiter *waiters;
    struct buffer text;
    bool has_worker_exited;
};

static void deliver_failure(struct pending_failure *failure, const char *last_stderr)
{
    /* A worker that kept running may have logged an error for each request. */
    if (*last_stderr)
        buffer_printf(&failure->text, "\nIts last stderr:\n%s",
                      failure->has_worker_exited ? last_stderr : stderr_find_excerpt(last_stderr));
    size_t length = failure->text.length;
    while (length > 0 && failure->text.data[length - 1] == '\n')
        length--;
    FOR_EACH (waiter, failure->waiters)
        operation_fail(waiter->operation, "%.*s", (int)length, buffer_get_text(&failure->text));
    release_waiters(failure->waiters);
    buffer_free(&failure->text);
}

static void on_tail(void *failure, const char *text)
{
    deliver_failure(failure, text);
    free(failure);
}

void waiters_fail(struct app *app, enum wait_condition conditions, struct worker *failed_worker,
                  const char *message)
{
    struct pending_failure failure = { .waiters = take_waiters(app, conditions),
                                       .has_worker_exited = failed_worker && failed_worker->is_reaped };
    buffer_printf(&failure.text, "%s: %s", app->name, message);
    struct pending_failure *deferred = failure.waiters && failed_worker ? malloc(sizeof *deferred) : nullptr;
    if (deferred) {
        *deferred = failure;
        if (worker_log_request_tail(failed_worker, on_tail, deferred))
            return;
        free(deferred);
    }
    deliver_failure(&failure, "");
}
