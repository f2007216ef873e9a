#include "supervisor/lifecycle/startup_check.h"

#include <string.h>

#include "supervisor/base/procfs.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/health/health.h"

/* A worker that uses a quarter of a CPU between two samples is not idle. */
constexpr uint64_t MAX_IDLE_CPU_US = STARTUP_SAMPLE_INTERVAL_MS * 1000 / 4;
/* The longest delay of a start command by a server that stays busy after it listens. */
constexpr msec_t DAEMONIZE_TIMEOUT_MS = 500;
constexpr int LISTEN_WAIT_FACTOR = 5; /* times min_uptime */

static bool is_listening_on_fixed_address(const struct worker_listener *worker_listener)
{
    return worker_listener->is_listening && listener_has_fixed_address(worker_listener->listener);
}

/* Compares ports, since a new generation may listen on another host address. */
static bool listens_on_equivalent(const struct worker *worker, const struct listener *listener)
{
    unsigned port = address_get_port(&listener->endpoint.address);
    FOR_EACH (worker_listener, worker->listeners)
        if (is_listening_on_fixed_address(worker_listener) &&
            (worker_listener->listener == listener ||
             (port != 0 && address_get_port(&worker_listener->listener->endpoint.address) == port &&
              worker_listener->listener->endpoint.is_datagram == listener->endpoint.is_datagram)))
            return true;
    return false;
}

static bool have_addresses_changed(const struct app_definition *old, const struct app_definition *new)
{
    const struct address_list *before = &old->config.listen, *after = &new->config.listen;
    bool has_changed =
        before->count != after->count || old->config.port_per_worker != new->config.port_per_worker;
    for (size_t i = 0; i < before->count && !has_changed; i++)
        has_changed = !address_is_equal(&before->items[i], &after->items[i]);
    const char *old_port = app_definition_getenv(old, "PORT"), *new_port = app_definition_getenv(new, "PORT");
    return has_changed || strcmp(old_port ? old_port : "", new_port ? new_port : "") != 0;
}

static bool listens_on_any(const struct worker *worker)
{
    FOR_EACH (worker_listener, worker->listeners)
        if (is_listening_on_fixed_address(worker_listener))
            return true;
    return false;
}

/* A worker that runs the same generation as its predecessor is not a bad release, so an address that it
 * omits was opened on demand. A failed predecessor does not serve that address either. */
static bool may_omit_addresses(const struct worker *worker, const struct worker *predecessor)
{
    enum stop_reason reason = predecessor->model.replace_reason;
    return predecessor->model.generation == worker->model.generation &&
           (reason == STOP_REASON_HANG || reason == STOP_REASON_HEALTH ||
            clock_get_ms() - worker->model.started_at >= worker->model.config->ready_timeout / 2);
}

/* A plain program's socket file may be private to one process, or lie in the directory of its release. */
static bool is_required_of_successor(const struct worker_listener *worker_listener)
{
    const struct listener *listener = worker_listener->listener;
    return is_listening_on_fixed_address(worker_listener) && !worker_listener->is_on_demand &&
           (listener->is_configured || worker_listener->worker->runtime->supports_dispatch ||
            !address_get_path(&listener->endpoint.address));
}

/* Returns a listener that `worker` must listen on and does not yet, or nullptr. */
static const struct listener *find_missing_listener(const struct worker *worker)
{
    const struct worker_model *predecessor_model = worker_model_find_predecessor(&worker->model);
    const struct worker *predecessor = predecessor_model ? worker_from_model(predecessor_model) : nullptr;
    if (predecessor && !have_addresses_changed(predecessor->definition, worker->definition))
        FOR_EACH (worker_listener, predecessor->listeners)
            if (is_required_of_successor(worker_listener) &&
                (worker_listener->listener->is_configured || !may_omit_addresses(worker, predecessor)) &&
                !listens_on_equivalent(worker, worker_listener->listener))
                return worker_listener->listener;
    bool has_listened = worker->app->model.slots[worker->model.slot].has_listened;
    if (!listens_on_any(worker))
        FOR_EACH (listener, worker->app->listeners)
            if (listener_has_fixed_address(listener) &&
                (has_listened || worker->model.config->listen.count > 0))
                return listener;
    return nullptr;
}

static bool awaits_ready_message(const struct worker *worker)
{
    return (worker->model.config->wait_ready || worker->runtime->requires_ready_message) &&
           !worker->has_reported_ready;
}

static bool awaits_health_check(const struct worker *worker)
{
    return app_config_has_health_check(worker->model.config) && !worker->is_healthy;
}

/* A loading program also sleeps briefly, so idle means two consecutive samples with no runnable thread and
 * little CPU time between them. */
static bool check_idle(struct worker *worker)
{
    struct startup_sample *last = &worker->startup_sample;
    if (last->is_idle || (last->sampled_at && clock_get_ms() - last->sampled_at < STARTUP_SAMPLE_INTERVAL_MS))
        return last->is_idle;
    struct process_usage usage = {};
    bool is_sleeping =
        !procfs_is_tree_busy(worker->leader_pid) && procfs_get_tree_usage(worker->leader_pid, &usage);
    *last = (struct startup_sample){
        .sampled_at = clock_get_ms(),
        .cpu_us = usage.cpu_us,
        .is_sleeping = is_sleeping,
        .is_idle = is_sleeping && last->is_sleeping && usage.cpu_us < last->cpu_us + MAX_IDLE_CPU_US,
    };
    return last->is_idle;
}

/* A program that loads its code is busy, whereas a consumer that has started is idle. The wait for a
 * program that only computes ends well before ready_timeout. */
static bool is_loading(struct worker *worker)
{
    const struct app_config *config = worker->model.config;
    msec_t uptime = clock_get_ms() - worker->model.started_at;
    return uptime >= config->min_uptime && uptime < MIN(config->stable_uptime, config->ready_timeout / 2) &&
           !check_idle(worker);
}

/* The slot's worker listened before the app was last started, although its listener may have closed since. */
static bool awaits_listen(const struct worker *worker)
{
    const struct slot_model *slot = &worker->app->model.slots[worker->model.slot];
    return slot->has_listened && !slot->has_served && !listens_on_any(worker);
}

/* A server may listen before it loads its app, as gunicorn does. */
static bool awaits_accept(struct worker *worker)
{
    return worker->runtime->poll_accepting && worker->model.config->probation > 0 &&
           model_is_rollout_candidate(&worker->app->model, &worker->model) &&
           !worker->runtime->poll_accepting(worker);
}

/* On its first start, a program that is given a port may wait for a database before it listens. */
static bool may_listen_soon(const struct worker *worker)
{
    static const char *const names[] = { "PORT", "APP_PORT", "HTTP_PORT", "LISTEN_PORT", "SERVER_PORT" };
    const struct app_config *config = worker->model.config;
    bool has_port = false;
    for (size_t i = 0; i < countof(names); i++)
        has_port |= app_definition_getenv(worker->definition, names[i]) != nullptr;
    return has_port && !worker->app->model.was_ready &&
           clock_get_ms() - worker->model.started_at <
               MIN(LISTEN_WAIT_FACTOR * config->min_uptime, config->ready_timeout / 2);
}

/* A second attempt counts as a failure, so it is made only where one failure leads to a respawn. */
static bool may_need_second_attempt(const struct worker *worker)
{
    const struct app_model *model = &worker->app->model;
    const struct app_config *config = worker->model.config;
    return worker->runtime->is_misled_by_probe && config->autorestart && !config->schedule &&
           model->rollout == ROLLOUT_NONE && model->slots[worker->model.slot].failure_count == 0 &&
           !listens_on_any(worker) && worker->runtime->is_misled_by_probe(worker);
}

bool startup_needs_second_attempt(struct worker *worker)
{
    return may_need_second_attempt(worker) &&
           clock_get_ms() - worker->model.started_at >= worker->model.config->min_uptime &&
           !is_loading(worker);
}

enum startup_status startup_get_status(struct worker *worker)
{
    if (worker->model.config->schedule)
        return STARTUP_READY;
    if (may_need_second_attempt(worker))
        return STARTUP_BUSY;
    if (awaits_ready_message(worker) || awaits_health_check(worker) || awaits_listen(worker) ||
        find_missing_listener(worker))
        return STARTUP_PENDING;
    if (worker->has_reported_ready || worker->is_healthy)
        return STARTUP_READY;
    if (listens_on_any(worker))
        return awaits_accept(worker) ? STARTUP_BUSY : STARTUP_READY;
    return may_listen_soon(worker) || is_loading(worker) ? STARTUP_BUSY : STARTUP_READY_AFTER_MIN_UPTIME;
}

/* One sample is not enough, since a process also sleeps in a trapped system call. */
bool startup_may_daemonize(struct worker *worker)
{
    msec_t now = clock_get_ms(), *sleeping_since = &worker->startup_sample.sleeping_since;
    if (worker->model.config->runtime != RUNTIME_PLAIN || !listens_on_any(worker) ||
        worker->model.phase != PHASE_READY || now - worker->model.phase_started_at >= DAEMONIZE_TIMEOUT_MS)
        return false;
    if (procfs_is_tree_busy(worker->leader_pid))
        *sleeping_since = 0;
    else if (!*sleeping_since)
        *sleeping_since = now;
    return !*sleeping_since || now - *sleeping_since < 2 * DAEMONIZE_SAMPLE_INTERVAL_MS;
}

void startup_describe_pending(const struct worker *worker, struct buffer *text)
{
    const struct listener *missing = find_missing_listener(worker);
    if (missing)
        buffer_printf(text, "it has not listened on %s", address_format(&missing->endpoint.address).text);
    else if (awaits_listen(worker))
        buffer_puts(
            text,
            "it has not listened, as it did before; `drover delete` the app if it is no longer a server");
    else if (awaits_ready_message(worker))
        buffer_puts(text, "it has not sent a ready message");
    else if (!awaits_health_check(worker))
        buffer_puts(text, "it listens, but has not accepted a connection");
    else
        buffer_printf(text, "%s has not passed: %s", health_get_setting_key(worker),
                      health_get_failure(worker) ? health_get_failure(worker) : "no response yet");
}
