#include "worker/src/jobs/periodic.h"

#include "worker/src/core/loop.h"

struct drover_task {
    uv_timer_t timer;
    struct drover_task *next;
    drover_task_handler *handler;
    void *context;
    bool needs_lock, awaits_lock, is_running;
};

static struct drover_task *tasks;
static bool holds_task_lock;

static void run_task_handler(struct drover_task *task)
{
    task->is_running = true;
    task->handler(task, task->context);
}

static void on_due(uv_timer_t *timer)
{
    struct drover_task *task = CONTAINER_OF(timer, struct drover_task, timer);
    if (task->is_running || task->awaits_lock || runtime.stage != STAGE_SERVING)
        return;
    task->awaits_lock = task->needs_lock && !holds_task_lock && ipc_is_connected();
    if (task->awaits_lock)
        ipc_send_header(WIRE_LOCK_ACQUIRE, 0);
    else
        run_task_handler(task);
}

static void release_lock_if_stopping(void)
{
    if (!holds_task_lock || runtime.stage == STAGE_SERVING)
        return;
    FOR_EACH (task, tasks)
        if (task->needs_lock && task->is_running)
            return;
    holds_task_lock = false;
    ipc_send_header(WIRE_LOCK_RELEASE, 0);
}

void periodic_on_lock_result(const struct wire_message *message, struct passed_fds *)
{
    holds_task_lock = message->header.value;
    FOR_EACH (task, tasks) {
        bool is_due = task->awaits_lock;
        task->awaits_lock = false;
        if (is_due && holds_task_lock && runtime.stage == STAGE_SERVING)
            run_task_handler(task);
    }
    release_lock_if_stopping();
}

void periodic_stop_tasks(void)
{
    FOR_EACH (task, tasks)
        uv_timer_stop(&task->timer);
    release_lock_if_stopping();
}

int drover_every(uint64_t interval_ms, enum drover_where where, drover_task_handler *handler, void *context)
{
    if (interval_ms == 0 || interval_ms > NEVER)
        return -EINVAL;
    struct drover_task *task = malloc(sizeof *task);
    if (!task)
        return -ENOMEM;
    *task = (struct drover_task){ .handler = handler,
                                  .context = context,
                                  .needs_lock = where == DROVER_ONE_WORKER };
    LIST_ADD_LAST(tasks, task);
    loop_start_timer(&task->timer, on_due, interval_ms, interval_ms);
    return 0;
}

void drover_task_done(struct drover_task *task)
{
    task->is_running = false;
    release_lock_if_stopping();
}
