/* `drover start`, `reload` and `restart`: the commands that send app definitions to the primary. */
#include <string.h>
#include <sys/stat.h>

#include "supervisor/cli/commands.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/cli/daemon_launcher.h"
#include "supervisor/cli/followup_flags.h"
#include "supervisor/cli/status.h"
#include "supervisor/cli/worker_replacement.h"
#include "supervisor/client/format.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/config/config_source.h"

extern const struct command command_run;

static int run_and_print_status(struct selection *selection, json_t *request, struct error *err)
{
    int result = client_run_operation(&selection->client, request, err);
    if (result == 0)
        status_refresh_and_print(selection);
    return result;
}

static int apply_config(struct selection *selection, json_t *resolved_configs, const char *update_mode,
                        struct error *err)
{
    if (daemon_connect(&selection->client, err) < 0)
        return -err->code;
    json_t *request =
        json_pack("{ss sO ss}", "do", "apply", "plan", resolved_configs, "renewal", update_mode);
    return run_and_print_status(selection, request, err);
}

/* ---- Registered apps */

static int apply_flags_to_source(json_t *source, const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *env = config_source_capture_environment();
    if (invocation_get_flag(invocation, "update-env") &&
        config_source_merge_environment(source, env, err) < 0)
        return -err->code;
    for (size_t i = 0; i < invocation->settings.count; i++) {
        const char *pair = invocation->settings.items[i], *equals = strchr(pair, '=');
        AUTO_FREE char *key = strndup(pair, (size_t)(equals - pair));
        if (!key)
            return error_no_memory(err);
        if (config_source_override(source, key, equals + 1, err) < 0)
            return error_set(err, EUSAGE, "%s", err->text);
    }
    return 0;
}

/* The flags are added to each app's stored source, so that later reloads keep them. */
static int update_with_settings(struct selection *selection, const struct invocation *invocation,
                                const char *update_mode, struct error *err)
{
    AUTO_JSON json_t *sources = nullptr;
    AUTO_JSON json_t *resolved_configs = json_array();
    if (selection_require_primary(selection, err) < 0 ||
        fetch_config_sources(&selection->client, &sources, err) < 0)
        return -err->code;
    const char *new_name = invocation_get_setting(invocation, "name");
    size_t i;
    const json_t *stored;
    json_array_foreach (sources, i, stored) {
        const char *name = get_text_member(stored, "name");
        if (!find_by_name(selection->apps, name))
            continue;
        if (new_name && strcmp(new_name, name) != 0)
            return error_set(err, EINVAL, "an app cannot be renamed: delete %s and start it as %s", name,
                             new_name);
        json_t *source = json_object_get(stored, "source");
        if (apply_flags_to_source(source, invocation, err) < 0 ||
            resolve_single_app(source, name, resolved_configs, err) < 0)
            return -err->code;
    }
    return apply_config(selection, resolved_configs, update_mode, err);
}

static json_t *build_refresh_request(const struct invocation *invocation, const char *update_mode)
{
    json_t *env =
        invocation_get_flag(invocation, "update-env") ? config_source_capture_environment() : nullptr;
    return json_pack("{ss ss so*}", "do", "refresh", "renewal", update_mode, "env", env);
}

static bool is_stopped_or_errored(const json_t *app)
{
    return strcmp(get_text_member(app, "state"), "stopped") == 0 ||
           strcmp(get_text_member(app, "state"), "errored") == 0;
}

static int update_apps(struct selection *selection, const struct invocation *invocation,
                       const char *update_mode, struct error *err)
{
    if (invocation->settings.count > 0)
        return update_with_settings(selection, invocation, update_mode, err);
    return selection_run_operation(selection, build_refresh_request(invocation, update_mode),
                                   strcmp(update_mode, "restart") == 0 ? "restarted" : "reloaded", err);
}

/* Moves the running apps of which only some workers are selected from `apps` to a new array. */
static json_t *extract_partially_selected(json_t *apps)
{
    json_t *extracted = json_array();
    for (size_t i = json_array_size(apps); i-- > 0;) {
        json_t *app = json_array_get(apps, i);
        if (!targets_has_all_slots(app) && !is_stopped_or_errored(app) &&
            json_array_insert(extracted, 0, app) == 0)
            json_array_remove(apps, i);
    }
    return extracted;
}

static int update_registered_apps(struct selection *selection, const struct invocation *invocation,
                                  const char *update_mode, bool allows_partial_update, struct error *err)
{
    if (invocation->trailing_args.count > 0)
        return error_set(
            err, EUSAGE,
            "an existing app's arguments cannot be changed: delete it and start it with the new ones");
    if (selection_select_apps(selection, invocation->argv, invocation->argc, err) < 0)
        return -err->code;
    AUTO_JSON json_t *partial_apps =
        allows_partial_update ? extract_partially_selected(selection->apps) : nullptr;
    if (json_array_size(partial_apps) == 0)
        return update_apps(selection, invocation, update_mode, err);
    int result =
        json_array_size(selection->apps) > 0 ? update_apps(selection, invocation, update_mode, err) : 0;
    if (result != 0)
        return result;
    json_decref(selection->apps);
    selection->apps = json_incref(partial_apps);
    if (invocation->settings.count == 0 && !invocation_get_flag(invocation, "update-env"))
        return replace_workers(selection, err);
    terminal_print_progress(
        "Settings and environment variables apply to a whole app, so all its workers are reloaded.");
    return update_apps(selection, invocation, "reload", err);
}

/* ---- Files */

static int update_from_file(struct selection *selection, const struct invocation *invocation,
                            const char *update_mode, bool should_update_env, struct error *err)
{
    AUTO_JSON json_t *new_source = nullptr;
    AUTO_JSON json_t *sources = nullptr;
    AUTO_JSON json_t *resolved_configs = json_array();
    if (config_source_from_invocation(invocation, &new_source, err) < 0 ||
        (selection->client.fd >= 0 && fetch_config_sources(&selection->client, &sources, err) < 0) ||
        resolve_for_redeploy(new_source, sources, !should_update_env, resolved_configs, err) < 0)
        return -err->code;
    return apply_config(selection, resolved_configs, update_mode, err);
}

static bool has_running_app(const struct selection *selection, const json_t *resolved_config)
{
    size_t i;
    const json_t *definition;
    json_array_foreach (json_object_get(resolved_config, "apps"), i, definition) {
        const json_t *app = find_by_name(selection->apps, get_text_member(definition, "name"));
        if (app && !is_stopped_or_errored(app))
            return true;
    }
    return false;
}

/* ---- Programs */

static int assign_unique_name(const struct selection *selection, json_t *resolved_config, const char *name,
                              struct error *err)
{
    for (int number = 2;; number++) {
        AUTO_JSON json_t *unique_name = json_sprintf("%s-%d", name, number);
        if (!unique_name)
            return error_no_memory(err);
        if (!find_by_name(selection->apps, json_string_value(unique_name)))
            return resolved_config_override(resolved_config, "name", json_string_value(unique_name), err);
    }
}

/* Returns 1 if the app `name` was started with the command line and directory of `source`, 0 if it was not,
 * or a negative errno. */
static int has_same_command(struct selection *selection, const char *name, const json_t *source,
                            struct error *err)
{
    static const char *const keys[] = { "command", "args", "cwd" };
    AUTO_JSON json_t *sources = nullptr;
    if (fetch_config_sources(&selection->client, &sources, err) < 0)
        return -err->code;
    const json_t *stored = json_object_get(find_by_name(sources, name), "source");
    for (size_t i = 0; i < countof(keys); i++)
        if (!json_equal(json_object_get(stored, keys[i]), json_object_get(source, keys[i])))
            return 0;
    return 1;
}

/* Whether the command line names only the script of `existing`, with no arguments and no other setting. */
static bool names_only_script(const struct invocation *invocation, const json_t *existing,
                              const json_t *requested)
{
    return invocation->argc == 1 && invocation->trailing_args.count == 0 &&
           !strpbrk(invocation->argv[0], " \t") &&
           invocation->settings.count == (invocation_get_setting(invocation, "name") ? 1 : 0) &&
           strcmp(get_text_member(existing, "script"), get_text_member(requested, "script")) == 0;
}

/* A different program is refused, because default names such as `server` often collide. */
static int reload_running_program(struct selection *selection, const struct invocation *invocation,
                                  json_t *existing, const json_t *resolved_config, struct error *err)
{
    const char *name = get_text_member(existing, "name");
    int is_same_app =
        names_only_script(invocation, existing, json_array_get(json_object_get(resolved_config, "apps"), 0))
            ? 1
            : has_same_command(selection, name, json_object_get(resolved_config, "source"), err);
    if (is_same_app < 0)
        return is_same_app;
    if (!is_same_app)
        return error_set(
            err, EEXIST,
            "an app named %s is already running another command: `drover reload %s` updates it, and "
            "--name or --force starts another",
            name, name);
    json_t *apps = json_pack("[O]", existing);
    json_decref(selection->apps);
    selection->apps = apps;
    return update_apps(selection, invocation, "reload", err);
}

static int start_program(struct selection *selection, const struct invocation *invocation,
                         json_t *resolved_config, struct error *err)
{
    const json_t *requested = json_array_get(json_object_get(resolved_config, "apps"), 0);
    json_t *existing = find_by_name(selection->apps, get_text_member(requested, "name"));
    const char *name = get_text_member(existing, "name");
    if (existing && !is_stopped_or_errored(existing)) {
        if (!invocation_get_flag(invocation, "force"))
            return reload_running_program(selection, invocation, existing, resolved_config, err);
        if (assign_unique_name(selection, resolved_config, name, err) < 0)
            return -err->code;
    }
    /* The script of a stopped app, with no other arguments, restarts that app with its stored flags. */
    if (strcmp(get_text_member(existing, "state"), "stopped") == 0 &&
        names_only_script(invocation, existing, requested)) {
        json_t *request = build_refresh_request(invocation, "restart");
        json_object_set_new(request, "apps", json_pack("[s]", name));
        return run_and_print_status(selection, request, err);
    }
    return apply_config(selection, resolved_config, "nothing", err);
}

/* ---- Commands */

static bool has_registered_targets(const struct selection *selection, const struct invocation *invocation)
{
    const char *name = invocation_get_setting(invocation, "name");
    struct stat file;
    if (!targets_are_names(selection->report, invocation->argv, invocation->argc) ||
        invocation->trailing_args.count > 0 || invocation_get_flag(invocation, "force") ||
        (name && strcmp(name, invocation->argv[0]) != 0))
        return false;
    /* An app may be named after its program. If that file exists, the argument refers to the program. */
    return stat(invocation->argv[0], &file) < 0 || !S_ISREG(file.st_mode);
}

static int run_start(const struct invocation *invocation, struct error *err)
{
    if (invocation_get_flag(invocation, "no-daemon"))
        return command_run.run(invocation, err);
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    if (has_registered_targets(&selection, invocation))
        return update_registered_apps(&selection, invocation, "reload", true, err);
    AUTO_JSON json_t *source = nullptr;
    AUTO_JSON json_t *resolved_config = nullptr;
    if (config_source_from_invocation(invocation, &source, err) < 0 ||
        config_source_resolve(source, &resolved_config, err) < 0)
        return -err->code;
    if (json_object_get(source, "file") && has_running_app(&selection, resolved_config))
        return update_from_file(&selection, invocation, "reload", true, err);
    resolved_config_print_warnings(resolved_config);
    if (json_object_get(source, "file"))
        return apply_config(&selection, resolved_config, "restart", err);
    return start_program(&selection, invocation, resolved_config, err);
}

static int run_update_command(const struct invocation *invocation, const char *update_mode, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    if (invocation->argc == 0) {
        if (invocation->settings.count > 0)
            return error_set(err, EUSAGE, "name the apps that those flags are for");
        if (selection_require_primary(&selection, err) < 0)
            return -err->code;
        return client_run_operation(&selection.client, build_refresh_request(invocation, update_mode), err);
    }
    if (invocation->argc == 1 && !targets_are_names(selection.report, invocation->argv, 1) &&
        target_is_config(invocation->argv[0]))
        return update_from_file(&selection, invocation, update_mode,
                                invocation_get_flag(invocation, "update-env"), err);
    return update_registered_apps(&selection, invocation, update_mode, strcmp(update_mode, "restart") == 0,
                                  err);
}

static int run_reload(const struct invocation *invocation, struct error *err)
{
    return run_update_command(invocation, "reload", err);
}

static int run_restart(const struct invocation *invocation, struct error *err)
{
    return run_update_command(invocation, "restart", err);
}

#define UPDATE_ENV_FLAG { "update-env", 'a', .help = "Merge this command's environment into the stored one." }

static const struct command_flag update_flags[] = { UPDATE_ENV_FLAG, ATTACH_FLAG, { "force", 'f' }, {} };

const struct command command_start = {
    .name = "start",
    .usage = "[FILE|PROGRAM|APP] [flags] [-- ARGS]",
    .help = "Start apps under the background primary, and wait until they are ready.",
    .description =
        "It takes an INI file, a PM2 file, a script, a program or a quoted command line; by default "
        "drover.ini or ecosystem.config.js. The primary is started if none is running. An app that does not "
        "become ready is left errored, and the command fails with its stderr. The running apps "
        "of a file are reloaded, with this command's environment merged into theirs. So is a running app "
        "that is given by "
        "name or by the same command line, but it keeps its environment unless `--update-env` is given.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "force", 'f', .help = "If the name is taken, start another app as NAME-2." },
            UPDATE_ENV_FLAG,
            ATTACH_FLAG,
            WRITE_FLAG,
            { "no-daemon", .help = "Stay in the foreground, as `drover run` does." },
            {},
        },
    .takes_settings = true,
    .run = run_start,
};

const struct command command_reload = {
    .name = "reload",
    .aliases = "gracefulReload",
    .usage = "[APP...|FILE]",
    .help = "Move to new code and config without losing a request.",
    .description =
        "Each new worker is ready before an old one drains. If the first fails its probation, the old "
        "ones keep serving and the command fails with the reason. Config files are read again. The "
        "stored environment and earlier flags stay, and settings given as flags are added to them. "
        "With a file, its missing apps are started. With no target it is equivalent to SIGHUP.",
    .max_args = -1,
    .flags = update_flags,
    .takes_settings = true,
    .run = run_reload,
};

const struct command command_restart = {
    .name = "restart",
    .usage = "APP...|FILE",
    .help = "Stop apps, then start them again.",
    .description = "It takes the same arguments as reload, but keeps no old worker for a rollback. Use it "
                   "when the port that an "
                   "app listens on has changed in its code. The id of one of several workers replaces only "
                   "that worker, starting the replacement first, with the release that the other workers "
                   "run; with new settings or `--update-env`, its "
                   "app is reloaded.",
    .min_args = 1,
    .max_args = -1,
    .flags = update_flags,
    .takes_settings = true,
    .run = run_restart,
};

const struct command command_start_or_reload = {
    .name = "startOrReload",
    .aliases = "startOrGracefulReload start-or-reload",
    .usage = "FILE",
    .help = "Deploy a file: start its missing apps and reload the others.",
    .min_args = 1,
    .max_args = 1,
    .flags = update_flags,
    .takes_settings = true,
    .run = run_reload,
};

const struct command command_start_or_restart = {
    .name = "startOrRestart",
    .aliases = "start-or-restart",
    .usage = "FILE",
    .help = "Start a file's missing apps and restart the others.",
    .min_args = 1,
    .max_args = 1,
    .flags = update_flags,
    .takes_settings = true,
    .run = run_restart,
};
