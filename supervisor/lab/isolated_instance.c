#include "supervisor/lab/isolated_instance.h"

#include "supervisor/base/install_path.h"
#include "supervisor/client/control_client.h"
#include "supervisor/client/format.h"
#include "supervisor/config/config_source.h"
#include "supervisor/lab/child_process.h"
#include "supervisor/lab/cleanup_process.h"

static const char *const removed_app_keys[] = { "cron_restart", "watch",    "pid_file", "out_file",
                                                "error_file",   "log_file", "autostart" };
static const char *const removed_primary_keys[] = { "admin", "agent", "on_event", "control_group",
                                                    "control_gid" };

static json_t *get_first_app(const json_t *resolved_config)
{
    return json_array_get(json_object_get(resolved_config, "apps"), 0);
}

static bool has_setting(const json_t *app, const char *key)
{
    const json_t *value = json_object_get(json_object_get(app, "settings"), key);
    return json_array_size(value) || json_string_length(value);
}

/* Returns the apps that are not scheduled jobs; if any of them sets `listen`, only those. */
static json_t *find_server_apps(const json_t *resolved_config)
{
    AUTO_JSON json_t *services = json_array(), *listening = json_array();
    json_t *app;
    size_t i;
    json_array_foreach (json_object_get(resolved_config, "apps"), i, app) {
        if (has_setting(app, "schedule"))
            continue;
        json_array_append(services, app);
        if (has_setting(app, "listen"))
            json_array_append(listening, app);
    }
    return json_incref(json_array_size(listening) ? listening : services);
}

int isolated_instance_select_app(const struct invocation *invocation, json_t **resolved_config,
                                 struct error *err)
{
    AUTO_JSON json_t *full_config = nullptr;
    if (resolved_config_from_invocation(invocation, &full_config, err) < 0)
        return -err->code;
    AUTO_JSON json_t *servers = find_server_apps(full_config);
    if (json_array_size(servers) == 0)
        return error_set(err, EINVAL, "there are only scheduled jobs here, and no app to send requests to");
    if (json_array_size(servers) > 1) {
        AUTO_BUFFER struct buffer names = {};
        for (size_t i = 0; i < json_array_size(servers); i++)
            buffer_printf(&names, "%s%s", i ? ", " : "", json_get_string(json_array_get(servers, i), "name"));
        return error_set(err, EUSAGE, "choose one app with --only: %s", buffer_get_text(&names));
    }
    const char *name = json_get_string(json_array_get(servers, 0), "name");
    if (json_array_size(json_object_get(full_config, "apps")) > 1 &&
        resolved_config_override(full_config, "only", name, err) < 0)
        return -err->code;
    json_object_set(full_config, "apps", servers);
    *resolved_config = json_incref(full_config);
    return 0;
}

json_t *isolated_instance_find_live_app(const json_t *resolved_config)
{
    AUTO_JSON json_t *status = nullptr;
    struct error err;
    int result = client_request_once(nullptr, json_pack("{ss}", "do", "status"), &status, &err);
    const json_t *target_json = get_first_app(resolved_config);
    json_t *app;
    size_t i;
    json_array_foreach (result < 0 ? nullptr : json_object_get(status, "apps"), i, app)
        if (json_array_size(json_object_get(app, "workers")) &&
            (json_equal(json_object_get(app, "name"), json_object_get(target_json, "name")) ||
             json_equal(json_object_get(app, "script"), json_object_get(target_json, "script"))))
            return json_incref(app);
    return nullptr;
}

/* drover remaps the socket, but programs commonly unlink the requested path before they listen. */
int isolated_instance_check_live_app(const json_t *resolved_config, const json_t *live_app, struct error *err)
{
    __attribute__((cleanup(app_definition_deinit))) struct app_definition definition = {};
    if (app_definition_from_json(get_first_app(resolved_config), &definition, err) < 0)
        return -err->code;
    if (definition.config.runtime == RUNTIME_NATIVE || definition.config.socket_activation)
        return 0;
    json_t *listener;
    size_t i;
    json_array_foreach (json_object_get(live_app, "listeners"), i, listener) {
        struct address address;
        if (address_parse(get_text_member(listener, "asked"), &address, err) == 0 &&
            address_get_path(&address))
            return error_set(err, EBUSY,
                             "%s is live on the socket file %s, which a copy might remove as it starts: "
                             "use `drover drill --live`, or another machine",
                             get_text_member(live_app, "name"), address_get_path(&address));
    }
    return 0;
}

static json_t *create_isolated_config(const json_t *resolved_config)
{
    json_t *app = json_deep_copy(get_first_app(resolved_config)),
           *settings = json_deep_copy(json_object_get(resolved_config, "settings"));
    if (!settings)
        settings = json_object();
    for (size_t i = 0; i < countof(removed_app_keys); i++)
        json_object_del(json_object_get(app, "settings"), removed_app_keys[i]);
    for (size_t i = 0; i < countof(removed_primary_keys); i++)
        json_object_del(settings, removed_primary_keys[i]);
    bool is_set = json_object_set_new(settings, "move_ports", json_string("true")) == 0;
    /* The source is empty, so that a reload cannot restore the original settings. */
    json_t *copy = json_pack("{s{} so s[o] s[]}", "source", "settings", settings, "apps", app, "warnings");
    if (is_set)
        return copy;
    json_decref(copy);
    return nullptr;
}

int isolated_instance_init(struct target_app *target, const json_t *resolved_config, struct error *err)
{
    target->resolved_config = create_isolated_config(resolved_config);
    if (!target->resolved_config)
        return error_no_memory(err);
    if (app_definition_from_json(get_first_app(target->resolved_config), &target->definition, err) < 0)
        return -err->code;
    const struct app_config *config = &target->definition.config;
    if (!config->adopt && !config->socket_activation && config->runtime == RUNTIME_PLAIN)
        return error_set(
            err, ENOTSUP,
            "%s binds its own ports (adopt = false, as in PM2's fork mode), so a copy would take "
            "the real ones: add --adopt, which lets drover move them",
            config->name);
    return 0;
}

static int start_primary(struct target_app *target, struct error *err)
{
    static int instance_count;
    struct instance_paths *paths = &target->paths;
    snprintf(paths->runtime_directory, sizeof paths->runtime_directory, "%s/%d", cleanup_get_temp_directory(),
             ++instance_count);
    snprintf(target->log_path, sizeof target->log_path, "%s.log", paths->runtime_directory);
    AUTO_CLOSE int config_fd = json_to_memfd(target->resolved_config, err);
    if (config_fd < 0)
        return config_fd;
    struct path_buffer droverd = install_path_get("droverd");
    char *argv[] = { droverd.text, "--foreground", CHILD_INHERITED_FD_TEXT, nullptr };
    pid_t pid = child_start(
        &(struct child_options){ argv, paths->runtime_directory, target->log_path, config_fd }, err);
    target->primary_pid = MAX(pid, 0);
    return MIN(pid, 0);
}

/* Returns the reason that the start failed, or nullptr while it may still succeed. */
static const char *get_start_failure(const struct target_app *target, int64_t start_us)
{
    bool has_failed = json_get_integer(target->app_status, "restarts") > 0 ||
                      target_app_count_workers_in_state(target, "backoff");
    if (child_has_exited(target->primary_pid) || has_failed)
        return "did not start";
    if (get_monotonic_usec() - start_us < target->definition.config.ready_timeout * 1000)
        return nullptr;
    if (target->address.length)
        return "did not become ready within its ready_timeout";
    return target->requested_address.length
               ? "did not listen on that --address within its ready_timeout"
               : "did not listen within its ready_timeout, so there is nothing to load";
}

int isolated_instance_start(struct target_app *target, struct error *err)
{
    int64_t start_us = get_monotonic_usec();
    if (start_primary(target, err) < 0)
        return -err->code;
    while (target_app_refresh_status(target, err) < 0 || !target_app_is_converged(target)) {
        const char *reason = get_start_failure(target, start_us);
        if (reason) {
            isolated_instance_stop(target);
            child_print_log_tail(target->log_path);
            return error_set(err, ECHILD, "the copy of %s %s", target->definition.config.name, reason);
        }
        sleep_poll_interval(start_us);
    }
    target->startup_duration = (get_monotonic_usec() - start_us + 999) / 1000;
    return 0;
}

int isolated_instance_stop(struct target_app *target)
{
    int status = target->primary_pid ? child_terminate(target->primary_pid) : 0;
    target->primary_pid = 0;
    return status;
}

json_t *isolated_instance_make_failing_config(const struct target_app *target)
{
    json_t *resolved_config = json_deep_copy(target->resolved_config);
    json_object_update_new(get_first_app(resolved_config),
                           json_pack("{ss s[sss]}", "program", "/bin/sh", "argv", "sh", "-c",
                                     "echo 'drill: this release cannot boot' >&2; exit 1"));
    return resolved_config;
}
