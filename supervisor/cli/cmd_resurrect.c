/* `drover resurrect`: starts the saved apps. */
#include "supervisor/cli/commands.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/cli/daemon_launcher.h"
#include "supervisor/cli/saved_release.h"
#include "supervisor/cli/status.h"
#include "supervisor/client/format.h"
#include "supervisor/client/saved_apps.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/text.h"

static bool can_resolve_together(const json_t *a, const json_t *b)
{
    return !json_object_get(a, "definition") && !json_object_get(b, "definition") &&
           json_get_bool(a, "running") == json_get_bool(b, "running") &&
           json_equal(json_object_get(a, "source"), json_object_get(b, "source"));
}

/* The source may no longer resolve, and provides only the primary's settings. */
static json_t *build_recorded_config(const json_t *app)
{
    AUTO_JSON json_t *resolved_config = nullptr;
    struct error ignored;
    bool is_resolved = config_source_resolve(json_object_get(app, "source"), &resolved_config, &ignored) == 0;
    return exit_if_null(json_pack("{s[O] sO*}", "apps", json_object_get(app, "definition"), "settings",
                                  is_resolved ? json_object_get(resolved_config, "settings") : nullptr));
}

/* Resolves `source` for `apps`, which share it, and appends the result to `resolved_configs`. */
static int resolve_saved_apps(const json_t *source, const json_t *apps, json_t *resolved_configs,
                              struct error *err)
{
    AUTO_JSON json_t *names = json_object();
    AUTO_JSON json_t *counts = json_object();
    AUTO_JSON json_t *ids = json_object();
    AUTO_JSON json_t *stopped_slots = json_object();
    AUTO_JSON json_t *resolved_config = nullptr;
    size_t i;
    json_t *app, *first = json_array_get(apps, 0);
    json_array_foreach (apps, i, app) {
        json_object_set_new(names, get_text_member(app, "name"), json_true());
        json_object_set(counts, get_text_member(app, "name"), json_object_get(app, "count"));
        json_object_set(ids, get_text_member(app, "name"), json_object_get(app, "ids"));
        json_object_set(stopped_slots, get_text_member(app, "name"), json_object_get(app, "stopped_slots"));
    }
    if (json_object_get(first, "definition"))
        resolved_config = build_recorded_config(first);
    else if (resolve_named_apps(source, names, &resolved_config, err) < 0)
        return -err->code;
    /* The saved "running" state determines whether an app starts, and overrides autostart. */
    json_array_foreach (json_object_get(resolved_config, "apps"), i, app)
        json_object_del(json_object_get(app, "settings"), "autostart");
    json_object_set(resolved_config, "source", json_object_get(first, "source"));
    json_object_set(resolved_config, "counts", counts);
    json_object_set(resolved_config, "ids", ids);
    json_object_set(resolved_config, "next_id", json_object_get(first, "next_id"));
    json_object_set(resolved_config, "stopped_slots", stopped_slots);
    json_object_set_new(resolved_config, "stopped", json_boolean(!json_get_bool(first, "running")));
    return json_array_append(resolved_configs, resolved_config) < 0 ? error_no_memory(err) : 0;
}

static int resolve_saved_app(json_t *app, json_t *resolved_configs, struct error *err)
{
    AUTO_JSON json_t *source = json_deep_copy(json_object_get(app, "source"));
    AUTO_JSON json_t *apps = json_pack("[O]", app);
    return config_source_override(source, "only", get_text_member(app, "name"), err) < 0
               ? -err->code
               : resolve_saved_apps(source, apps, resolved_configs, err);
}

/* Prints an error for each of `apps` that cannot be resolved. Returns true if all were resolved. */
static bool resolve_group(const json_t *apps, json_t *resolved_configs)
{
    const json_t *source = json_object_get(json_array_get(apps, 0), "source");
    struct error err;
    int result = resolve_saved_apps(source, apps, resolved_configs, &err);
    bool all_resolved = true;
    for (size_t i = 0; result < 0 && i < json_array_size(apps); i++) {
        json_t *app = json_array_get(apps, i);
        /* One app's missing script or directory must not prevent the file's other apps from starting. */
        if (result == -ENOENT && json_object_get(source, "file") &&
            resolve_saved_app(app, resolved_configs, &err) == 0)
            continue;
        terminal_printf(stderr, "drover: %s: %s\n", get_text_member(app, "name"), err.text);
        all_resolved = false;
    }
    return all_resolved;
}

/* Returns an exit status or a negative errno, like command.run. */
static int start_apps(struct client *client, const json_t *apps, bool retries_start, struct error *err)
{
    AUTO_JSON json_t *resolved_configs = json_array();
    AUTO_JSON json_t *group = json_array();
    int status = 0;
    size_t i;
    json_t *app;
    json_array_foreach (apps, i, app) {
        json_array_append(group, app);
        if (can_resolve_together(app, json_array_get(apps, i + 1)))
            continue;
        if (!resolve_group(group, resolved_configs))
            status = EXIT_FAILURE;
        json_array_clear(group);
    }
    if (json_array_size(resolved_configs) == 0)
        return status;
    if (daemon_connect(client, err) < 0)
        return -err->code;
    json_t *request = json_pack("{ss sO ss sb}", "do", "apply", "plan", resolved_configs, "renewal",
                                "nothing", "persist", retries_start);
    int result = client_run_operation(client, request, err);
    return result ? result : status;
}

/* An errored app may be configured with another app's port, so `errored` apps are started only after all
 * `healthy` apps have started. */
static int start_errored_last(struct client *client, const json_t *healthy, json_t *errored,
                              struct error *err)
{
    int healthy_result = start_apps(client, healthy, true, err);
    if (healthy_result < 0)
        return healthy_result;
    for (size_t i = 0; healthy_result != 0 && i < json_array_size(errored); i++) {
        json_object_set_new(json_array_get(errored, i), "running", json_false());
        terminal_printf(stderr, "drover: %s was errored when it was saved, and is left stopped\n",
                        get_text_member(json_array_get(errored, i), "name"));
    }
    int errored_result = start_apps(client, errored, false, err);
    return errored_result ? errored_result : healthy_result;
}

/* A slot that had no id when its app was saved must not take the id of an app that starts later. */
static void set_next_id(json_t *saved)
{
    json_int_t next_id = 0;
    size_t i, j;
    json_t *app, *id;
    json_array_foreach (saved, i, app)
        json_array_foreach (json_object_get(app, "ids"), j, id)
            next_id = MAX(next_id, MIN(json_integer_value(id), INT32_MAX) + 1);
    json_array_foreach (saved, i, app)
        json_object_set_new(app, "next_id", json_integer(next_id));
}

static int run_resurrect(const struct invocation *invocation, struct error *err)
{
    if (invocation_get_flag(invocation, "no-daemon") && daemon_exec_primary(err) < 0)
        return -err->code;
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_JSON json_t *saved = nullptr;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    if (saved_apps_read(&selection.client.paths, client_get_primary_uid(&selection.client), &saved, err) < 0)
        return error_wrap(err, "nothing was started, and the file is left as it is");
    set_next_id(saved);
    AUTO_JSON json_t *healthy = json_array();
    AUTO_JSON json_t *errored = json_array();
    size_t i;
    json_t *app;
    int status = 0;
    json_array_foreach (saved, i, app) {
        if (find_by_name(selection.apps, get_text_member(app, "name")))
            continue;
        if (saved_app_select_release(app, &selection.client.paths, err) < 0) {
            terminal_printf(stderr, "drover: %s: %s\n", get_text_member(app, "name"), err->text);
            json_object_set_new(app, "running", json_false());
            status = EXIT_FAILURE;
        }
        json_array_append(json_get_bool(app, "errored") ? errored : healthy, app);
    }
    if (json_array_size(healthy) + json_array_size(errored) == 0) {
        terminal_print_progress("No saved app is missing.");
        return 0;
    }
    int result = start_errored_last(&selection.client, healthy, errored, err);
    if (result >= 0 && selection.client.fd >= 0)
        status_refresh_and_print(&selection);
    return result ? result : status;
}

const struct command command_resurrect = {
    .name = "resurrect",
    .usage = "",
    .help = "Start the saved apps that are not registered.",
    .description =
        "The apps start concurrently, from the current contents of their files, or from their last good "
        "release if a later one was rejected. If an app does "
        "not become ready, the command fails but the app is retried, because its database may "
        "start late at boot. An app that was errored when it was saved starts last, and only if "
        "all others are ready, so that it cannot bind one of their ports.",
    .flags =
        (const struct command_flag[]){
            { "no-daemon", .help = "Become the background primary, for a service manager to run." }, {} },
    .run = run_resurrect,
};
