/* The mark is the soft value of a resource limit that Linux does not enforce. Unlike an environment variable
 * or a session id, it survives setsid, `env -i` and a rewritten process title. */
#include "supervisor/lifecycle/escaped_processes.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "supervisor/base/init_link.h"
#include "supervisor/base/log.h"
#include "supervisor/base/procfs.h"

constexpr int WORKER_ID_BITS = 40;
constexpr size_t MAX_EXITED_WORKERS = 64;
/* A scan lists every worker, so one that nothing waits for is delayed by 1 ms for this many. */
constexpr size_t WORKERS_PER_DELAY_MS = 10;

/* In order of preference. Running workers keep their marks across an upgrade, so the choice among these and
 * the encoding must not change. */
static const struct unenforced_limit {
    int resource;
    const char *label; /* in /proc/PID/limits */
} unenforced_limits[] = { { RLIMIT_LOCKS, "Max file locks" }, { RLIMIT_RSS, "Max resident set" } };

struct mark_scheme {
    const struct unenforced_limit *limit;
    struct rlimit inherited; /* the primary's, which its unmarked children also have */
    rlim_t base;             /* the init process's pid, shifted above the worker id */
    bool is_compact; /* the hard limit is too low for `base`, so a mark is only the worker id, wrapped */
};

struct scan {
    struct mark_scheme scheme;
    struct buffer leader_pids; /* of pid_t, sorted */
    struct buffer killed_pids; /* of pid_t */
};

/* A ring buffer of the workers that exited last. */
static struct exited_worker {
    int64_t id;
    char label[64]; /* NAME[SLOT] */
} exited_workers[MAX_EXITED_WORKERS];

/* The pid_t values that the last scan killed, sorted. Each is killed again until it has been reaped. */
static struct buffer killed_pids;
static bool is_scan_scheduled, has_killed_any;
static msec_t scan_delay; /* for the worker count at the last scan */
static ev_timer delay_timer;

/* Selects the first limit whose hard value can hold a full mark, or else the highest. */
static struct mark_scheme select_scheme(pid_t init_pid)
{
    struct mark_scheme scheme = { .base = (rlim_t)init_pid << WORKER_ID_BITS, .is_compact = true };
    for (size_t i = 0; i < countof(unenforced_limits) && scheme.is_compact; i++) {
        struct rlimit inherited;
        getrlimit(unenforced_limits[i].resource, &inherited);
        if (scheme.limit && inherited.rlim_max <= scheme.inherited.rlim_max)
            continue;
        scheme.limit = &unenforced_limits[i];
        scheme.inherited = inherited;
        scheme.is_compact = inherited.rlim_max >> WORKER_ID_BITS <= (rlim_t)init_pid;
    }
    return scheme;
}

/* A compact mark counts down from the hard limit, is never 0, and skips the inherited soft limit. If two
 * workers share one, their escaped processes are killed when both are gone. A hard limit below 2 leaves no
 * value to use. */
static rlim_t compute_mark(const struct mark_scheme *scheme, int64_t worker_id)
{
    if (!scheme->is_compact)
        return scheme->base | (rlim_t)worker_id;
    rlim_t hard_limit = scheme->inherited.rlim_max;
    if (hard_limit < 2)
        return scheme->inherited.rlim_cur;
    rlim_t mark = hard_limit - 1 - (rlim_t)worker_id % (hard_limit - 1);
    return mark == scheme->inherited.rlim_cur ? hard_limit : mark;
}

static bool is_mark(const struct mark_scheme *scheme, rlim_t soft_limit)
{
    return scheme->is_compact ? soft_limit != scheme->inherited.rlim_cur
                              : soft_limit >> WORKER_ID_BITS == scheme->base >> WORKER_ID_BITS;
}

struct mark_step {
    int resource;
    struct rlimit limit;
};

SHARED_MEMORY_SAFE static int apply_mark(const void *context)
{
    const struct mark_step *step = context;
    RAW_SYSCALL(prlimit64, 0, step->resource, (long)&step->limit);
    return 0;
}

void escaped_processes_set_mark(const struct worker *worker, struct spawn_options *spawn)
{
    if (!worker->definition->config.kill_orphans)
        return;
    struct mark_scheme scheme = select_scheme(init_get_pid());
    struct mark_step step = { scheme.limit->resource,
                              { compute_mark(&scheme, worker->id), scheme.inherited.rlim_max } };
    spawn_add_step(spawn, apply_mark, &step, sizeof step, "mark the worker");
}

static bool has_worker_with_mark(const struct mark_scheme *scheme, rlim_t mark)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (worker, app->model.workers)
            if (compute_mark(scheme, worker_from_model(worker)->id) == mark)
                return true;
    return false;
}

static void sort_pids(struct buffer *pids)
{
    if (pids->length)
        qsort(pids->data, pids->length / sizeof(pid_t), sizeof(pid_t), compare_ints);
}

static bool contains_pid(const struct buffer *sorted_pids, pid_t pid)
{
    return sorted_pids->length &&
           bsearch(&pid, sorted_pids->data, sorted_pids->length / sizeof pid, sizeof pid, compare_ints);
}

/* A process that is exiting has no memory. */
static bool is_running(pid_t pid)
{
    return procfs_read_number(pid, "statm", "") > 0;
}

/* Logs the process's name and not its arguments, which may hold secrets. */
static void log_kill(const struct mark_scheme *scheme, rlim_t mark, pid_t pid)
{
    const struct exited_worker *owner = nullptr;
    for (const struct exited_worker *exited = exited_workers; exited < exited_workers + MAX_EXITED_WORKERS;
         exited++)
        if (exited->id > (owner ? owner->id : 0) && compute_mark(scheme, exited->id) == mark)
            owner = exited;
    char name[32] = "";
    procfs_read_file(pid, "comm", name, sizeof name);
    log_printf(LOG_WARNING,
               "%s%skilled process %d (%.*s), which outlived its worker; kill_orphans = false keeps it",
               owner ? owner->label : "", owner ? ": " : "", pid, (int)strcspn(name, "\n"), name);
}

/* `child` was listed an instant ago, and the kernel reuses a pid only after all others. */
static void kill_if_escaped(void *context, pid_t child)
{
    struct scan *scan = context;
    if (contains_pid(&scan->leader_pids, child))
        return;
    int64_t soft_limit = procfs_read_soft_limit(child, scan->scheme.limit->label);
    if (soft_limit <= 0 || !is_mark(&scan->scheme, (rlim_t)soft_limit) ||
        has_worker_with_mark(&scan->scheme, (rlim_t)soft_limit))
        return;
    bool should_log = !contains_pid(&killed_pids, child) && is_running(child);
    if (kill(child, SIGKILL) < 0)
        return;
    has_killed_any = true;
    buffer_append(&scan->killed_pids, &child, sizeof child);
    if (should_log)
        log_kill(&scan->scheme, (rlim_t)soft_limit, child);
}

/* Nearly all children are leaders, whose marks need not be read. */
static void list_leader_pids(struct buffer *pids)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (worker, app->model.workers)
            buffer_append(pids, &worker_from_model(worker)->leader_pid, sizeof(pid_t));
    sort_pids(pids);
}

struct orphan_search {
    struct scan scan;
    rlim_t mark;
    pid_t orphan_pid;
};

static void match_orphan(void *context, pid_t child)
{
    struct orphan_search *search = context;
    if (!search->orphan_pid && !contains_pid(&search->scan.leader_pids, child) &&
        (rlim_t)procfs_read_soft_limit(child, search->scan.scheme.limit->label) == search->mark &&
        is_running(child))
        search->orphan_pid = child;
}

pid_t escaped_processes_find_orphan(const struct worker *worker)
{
    struct orphan_search search = { .scan.scheme = select_scheme(init_get_pid()) };
    search.mark = compute_mark(&search.scan.scheme, worker->id);
    list_leader_pids(&search.scan.leader_pids);
    /* The second pass finds the child of a double fork whose parent exited during the first. */
    for (int pass = 0; pass < 2 && !search.orphan_pid; pass++)
        procfs_visit_children(init_get_pid(), match_orphan, &search);
    buffer_free(&search.scan.leader_pids);
    return search.orphan_pid;
}

static void on_delay_timer(struct ev_loop *, ev_timer *, int)
{
    is_scan_scheduled = true;
}

void escaped_processes_schedule_scan(void)
{
    if (has_killed_any || scan_delay == 0) {
        is_scan_scheduled = true;
    } else if (!ev_is_active(&delay_timer) && !ev_is_pending(&delay_timer)) {
        ev_timer_init(&delay_timer, on_delay_timer, msec_to_seconds(scan_delay), 0);
        ev_timer_start(EV_DEFAULT, &delay_timer);
    }
}

void escaped_processes_record_exit(const struct worker *worker)
{
    static size_t exit_count;
    struct exited_worker *exited = &exited_workers[exit_count++ % MAX_EXITED_WORKERS];
    exited->id = worker->id;
    snprintf(exited->label, sizeof exited->label, "%.50s[%d]", worker->app->name, worker->model.slot);
    /* A respawn or a stop must find the escaped processes gone, whereas an overlapping replacement already
     * runs beside them. */
    const struct app_model *model = &worker->app->model;
    if (worker->model.stop_reason == STOP_REASON_RELOAD && model->allows_overlap && model->is_running)
        escaped_processes_schedule_scan();
    else
        is_scan_scheduled = true;
}

void escaped_processes_scan(void)
{
    if (!is_scan_scheduled)
        return;
    bool had_killed_any = has_killed_any;
    is_scan_scheduled = has_killed_any = false;
    struct scan scan = { .scheme = select_scheme(init_get_pid()) };
    ev_timer_stop(EV_DEFAULT, &delay_timer);
    list_leader_pids(&scan.leader_pids);
    scan_delay = (msec_t)(scan.leader_pids.length / sizeof(pid_t) / WORKERS_PER_DELAY_MS);
    procfs_visit_children(init_get_pid(), kill_if_escaped, &scan);
    buffer_free(&scan.leader_pids);
    buffer_free(&killed_pids);
    killed_pids = scan.killed_pids;
    sort_pids(&killed_pids);
    /* Operations that wait for a stop can now complete. */
    if (had_killed_any && !has_killed_any)
        FOR_EACH (app, apps_get_first())
            app_mark_dirty(app);
}

bool escaped_processes_remain(void)
{
    return has_killed_any;
}
