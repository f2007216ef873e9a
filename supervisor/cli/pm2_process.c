#include "supervisor/cli/pm2_process.h"

#include <pwd.h>
#include <string.h>

#include "supervisor/cli/environment.h"
#include "supervisor/client/format.h"
#include "supervisor/client/targets.h"
#include "supervisor/config/package.h"

const json_t *pm2_find_instance_worker(const json_t *app, size_t slot)
{
    const json_t *best = nullptr, *worker;
    size_t i;
    json_array_foreach (json_object_get(app, "workers"), i, worker)
        if (json_get_integer(worker, "slot") == (json_int_t)slot &&
            (strcmp(get_text_member(worker, "state"), "serving") == 0 ||
             strcmp(get_text_member(best, "state"), "serving") != 0))
            best = worker;
    return best;
}

json_t *pm2_map_instances(const json_t *apps, pm2_instance_mapper *mapper)
{
    json_t *list = json_array();
    size_t i;
    const json_t *app;
    json_array_foreach (apps, i, app)
        for (int slot = 0; slot < json_get_integer(app, "count"); slot++)
            if (targets_has_slot(app, slot))
                json_array_append_new(list, mapper(app, (size_t)slot));
    return list;
}

static const char *get_pm2_status(const json_t *app, const json_t *worker)
{
    static const char *const names[][2] = { { "starting", "launching" },
                                            { "draining", "stopping" },
                                            { "backoff", "waiting restart" } };
    if (!worker)
        return strcmp(get_text_member(app, "state"), "errored") == 0 ? "errored" : "stopped";
    for (size_t i = 0; i < countof(names); i++)
        if (strcmp(names[i][0], get_text_member(worker, "state")) == 0)
            return names[i][1];
    return "online";
}

/* Compares basenames, because the report's script path is absolute and `arg` may be relative. */
static bool is_script(const json_t *definition, const json_t *arg)
{
    const char *text = json_string_value(arg);
    return text && strcmp(basename(text), basename(get_text_member(definition, "script"))) == 0;
}

/* Returns a new array of the arguments after the script. */
static json_t *get_script_arguments(const json_t *definition)
{
    const json_t *argv = json_object_get(definition, "argv");
    json_t *arguments = json_array(), *arg;
    size_t i;
    bool past_script = false;
    json_array_foreach (argv, i, arg) {
        json_array_append(arguments, arg);
        if (!past_script && (i == 0 || is_script(definition, arg)))
            json_array_clear(arguments);
        past_script |= is_script(definition, arg);
    }
    return arguments;
}

static json_t *read_package_version(const char *directory)
{
    AUTO_JSON json_t *package = package_read(directory);
    return json_string(json_get_string(package, "version") ? get_text_member(package, "version") : "N/A");
}

static json_t *build_gauge(const char *type, const char *unit, double value)
{
    return json_pack("{sb ss ss so}", "historic", true, "unit", unit, "type", type, "value",
                     json_sprintf("%.2f", value));
}

/* Returns axm_monitor: the metrics of PM2's agent that drover also measures, and the app's own. */
static json_t *build_monitor(const json_t *worker)
{
    json_t *monitor = json_object();
    if (json_get_string(worker, "node_version")) {
        json_object_set_new(
            monitor, "Used Heap Size",
            build_gauge("internal/v8/heap/used", "MiB", get_number_member(worker, "heap_bytes") / (1 << 20)));
        json_object_set_new(
            monitor, "Event Loop Latency",
            build_gauge("internal/libuv/latency/p50", "ms", get_number_member(worker, "lag_us") / 1000));
    }
    json_object_update(monitor, json_object_get(worker, "custom_metrics"));
    return monitor;
}

/* Returns a new array of the arguments between the interpreter and the script. */
static json_t *get_interpreter_arguments(const json_t *definition)
{
    const json_t *argv = json_object_get(definition, "argv");
    json_t *arguments = json_array(), *arg;
    size_t i;
    json_array_foreach (argv, i, arg) {
        if (is_script(definition, arg))
            return arguments;
        if (i > 0)
            json_array_append(arguments, arg);
    }
    json_array_clear(arguments);
    return arguments;
}

static void add_optional_details(json_t *details, const json_t *definition, const json_t *worker, size_t slot)
{
    const json_t *app_settings = json_object_get(definition, "settings");
    json_t *actions = json_object_get(worker, "actions");
    json_object_update_new(
        details, json_pack("{sI si sb sb so so so s{} s{}}", "NODE_APP_INSTANCE", (json_int_t)slot,
                           "prev_restart_delay", 0, "autorestart",
                           strcmp(get_text_member(app_settings, "autorestart"), "false") != 0, "watch",
                           json_array_size(json_object_get(app_settings, "watch")) > 0, "node_args",
                           get_interpreter_arguments(definition), "axm_monitor", build_monitor(worker),
                           "axm_actions", json_is_array(actions) ? json_incref(actions) : json_array(),
                           "axm_options", "axm_dynamic"));
    const struct passwd *user =
        getpwuid(json_object_get(definition, "uid") ? (uid_t)json_get_integer(definition, "uid") : geteuid());
    if (user)
        json_object_set_new(details, "username", json_from_text(user->pw_name));
    json_object_set(details, "cron_restart", json_object_get(app_settings, "cron_restart"));
}

static json_t *build_pm2_process(const json_t *app, size_t slot)
{
    const json_t *worker = pm2_find_instance_worker(app, slot),
                 *definition = json_object_get(app, "definition");
    const json_t *history = json_array_get(json_object_get(app, "slots"), slot);
    const json_t *app_settings = json_object_get(definition, "settings");
    bool is_fork_mode =
        strcmp(get_text_member(app_settings, "overlap"), "false") == 0 ||
        (json_get_integer(app, "count") == 1 && (json_get_bool(definition, "single_instance") ||
                                                 json_array_size(json_object_get(app, "listeners")) == 0));
    json_t *details = json_pack(
        "{ss ss sI ss sI sI sI sI sI ss sI ss ss ss so so ss ss}", "name", get_text_member(app, "name"),
        "namespace", *get_text_member(app, "namespace") ? get_text_member(app, "namespace") : "default",
        "pm_id", json_get_integer(history, "id"), "status", get_pm2_status(app, worker), "restart_time",
        json_get_integer(history, "restarts"), "unstable_restarts", json_get_integer(history, "failures"),
        "exit_code", json_get_integer(json_object_get(history, "last_exit"), "code"), "pm_uptime",
        json_get_integer(worker, "pid") ? json_get_integer(worker, "started")
                                        : json_get_integer(app, "created"),
        "created_at", json_get_integer(app, "created"), "exec_mode",
        is_fork_mode ? "fork_mode" : "cluster_mode", "instances", json_get_integer(app, "count"), "pm_cwd",
        get_text_member(app_settings, "cwd"), "pm_exec_path", get_text_member(app, "script"),
        "exec_interpreter",
        json_equal(json_object_get(definition, "program"), json_object_get(definition, "script"))
            ? "none"
            : json_string_value(json_array_get(json_object_get(definition, "argv"), 0)) ?: "none",
        "args", get_script_arguments(definition), "version",
        read_package_version(get_text_member(definition, "directory")), "pm_out_log_path",
        get_text_member(history, "out_log"), "pm_err_log_path", get_text_member(history, "error_log"));
    add_optional_details(details, definition, worker, slot);
    json_object_set(details, "crash_count", json_object_get(history, "crashes"));
    if (*get_text_member(history, "combined_log"))
        json_object_set(details, "pm_log_path", json_object_get(history, "combined_log"));
    if (json_get_string(worker, "node_version"))
        json_object_set(details, "node_version", json_object_get(worker, "node_version"));
    if (json_object_get(definition, "env")) {
        json_t *env = environment_from_definition(definition);
        json_object_del(env, "PM2_SERVE_BASIC_AUTH_PASSWORD"); /* Monitoring tools publish this list. */
        json_object_update_missing(details, env);
        json_object_set_new(details, "env", env);
    }
    return json_pack("{ss sI sI so s{sI sf}}", "name", get_text_member(app, "name"), "pm_id",
                     json_get_integer(history, "id"), "pid", json_get_integer(worker, "pid"), "pm2_env",
                     details, "monit", "memory", json_get_integer(worker, "rss_bytes"), "cpu",
                     get_number_member(worker, "cpu_percent"));
}

json_t *pm2_list_processes(const json_t *apps)
{
    return pm2_map_instances(apps, build_pm2_process);
}

const char *pm2_get_process_text(const json_t *process, const char *key)
{
    return get_text_member(json_object_get(process, "pm2_env"), key);
}

json_int_t pm2_get_process_integer(const json_t *process, const char *key)
{
    return json_get_integer(json_object_get(process, "pm2_env"), key);
}
