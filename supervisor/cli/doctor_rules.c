/* The diagnostic rules of `drover doctor`. Each detect_* function appends its evidence, and returns true
 * if its condition is present. A symptom that another condition explains is reported only as that
 * condition. */
#include <math.h>
#include <string.h>

#include "supervisor/base/control_protocol.h"
#include "supervisor/base/string_list.h"
#include "supervisor/cli/doctor.h"
#include "supervisor/client/format.h"

constexpr double BUSY_THRESHOLD = 0.85;
constexpr double NEAR_MEMORY_LIMIT = 0.9;
constexpr double NEAR_FD_LIMIT = 0.8;
/* More loop time than this per request counts as blocking, regardless of the request count. */
constexpr int LONG_REQUEST_US = 100 * 1000;
constexpr int MIN_GROWTH_BYTES = 4 << 20;
constexpr int GROWTH_SEGMENT_COUNT = 4;
constexpr int UNEVEN_RATIO = 3;
constexpr int UNEVEN_MIN_LOAD = 25;
constexpr int MIN_CONSECUTIVE_CRASHES = 2;
constexpr int RECENT_CRASH_MS = 10000;
constexpr int MIN_SAMPLE_COUNT = 4;

/* What a rule is applied to. `app` and `worker` are nullptr if the rule's scope is wider. */
struct diagnosis_target {
    const struct sample_history *history;
    const struct app_history *app;
    const struct worker_history *worker;
};

static double get_increase(struct sample_range range)
{
    return range.last - range.first;
}

static double get_observed_seconds(const struct worker_history *worker)
{
    return MAX(get_increase(worker->time_ms), 1) / 1000;
}

static bool is_plain(const struct app_history *app)
{
    return strcmp(get_text_member(app->last_report, "runtime"), "plain") == 0;
}

static bool has_listeners(const struct app_history *app)
{
    return json_array_size(json_object_get(app->last_report, "listeners")) > 0;
}

/* Returns the event loop utilization or, for a plain worker, which reports none, its CPU utilization. */
static double get_utilization(const struct app_history *app, const struct worker_history *worker)
{
    return is_plain(app) ? get_increase(worker->cpu_us) / 1e6 / get_observed_seconds(worker)
                         : worker->utilization_sum / worker->sample_count;
}

static double get_max_delay_us(const struct worker_history *worker)
{
    return MAX(worker->lag_us, worker->stall_ms * 1000);
}

static bool is_blocked(const struct app_history *app, const struct worker_history *worker)
{
    double delay_us = get_max_delay_us(worker), utilization = get_utilization(app, worker);
    if (is_plain(app) || delay_us < BLOCK_THRESHOLD_US)
        return false;
    /* A saturated loop also lags, but at most by the time that one iteration over its connections takes. */
    double request_us =
        utilization * get_observed_seconds(worker) * 1e6 / MAX(get_increase(worker->requests), 1);
    return utilization < BUSY_THRESHOLD || request_us > LONG_REQUEST_US ||
           delay_us > 3 * worker->connections * request_us;
}

static bool detect_blocked_loop(const struct diagnosis_target *target, struct buffer *evidence)
{
    const struct worker_history *worker = target->worker;
    buffer_printf(evidence, "Its loop ran nothing else for %s%s, so all its connections waited.",
                  worker->is_stalled ? "at least " : "",
                  format_latency((int64_t)get_max_delay_us(worker)).text);
    if (!worker->stack)
        buffer_puts(
            evidence,
            " No stack was captured while it was blocked; `drover events` has the stacks of longer stalls.");
    return is_blocked(target->app, worker);
}

static double get_load(const struct app_history *app, const struct worker_history *worker)
{
    return is_plain(app) ? 100 * get_utilization(app, worker)
                         : get_increase(worker->requests) / get_observed_seconds(worker);
}

/* Returns the worker with at least UNEVEN_RATIO times the mean load of the others, or nullptr. */
static const struct worker_history *find_overloaded_worker(const struct sample_history *history,
                                                           const struct app_history *app, double *others_mean)
{
    const struct worker_history *busiest = nullptr;
    double total = 0;
    int count = 0;
    FOR_EACH (worker, app->workers) {
        if (is_blocked(app, worker))
            return nullptr;
        if (worker->serving_sample_count < history->sample_count)
            continue;
        count++;
        total += get_load(app, worker);
        if (!busiest || get_load(app, worker) > get_load(app, busiest))
            busiest = worker;
    }
    if (count < 2 || !has_listeners(app))
        return nullptr;
    /* One connection cannot be divided among workers, and does no harm until it saturates its worker. */
    if (busiest->connections == 1 && get_utilization(app, busiest) < BUSY_THRESHOLD)
        return nullptr;
    double max_load = get_load(app, busiest);
    *others_mean = (total - max_load) / (count - 1);
    return max_load >= UNEVEN_MIN_LOAD && max_load >= UNEVEN_RATIO * *others_mean ? busiest : nullptr;
}

static bool detect_uneven_load(const struct diagnosis_target *target, struct buffer *evidence)
{
    double others_mean = 0;
    const struct worker_history *busiest = find_overloaded_worker(target->history, target->app, &others_mean);
    if (busiest && is_plain(target->app))
        buffer_printf(evidence, "Slot %d used %.0f%% of a CPU, and the others %.0f%% each.", busiest->slot,
                      get_load(target->app, busiest), others_mean);
    else if (busiest)
        buffer_printf(evidence,
                      "Slot %d served %.0f requests a second on %.0f connection%s, and the others %.0f each.",
                      busiest->slot, get_load(target->app, busiest), busiest->connections,
                      busiest->connections == 1 ? "" : "s", others_mean);
    return busiest;
}

static bool detect_saturated_loop(const struct diagnosis_target *target, struct buffer *evidence)
{
    const struct worker_history *worker = target->worker;
    double utilization = get_utilization(target->app, worker), others_mean;
    if (worker->sample_count < MIN_SAMPLE_COUNT || utilization < BUSY_THRESHOLD ||
        is_blocked(target->app, worker) ||
        find_overloaded_worker(target->history, target->app, &others_mean) == worker)
        return false;
    if (is_plain(target->app)) {
        buffer_printf(evidence, "It used %.0f%% of a CPU, which is the maximum for one thread.",
                      100 * utilization);
        return utilization < 1.1 && has_listeners(target->app);
    }
    buffer_printf(
        evidence, "Its loop was busy %.0f%% of the time, at %.0f requests a second, and ran up to %s late.",
        100 * utilization, get_load(target->app, worker), format_latency((int64_t)worker->lag_us).text);
    return true;
}

static bool detect_saturated_pool(const struct diagnosis_target *target, struct buffer *evidence)
{
    const struct worker_history *worker = target->worker;
    buffer_printf(evidence,
                  "Work waited up to %s for a thread, while the loop ran at most %s late. "
                  "File reads, DNS, hashing and compression share those threads.",
                  format_latency((int64_t)worker->pool_wait_us).text,
                  format_latency((int64_t)worker->lag_us).text);
    return worker->pool_wait_sample_count > 0 &&
           worker->pool_wait_sample_count * 3 >= worker->steady_sample_count &&
           !is_blocked(target->app, worker);
}

static double get_min_rss(const struct worker_history *worker, int segment)
{
    double min_rss = INFINITY;
    for (int i = worker->sample_count * segment / GROWTH_SEGMENT_COUNT;
         i < worker->sample_count * (segment + 1) / GROWTH_SEGMENT_COUNT; i++)
        min_rss = MIN(min_rss, worker->rss_bytes[i]);
    return min_rss;
}

/* Detects a leak by the minimum RSS rising in every segment of the history. Garbage collection gives a
 * sawtooth and warmup a plateau, so neither matches. */
static bool detect_memory_growth(const struct diagnosis_target *target, struct buffer *evidence)
{
    const struct worker_history *worker = target->worker;
    if (worker->sample_count < 2 * GROWTH_SEGMENT_COUNT ||
        worker->sample_count * 2 < target->history->sample_count)
        return false;
    double growth = get_min_rss(worker, GROWTH_SEGMENT_COUNT - 1) - get_min_rss(worker, 0);
    for (int segment = 1; segment < GROWTH_SEGMENT_COUNT; segment++)
        if (get_min_rss(worker, segment) - get_min_rss(worker, segment - 1) <
            growth / (GROWTH_SEGMENT_COUNT - 1) / 2)
            return false;
    double per_minute =
        growth * 60 / (get_observed_seconds(worker) * (GROWTH_SEGMENT_COUNT - 1) / GROWTH_SEGMENT_COUNT);
    buffer_printf(evidence, "Its RSS rose continuously from %s to %s, about %s a minute.",
                  format_bytes((int64_t)worker->rss_bytes[0]).text,
                  format_bytes((int64_t)worker->rss_bytes[worker->sample_count - 1]).text,
                  format_bytes((int64_t)per_minute).text);
    return growth >= MIN_GROWTH_BYTES;
}

static bool detect_fd_exhaustion(const struct diagnosis_target *target, struct buffer *evidence)
{
    const struct worker_history *worker = target->worker;
    buffer_printf(evidence, "It had %.0f of its %.0f descriptors open", worker->open_fds, worker->max_fds);
    if (!is_plain(target->app))
        buffer_printf(evidence, ", %.0f of them for clients", worker->connections);
    buffer_puts(evidence, ".");
    return worker->max_fds > 0 && worker->open_fds >= NEAR_FD_LIMIT * worker->max_fds;
}

static double get_overflow_count(const json_t *app, const char *address)
{
    const json_t *listener;
    size_t i;
    json_array_foreach (json_object_get(app, "listeners"), i, listener)
        if (strcmp(get_text_member(listener, "bound"), address) == 0)
            return get_number_member(listener, "overflows");
    return 0;
}

static bool detect_queue_overflow(const struct diagnosis_target *target, struct buffer *evidence)
{
    const json_t *listener, *full_listener = target->app->full_listener;
    size_t i;
    json_array_foreach (json_object_get(target->app->last_report, "listeners"), i, listener) {
        const char *address = get_text_member(listener, "bound");
        double dropped =
            get_number_member(listener, "overflows") - get_overflow_count(target->app->first_report, address);
        if (dropped <= 0 || json_get_bool(listener, "datagram"))
            continue;
        buffer_printf(evidence, "The kernel dropped %.0f connection attempts at %s, whose backlog is %.0f.",
                      dropped, address, get_number_member(listener, "backlog"));
        return true;
    }
    buffer_printf(evidence, "The queue at %s was full, with %.0f connections waiting.",
                  get_text_member(full_listener, "bound"), get_number_member(full_listener, "queued"));
    return full_listener;
}

static bool detect_overwritten_release(const struct diagnosis_target *target, struct buffer *evidence)
{
    const char *description = json_get_string(target->app->last_report, "overwritten");
    if (description)
        buffer_printf(
            evidence,
            "The running release cannot be restored: %s. The next respawn will run the rejected code, "
            "so hung workers are not replaced.",
            description);
    return description;
}

static bool detect_tracing_refusal(const struct diagnosis_target *target, struct buffer *evidence)
{
    const char *reason = json_get_string(target->app->last_report, "tracing_error");
    if (reason)
        buffer_printf(
            evidence,
            "A drain cannot add `Connection: close`, so it waits up to drain_timeout for keep-alive "
            "connections, and may then lose their requests (%s).",
            reason);
    return reason != nullptr;
}

static bool detect_stalled_worker(const struct diagnosis_target *target, struct buffer *evidence)
{
    buffer_printf(evidence, "Its accept queue did not shrink for at least %s.",
                  format_latency((int64_t)target->worker->stall_ms * 1000).text);
    AUTO_BUFFER struct buffer other_evidence = {};
    return is_plain(target->app) && target->worker->stall_ms > 0 &&
           !detect_saturated_loop(target, &other_evidence) && !detect_queue_overflow(target, &other_evidence);
}

static bool detect_degraded_app(const struct diagnosis_target *target, struct buffer *evidence)
{
    buffer_puts(evidence, "Its last reload failed, so a new worker might not start.");
    return strcmp(get_text_member(target->app->last_report, "state"), "degraded") == 0;
}

static bool has_problem(const json_t *app, const char *name)
{
    const json_t *problem;
    size_t i;
    json_array_foreach (json_object_get(app, "problems"), i, problem)
        if (strcmp(json_string_value(problem), name) == 0)
            return true;
    return false;
}

static bool has_recovered(const json_t *app, json_int_t slot)
{
    const json_t *worker;
    size_t i;
    json_array_foreach (json_object_get(app, "workers"), i, worker)
        if (json_get_integer(worker, "slot") == slot &&
            get_number_member(worker, "uptime_ms") >= RECENT_CRASH_MS)
            return true;
    return false;
}

static bool detect_crash_loop(const struct diagnosis_target *target, struct buffer *evidence)
{
    const json_t *app = target->app->last_report, *slot;
    bool errored = strcmp(get_text_member(app, "state"), "errored") == 0;
    size_t i;
    if (text_starts_with(get_text_member(app, "state"), "stop"))
        return false;
    json_array_foreach (json_object_get(app, "slots"), i, slot) {
        json_int_t failures = json_get_integer(slot, "failures"),
                   slot_number = json_get_integer(slot, "slot");
        if (failures < (errored || has_problem(app, "failed_slot") ? 1 : MIN_CONSECUTIVE_CRASHES) ||
            (has_recovered(app, slot_number) && !has_problem(app, "crash_loop")))
            continue;
        buffer_printf(evidence, "Slot %lld has failed %lld time%s in a row, last with %s.", slot_number,
                      failures, failures == 1 ? "" : "s",
                      format_exit(json_object_get(slot, "last_exit")).text);
        break;
    }
    if (errored)
        buffer_printf(evidence, "%sIt is no longer being started.", evidence->length ? " " : "");
    return evidence->length > 0;
}

static bool detect_unserved_port(const struct diagnosis_target *target, struct buffer *evidence)
{
    AUTO_BUFFER struct buffer other_evidence = {};
    const json_t *listener;
    size_t i;
    json_array_foreach (json_object_get(target->app->last_report, "listeners"), i, listener)
        if (json_get_bool(listener, "unserved") && !evidence->length)
            buffer_printf(evidence, "The primary holds %s, and no worker listens there, so its clients wait.",
                          get_text_member(listener, "bound"));
    return evidence->length > 0 && !detect_crash_loop(target, &other_evidence);
}

static bool detect_over_quota(const struct diagnosis_target *target, struct buffer *evidence)
{
    double quota = get_number_member(target->history->resources, "cpu_quota");
    double count = get_number_member(target->app->last_report, "count");
    buffer_printf(evidence, "It has %.0f workers, and its cgroup a quota of %g CPUs.", count, quota);
    if (get_increase(target->history->throttled_us) > 0)
        buffer_printf(evidence, " The kernel throttled them for %s during sampling.",
                      format_latency((int64_t)get_increase(target->history->throttled_us)).text);
    return quota > 0 && count >= quota + 1 && target->app->workers;
}

static bool detect_memory_limit(const struct diagnosis_target *target, struct buffer *evidence)
{
    const json_t *resources = target->history->resources;
    double rss = target->history->total_rss_bytes, limit = get_number_member(resources, "memory_limit");
    double used = get_number_member(resources, "memory_used"),
           available = get_number_member(resources, "memory_available");
    buffer_printf(evidence, "The workers of all apps use %s in total, and ", format_bytes((int64_t)rss).text);
    if (limit > 0 && used >= NEAR_MEMORY_LIMIT * limit) {
        buffer_printf(evidence, "the cgroup uses %s of its %s.", format_bytes((int64_t)used).text,
                      format_bytes((int64_t)limit).text);
        return true;
    }
    buffer_printf(evidence, "only %s is left.", format_bytes((int64_t)available).text);
    return resources && rss > 0 && rss >= NEAR_MEMORY_LIMIT * (rss + available);
}

static const struct rule {
    const char *name;
    enum { RULE_SCOPE_HOST, RULE_SCOPE_APP, RULE_SCOPE_WORKER } scope;
    bool (*detect)(const struct diagnosis_target *target, struct buffer *evidence);
    const char *summary, *remedy;
} rules[] = {
    { "crash_loop", RULE_SCOPE_APP, detect_crash_loop, "a crash loop",
      "Find the cause in `drover logs` and `drover events`. Once that is fixed, `drover restart` skips the "
      "backoff." },
    { "degraded", RULE_SCOPE_APP, detect_degraded_app, "a failed reload",
      "Find the cause in `drover events`, then fix or restore the files and reload again." },
    { "unserved_port", RULE_SCOPE_APP, detect_unserved_port, "a port that no worker serves",
      "If the app is still starting, wait for it. Otherwise check its `listen` setting and `drover logs`." },
    { "stalled_worker", RULE_SCOPE_WORKER, detect_stalled_worker, "a worker that leaves connections waiting",
      "`drover stack` shows what it waits for. If all its threads are busy, add threads or workers." },
    { "blocked_loop", RULE_SCOPE_WORKER, detect_blocked_loop, "a blocked event loop",
      "Move that work to a thread, or split it into chunks that yield to the loop. More workers only hide "
      "it." },
    { "saturated_loop", RULE_SCOPE_WORKER, detect_saturated_loop, "a saturated event loop",
      "Add workers with `drover scale` while there are idle CPUs, and then machines; or make requests "
      "cheaper. "
      "For Node, `drover profile` shows where the time goes." },
    { "saturated_pool", RULE_SCOPE_WORKER, detect_saturated_pool, "a saturated thread pool",
      "Raise threadpool_size, or limit how many heavy jobs run at once." },
    { "over_quota", RULE_SCOPE_APP, detect_over_quota, "more workers than the CPU quota",
      "Set workers = auto, or raise the quota. Extra workers use it up sooner, and then all of them pause." },
    { "memory_limit", RULE_SCOPE_HOST, detect_memory_limit, "memory near its limit",
      "Run fewer workers, cap each with max_memory, or raise the limit. A reload needs memory for one extra "
      "worker." },
    { "memory_growth", RULE_SCOPE_WORKER, detect_memory_growth, "steady memory growth",
      "Check for a leak or an unbounded cache. Until it is fixed, max_memory replaces the worker before "
      "memory runs out." },
    { "descriptors", RULE_SCOPE_WORKER, detect_fd_exhaustion, "descriptors running out",
      "Raise nofile. If clients do not explain the count, check /proc/PID/fd for a leak." },
    { "queue_overflow", RULE_SCOPE_APP, detect_queue_overflow, "accept queue overflow",
      "Add workers if they cannot keep up. For short bursts, raise backlog and net.core.somaxconn." },
    { "uneven_load", RULE_SCOPE_APP, detect_uneven_load, "uneven load",
      "A connection stays with one worker, so have clients or the proxy open more of them. With sticky, all "
      "clients of one address share a worker: behind a proxy, use port_per_worker." },
    { "overwritten_release", RULE_SCOPE_APP, detect_overwritten_release, "rejected code on disk",
      OVERWRITTEN_RELEASE_REMEDY },
    { "tracing_refused", RULE_SCOPE_APP, detect_tracing_refusal, "workers that cannot be traced",
      "Detach any debugger, and allow ptrace: give drover CAP_SYS_PTRACE (in Docker, --cap-add SYS_PTRACE), "
      "or "
      "lower kernel.yama.ptrace_scope." },
};

/* Appends a finding if `rule` detects its condition. Returns false if out of memory. */
static bool apply_rule(json_t *findings, const struct rule *rule, struct diagnosis_target target)
{
    AUTO_BUFFER struct buffer evidence = {};
    if (!rule->detect(&target, &evidence))
        return true;
    const struct worker_history *worker = target.worker;
    json_t *finding =
        json_pack("{ss sO? so? so? ss so ss so}", "condition", rule->name, "app",
                  target.app ? json_object_get(target.app->last_report, "name") : nullptr, "slot",
                  worker ? json_integer(worker->slot) : nullptr, "pid",
                  worker ? json_integer(worker->pid) : nullptr, "summary", rule->summary, "evidence",
                  json_from_text(buffer_get_text(&evidence)), "remedy", rule->remedy, "stack",
                  json_from_text(worker && rule->detect == detect_blocked_loop ? worker->stack : nullptr));
    return json_array_append_new(findings, finding) == 0;
}

json_t *doctor_diagnose(const struct sample_history *history)
{
    AUTO_JSON json_t *findings = json_array();
    bool is_complete = true;
    for (const struct rule *rule = rules; rule < rules + countof(rules); rule++) {
        if (rule->scope == RULE_SCOPE_HOST)
            is_complete &= apply_rule(findings, rule, (struct diagnosis_target){ history });
        FOR_EACH (app, history->apps) {
            if (rule->scope == RULE_SCOPE_APP)
                is_complete &= apply_rule(findings, rule, (struct diagnosis_target){ history, app });
            FOR_EACH (worker, rule->scope == RULE_SCOPE_WORKER ? app->workers : nullptr)
                is_complete &= apply_rule(findings, rule, (struct diagnosis_target){ history, app, worker });
        }
    }
    return is_complete ? json_incref(findings) : nullptr;
}
