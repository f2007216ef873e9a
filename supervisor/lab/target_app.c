#include "supervisor/lab/target_app.h"

#include <string.h>

#include "supervisor/client/control_client.h"
#include "supervisor/client/targets.h"
#include "supervisor/lab/child_process.h"

constexpr int RESPONSE_TIMEOUT_MS = 10000;
constexpr int CONVERGENCE_TIMEOUT_MS = 2000;
constexpr int STICKY_SOURCE_COUNT = 64;

void sleep_until(int64_t time_us)
{
    struct timespec until = { time_us / 1000000, time_us % 1000000 * 1000 };
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr) == EINTR)
        continue;
}

void sleep_poll_interval(int64_t start_us)
{
    int64_t now_us = get_monotonic_usec();
    sleep_until(now_us + MIN(500 + (now_us - start_us) / 20, 25000));
}

/* Appends the progress messages to `progress`, unless it is nullptr. */
static int send_request(const struct target_app *target, json_t *request, msec_t timeout, json_t *progress,
                        json_t **result, struct error *err)
{
    AUTO_JSON json_t *owned = request;
    AUTO_CLIENT struct client client = CLIENT_INIT;
    if (client_connect(&client, &target->paths, err) < 0 ||
        client_send(&client, json_incref(request), err) < 0)
        return -err->code;
    for (int64_t deadline_us = get_monotonic_usec() + timeout * 1000;;) {
        AUTO_JSON json_t *line = nullptr;
        if (client_receive(&client, MAX(deadline_us - get_monotonic_usec(), 0) / 1000, &line, err) < 0)
            return -err->code;
        if (json_get_string(line, "error"))
            return error_set(err, EREMOTEIO, "%s", json_get_string(line, "error"));
        if (json_object_get(line, "result")) {
            if (result)
                *result = json_incref(json_object_get(line, "result"));
            return 0;
        }
        json_array_append(progress, json_object_get(line, "progress"));
    }
}

int target_app_request(const struct target_app *target, json_t *request, msec_t timeout, json_t **result,
                       struct error *err)
{
    return send_request(target, request, timeout, nullptr, result, err);
}

static bool has_string_member(const json_t *object, const char *key, const char *text)
{
    const char *value = json_get_string(object, key);
    return value && strcmp(value, text) == 0;
}

json_t *target_app_fetch_events(const struct target_app *target, json_int_t *seq)
{
    AUTO_JSON json_t *all_events = json_array();
    if (send_request(target, json_pack("{ss sI}", "do", "events", "after", *seq), RESPONSE_TIMEOUT_MS,
                     all_events, nullptr, &(struct error){}) < 0)
        return nullptr;
    json_t *app_events = json_array(), *event;
    size_t i;
    json_array_foreach (all_events, i, event) {
        *seq = json_get_integer(event, "seq");
        if (!json_get_string(event, "app") || has_string_member(event, "app", target->definition.config.name))
            json_array_append(app_events, event);
    }
    return app_events;
}

int64_t target_app_fetch_migration_count(const struct target_app *target)
{
    AUTO_JSON json_t *metrics = nullptr;
    if (target_app_request(target, json_pack("{ss}", "do", "metrics"), RESPONSE_TIMEOUT_MS, &metrics,
                           &(struct error){}) < 0)
        return -1;
    AUTO_BUFFER struct buffer prefix = {};
    buffer_printf(&prefix, "\ndrover_migrations_total{app=\"%s\"", target->definition.config.name);
    int64_t total = -1;
    for (const char *cursor = json_string_value(metrics);
         cursor && (cursor = strstr(cursor, buffer_get_text(&prefix))) && (cursor = strchr(cursor, '}'));)
        total = MAX(total, 0) + strtoll(cursor + 1, nullptr, 10);
    return total;
}

static bool is_requested_listener(const struct target_app *target, const json_t *listener)
{
    struct address configured;
    const char *text = json_get_string(listener, "asked");
    if (json_get_bool(listener, "datagram") || !text ||
        address_parse(text, &configured, &(struct error){}) < 0)
        return !target->requested_address.length && !json_get_bool(listener, "datagram");
    return !target->requested_address.length || address_is_equal(&configured, &target->requested_address) ||
           (address_get_port(&configured) && address_is_wildcard(&target->requested_address) &&
            address_get_port(&configured) == address_get_port(&target->requested_address));
}

static void find_address(struct target_app *target)
{
    json_t *listener;
    size_t i;
    target->address.length = 0;
    json_array_foreach (json_object_get(target->app_status, "listeners"), i, listener) {
        const char *bound = json_get_string(listener, "bound");
        if (bound && is_requested_listener(target, listener) &&
            address_parse(bound, &target->address, &(struct error){}) == 0)
            return;
    }
}

static int fetch_status(struct target_app *target, bool includes_detail, struct error *err)
{
    json_decref(target->status);
    target->status = target->app_status = nullptr;
    json_t *request = json_pack("{ss sb}", "do", "status", "detail", includes_detail);
    if (target_app_request(target, request, RESPONSE_TIMEOUT_MS, &target->status, err) < 0)
        return -err->code;
    json_t *app;
    size_t i;
    json_array_foreach (json_object_get(target->status, "apps"), i, app)
        if (has_string_member(app, "name", target->definition.config.name))
            target->app_status = app;
    find_address(target);
    return target->app_status
               ? 0
               : error_set(err, ENOENT, "the primary has no app %s", target->definition.config.name);
}

int target_app_refresh_status(struct target_app *target, struct error *err)
{
    return fetch_status(target, false, err);
}

/* Retries, because a healthy worker on a loaded machine can briefly be reported as stalled. */
static bool wait_until_converged(struct target_app *target)
{
    for (int64_t start_us = get_monotonic_usec(); !target_app_is_converged(target);
         sleep_poll_interval(start_us))
        if (get_monotonic_usec() - start_us > CONVERGENCE_TIMEOUT_MS * 1000 ||
            target_app_refresh_status(target, &(struct error){}) < 0)
            return false;
    return true;
}

int target_app_attach(struct target_app *target, const char *name, struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    AUTO_JSON json_t *status = nullptr, *apps = nullptr;
    if (client_connect(&client, nullptr, err) < 0 ||
        client_request(&client, json_pack("{ss sb}", "do", "status", "detail", true), nullptr, nullptr,
                       &status, err) < 0 ||
        targets_select(status, (char *[]){ (char *)name }, 1, &apps, err) < 0)
        return -err->code;
    if (json_array_size(apps) != 1)
        return error_set(err, EINVAL, "%s names %zu apps, and a drill takes one", name,
                         json_array_size(apps));
    target->paths = client.paths;
    const json_t *definition = json_object_get(json_array_get(apps, 0), "definition");
    if (app_definition_from_json(definition, &target->definition, err) < 0 ||
        target_app_refresh_status(target, err) < 0)
        return -err->code;
    if (!target->address.length)
        return error_set(err, ENOENT, "%s has no %s that drover holds, so there is nothing to load", name,
                         target->requested_address.length ? "such address" : "listening socket");
    if (!wait_until_converged(target))
        return error_set(err, EBUSY, "%s is not at full capacity, and a drill would make that worse", name);
    return 0;
}

void target_app_deinit(struct target_app *target)
{
    if (target->primary_pid)
        child_terminate(target->primary_pid);
    app_definition_deinit(&target->definition);
    json_decref(target->status);
    json_decref(target->resolved_config);
    *target = (struct target_app){};
}

bool worker_status_has_state(const json_t *worker, const char *state)
{
    return has_string_member(worker, "state", state);
}

int target_app_get_source_count(const struct target_app *target)
{
    return target->definition.config.sticky ? STICKY_SOURCE_COUNT : 1;
}

int target_app_get_desired_count(const struct target_app *target)
{
    return (int)json_get_integer(target->app_status, "count");
}

int target_app_count_workers_in_state(const struct target_app *target, const char *state)
{
    int count = 0;
    json_t *worker;
    size_t i;
    json_array_foreach (json_object_get(target->app_status, "workers"), i, worker)
        count += worker_status_has_state(worker, state);
    return count;
}

const json_t *target_app_find_worker(const struct target_app *target, pid_t pid)
{
    json_t *worker;
    size_t i;
    json_array_foreach (json_object_get(target->app_status, "workers"), i, worker)
        if (json_get_integer(worker, "pid") == pid)
            return worker;
    return nullptr;
}

/* Selects the highest slot, because slot 0 often runs an app's background jobs. With port_per_worker it
 * selects the first, because only slot 0 receives load. */
const json_t *target_app_select_worker(const struct target_app *target)
{
    const json_t *selected = nullptr;
    json_t *worker;
    size_t i;
    json_array_foreach (json_object_get(target->app_status, "workers"), i, worker)
        if (worker_status_has_state(worker, "serving") &&
            !(selected && target->definition.config.port_per_worker))
            selected = worker;
    return selected;
}

bool target_app_is_fully_serving(const struct target_app *target)
{
    int count = MAX(target_app_get_desired_count(target), 1);
    return target->address.length && target_app_count_workers_in_state(target, "serving") >= count &&
           json_get_integer(target->app_status, "serving") >= count;
}

bool target_app_is_converged(const struct target_app *target)
{
    int desired_count = target_app_get_desired_count(target) + target->definition.config.spares;
    return target_app_is_fully_serving(target) &&
           !has_string_member(target->app_status, "state", "reloading") &&
           target_app_count_workers_in_state(target, "spare") == target->definition.config.spares &&
           (int)json_array_size(json_object_get(target->app_status, "workers")) == desired_count;
}
