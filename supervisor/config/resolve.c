#include "supervisor/config/resolve.h"

#include <string.h>

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/config/account.h"
#include "supervisor/config/dotenv.h"
#include "supervisor/config/executable.h"
#include "supervisor/config/file_server.h"
#include "supervisor/config/path.h"
#include "supervisor/config/release_directory.h"
#include "supervisor/config/runtime_detection.h"
#include "supervisor/config/settings_types.h"
#include "supervisor/config/shell.h"
#include "supervisor/config/text_file.h"

/* The kernel's limit on one argument or variable. */
constexpr int MAX_EXEC_STRING_LENGTH = 128 * 1024 - 1;

json_t *bytes_to_json(const char *text)
{
    return exit_if_null(json_from_bytes(text, strlen(text)));
}

json_t *string_list_to_json(const struct string_list *list)
{
    json_t *array = exit_if_null(json_array());
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, bytes_to_json(list->items[i]));
    return array;
}

static bool is_true_value(const char *text)
{
    bool is_enabled = false;
    struct error ignored;
    return parse_bool(text, &is_enabled, &ignored) == 0 && is_enabled;
}

static void set_default(struct raw_settings *settings, const char *key, const char *text)
{
    if (!raw_settings_find(settings, key))
        raw_settings_set_unchecked(settings, key, text);
}

static bool is_single_instance(const struct raw_settings *app)
{
    return !raw_settings_find(app, "workers") && !raw_settings_find(app, "spares") &&
           !raw_settings_find(app, "overlap") && !raw_settings_find(app, "schedule");
}

/* ---- Paths */

static void expand_home(struct raw_setting *entry, const struct caller_context *caller)
{
    text_replace(&entry->text, path_expand_home(entry->text, environment_get(caller->env, "HOME")));
}

static void make_absolute(struct raw_setting *entry, const struct caller_context *caller)
{
    expand_home(entry, caller);
    text_replace(&entry->text, path_make_absolute(entry->base_directory, entry->text));
}

static void resolve_socket_path(struct raw_setting *entry, const struct caller_context *caller)
{
    struct address address;
    struct error ignored;
    if (address_parse(entry->text, &address, &ignored) < 0 || !address_get_path(&address))
        return;
    text_replace(&entry->text, text_copy(address_get_path(&address)));
    make_absolute(entry, caller);
}

static int resolve_log_path(struct raw_setting *entry, const struct raw_settings *app, struct error *err)
{
    struct instance_paths paths;
    if (is_word_in_list(entry->text, "NULL off none false")) {
        text_replace(&entry->text, text_copy("/dev/null"));
    } else if (entry->setting->type == &type_optional_path && is_true_value(entry->text)) {
        if (instance_paths_locate(&paths, err) < 0)
            return -err->code;
        const char *merge_logs = raw_settings_get(app, "merge_logs");
        char path[PATH_MAX];
        log_paths_build_combined(paths.log_directory, raw_settings_get(app, "name"),
                                 !merge_logs || is_true_value(merge_logs), path);
        text_replace(&entry->text, text_copy(path));
    }
    return 0;
}

static int resolve_paths(struct raw_settings *settings, const struct caller_context *caller,
                         struct error *err)
{
    for (struct raw_setting *entry = settings->entries; entry < settings->entries + settings->count;
         entry++) {
        const struct setting_type *type = entry->setting->type;
        if (is_word_in_list(entry->setting->key, "out_file error_file log_file") &&
            resolve_log_path(entry, settings, err) < 0)
            return -err->code;
        if (type == &type_watch && is_true_value(entry->text))
            text_replace(&entry->text, text_copy(raw_settings_get(settings, "cwd")));
        if (type->is_path)
            make_absolute(entry, caller);
        else if (type == &type_address || type == &type_addresses)
            resolve_socket_path(entry, caller);
    }
    return 0;
}

static int resolve_cwd(struct raw_settings *app, const struct caller_context *caller, char **directory,
                       struct error *err)
{
    set_default(app, "cwd", app->default_cwd);
    struct raw_setting *cwd = raw_settings_find(app, "cwd");
    make_absolute(cwd, caller);
    if (caller->release_directory)
        release_directory_apply(app, cwd, caller->release_directory);
    *directory = realpath(cwd->text, nullptr);
    if (!*directory)
        return error_sys(err, "cwd %s", cwd->text);
    return path_is_directory(*directory) ? 0
                                         : error_set(err, ENOTDIR, "cwd %s is not a directory", cwd->text);
}

/* ---- Variables */

static int load_env_file(struct raw_setting *entry, const char *cwd, json_t *env, struct error *err)
{
    bool is_in_cwd = !path_has_file(entry->base_directory, entry->text) && path_has_file(cwd, entry->text);
    text_replace(&entry->text, path_make_absolute(is_in_cwd ? cwd : entry->base_directory, entry->text));
    AUTO_BUFFER struct buffer text = {};
    AUTO_STRING_LIST struct string_list variables = {};
    if (text_file_read(entry->text, &text, err) < 0 ||
        dotenv_parse(text.data, entry->text, &variables, err) < 0)
        return error_wrap(err, "env_file");
    for (size_t i = 0; i < variables.count; i++)
        environment_assign(env, variables.items[i]);
    return 0;
}

static void set_port(const struct raw_settings *app, json_t *env)
{
    for (const struct raw_setting *entry = raw_settings_find(app, "listen"); entry;
         entry = raw_settings_find_next(app, entry)) {
        struct address address;
        struct error ignored;
        if (address_parse(entry->text, &address, &ignored) == 0 && address_get_port(&address)) {
            AUTO_FREE char *port = text_printf("%u", address_get_port(&address));
            environment_set(env, "PORT", port);
            return;
        }
    }
}

/* Each step overrides the variables of the previous ones. */
static int set_variables(struct raw_settings *app, const struct caller_context *caller,
                         const struct lookup_context *lookup, struct error *err)
{
    for (struct raw_setting *entry = raw_settings_find(app, "env_file"); entry;
         entry = raw_settings_find_next(app, entry)) {
        expand_home(entry, caller);
        if (load_env_file(entry, raw_settings_get(app, "cwd"), lookup->env, err) < 0)
            return -err->code;
    }
    environment_set(lookup->env, "PWD", lookup->cwd);
    set_port(app, lookup->env);
    if (raw_settings_find(app, "threadpool_size"))
        environment_set(lookup->env, "UV_THREADPOOL_SIZE", raw_settings_get(app, "threadpool_size"));
    for (const struct raw_setting *entry = raw_settings_find(app, "env"); entry;
         entry = raw_settings_find_next(app, entry))
        environment_assign(lookup->env, entry->text);
    environment_repair_path(lookup->env, lookup->warnings);
    return 0;
}

/* Sets the variables that apps written for PM2 read, unless the user has set them. */
static void set_pm2_variables(const struct raw_settings *app, const struct executable *exec, json_t *env)
{
    const char *workers = raw_settings_get(app, "workers"), *namespace = raw_settings_get(app, "namespace");
    const char *overlap = raw_settings_get(app, "overlap");
    bool is_fork_mode =
        is_single_instance(app) || (overlap && !is_true_value(overlap) && strcasecmp(overlap, "auto") != 0);
    struct worker_range range = { 1, 1 };
    struct error ignored;
    if (workers)
        (void)parse_workers(workers, &range, &ignored);
    AUTO_FREE char *count = text_printf("%d", range.min);
    const char *const variables[][2] = {
        { "name", raw_settings_get(app, "name") },
        { "namespace", namespace ? namespace : setting_find("namespace")->default_value },
        { "exec_mode", is_fork_mode ? "fork_mode" : "cluster_mode" },
        { "instances", count },
        { "pm_cwd", raw_settings_get(app, "cwd") },
        { "pm_exec_path", exec->script },
    };
    for (size_t i = 0; i < countof(variables); i++)
        if (variables[i][1] && !environment_get(env, variables[i][0]))
            environment_set(env, variables[i][0], variables[i][1]);
}

static json_t *inherit_environment(const struct raw_settings *app, const struct caller_context *caller)
{
    AUTO_STRING_LIST struct string_list variables = {};
    environment_to_list(caller->env, &variables);
    json_t *env = environment_inherit(&variables);
    /* If the caller is a worker, the variables that identify its app must not be inherited. */
    static const char *const identity_variables[] = {
        "name",   "namespace",    "exec_mode",       "instances",
        "pm_cwd", "pm_exec_path", "pm_out_log_path", "pm_err_log_path"
    };
    for (size_t i = 0; i < countof(identity_variables); i++)
        json_object_del(env, identity_variables[i]);
    for (const struct raw_setting *entry = raw_settings_find(app, "filter_env"); entry;
         entry = raw_settings_find_next(app, entry))
        environment_filter(env, entry->text);
    return env;
}

/* ---- The command */

static int find_program(struct raw_settings *app, const struct caller_context *caller,
                        struct executable *exec, struct error *err)
{
    struct raw_setting *command = raw_settings_find(app, "command"),
                       *interpreter = raw_settings_find(app, "interpreter");
    if (interpreter)
        expand_home(interpreter, caller);
    exec->interpreter = raw_settings_get(app, "interpreter");
    exec->interpreter_args = raw_settings_get(app, "interpreter_args");
    exec->has_source_maps = is_true_value(raw_settings_get(app, "source_map_support") ?: "false");

    /* A command that names a file is one word, even if it contains spaces or shell syntax. */
    AUTO_FREE char *file = lookup_find_file(exec->lookup, command->text);
    bool is_in_base_directory =
        !file && path_has_file(command->base_directory, command->text) && strchr(command->text, '.');
    AUTO_FREE char *base_path =
        is_in_base_directory ? path_make_absolute(command->base_directory, command->text) : nullptr;
    struct buffer line = {};
    if (file || is_in_base_directory)
        shell_append_word(&line, is_in_base_directory ? base_path : command->text);
    else
        buffer_puts(&line, command->text);
    for (size_t i = 0; i < caller->args.count; i++)
        shell_append_word(&line, caller->args.items[i]);
    text_replace(&command->text, text_take(&line));
    return executable_resolve(exec, command->text, err);
}

static int apply_derived_defaults(struct raw_settings *app, const struct executable *exec, struct error *err)
{
    const char *runtime = raw_settings_get(app, "runtime");
    if (!runtime || strcasecmp(runtime, "auto") == 0) {
        AUTO_STRING_LIST struct string_list words = {};
        string_list_push(&words, is_node_program(exec->argv.items[0]) ? exec->argv.items[0] : exec->program);
        string_list_extend(&words, &exec->argv, 1);
        raw_settings_set_unchecked(
            app, "runtime",
            type_runtime.choices[runtime_detect_from_words(exec->lookup, words.items, words.count)]);
    }
    if (raw_settings_find(app, "schedule")) {
        set_default(app, "adopt", "false");
        set_default(app, "autorestart", "false");
    }
    if (strcmp(exec->argv.items[0], FILE_SERVER_PROGRAM) == 0) {
        /* It has no state, so its workers may overlap, and it follows a `current` symlink in its cwd. */
        if (is_single_instance(app))
            raw_settings_set_unchecked(app, "workers", "1");
        environment_set(exec->lookup->env, "PWD", raw_settings_get(app, "cwd"));
    }
    /* Python buffers its output to a pipe. The command line is searched too, because a shell may start
     * Python. */
    bool is_python = strstr(path_get_basename(exec->program), "python") ||
                     strstr(raw_settings_get(app, "command"), "python");
    if (is_python && !environment_get(exec->lookup->env, "PYTHONUNBUFFERED"))
        environment_set(exec->lookup->env, "PYTHONUNBUFFERED", "1");
    if (!raw_settings_find(app, "name") &&
        raw_settings_set(app, "name", *exec->default_name ? exec->default_name : "app", "/", err) < 0)
        return error_wrap(err, "give the app a name");
    return 0;
}

/* ---- JSON */

/* Variables are stored only in the definition's "env", so that they are not duplicated or shown in
 * reports. */
static json_t *settings_to_json(const struct raw_settings *settings)
{
    json_t *json = exit_if_null(json_object());
    for (const struct raw_setting *entry = settings->entries; entry < settings->entries + settings->count;
         entry++) {
        const char *key = entry->setting->key;
        if (is_word_in_list(key, "name env"))
            continue;
        if (!json_object_get(json, key))
            json_object_set_new(
                json, key, entry->setting->type->is_repeatable ? json_array() : bytes_to_json(entry->text));
        if (entry->setting->type->is_repeatable)
            json_array_append_new(json_object_get(json, key), bytes_to_json(entry->text));
    }
    return json;
}

static int check_lengths(const struct string_list *list, const char *item_type, struct error *err)
{
    for (size_t i = 0; i < list->count; i++)
        if (strlen(list->items[i]) > MAX_EXEC_STRING_LENGTH)
            return error_set(err, E2BIG, "the %s %.*s is longer than the kernel's limit of %d bytes",
                             item_type, (int)MIN(strcspn(list->items[i], "="), 40), list->items[i],
                             MAX_EXEC_STRING_LENGTH);
    return 0;
}

static int fill_definition(const struct raw_settings *app, const struct executable *exec, json_t *definition,
                           struct error *err)
{
    AUTO_STRING_LIST struct string_list variables = {};
    environment_to_list(exec->lookup->env, &variables);
    if (check_lengths(&variables, "variable", err) < 0 || check_lengths(&exec->argv, "argument", err) < 0)
        return -err->code;
    if (json_object_set_new(definition, "name", json_string(raw_settings_get(app, "name"))) < 0)
        return error_set(err, EILSEQ, "the app's name is not UTF-8");
    json_object_set_new(definition, "settings", settings_to_json(app));
    json_object_set_new(definition, "program", bytes_to_json(exec->program));
    json_object_set_new(definition, "argv", string_list_to_json(&exec->argv));
    json_object_set_new(definition, "script", bytes_to_json(exec->script));
    json_object_set_new(definition, "directory", bytes_to_json(exec->lookup->cwd));
    json_object_set_new(definition, "env", string_list_to_json(&variables));
    if (is_single_instance(app))
        json_object_set_new(definition, "single_instance", json_true());
    if (app->is_from_pm2_file)
        json_object_set_new(definition, "from_pm2_file", json_true());
    return 0;
}

int resolve_app(struct raw_settings *app, const struct caller_context *caller, json_t **definition,
                struct string_list *warnings, struct error *err)
{
    if (!raw_settings_find(app, "command"))
        return error_set(err, EINVAL, "it has no command");
    AUTO_FREE char *directory = nullptr;
    if (resolve_cwd(app, caller, &directory, err) < 0)
        return -err->code;
    AUTO_FREE char *base_directory = text_copy(raw_settings_find(app, "command")->base_directory);
    AUTO_JSON json_t *json = exit_if_null(json_object());
    AUTO_JSON json_t *env = inherit_environment(app, caller);
    const struct lookup_context lookup = { directory, base_directory, env, warnings };
    AUTO_EXECUTABLE struct executable exec = { &lookup, .is_from_pm2_file = app->is_from_pm2_file };
    if (account_resolve_user(app, json, env, err) < 0 || set_variables(app, caller, &lookup, err) < 0 ||
        find_program(app, caller, &exec, err) < 0 || apply_derived_defaults(app, &exec, err) < 0 ||
        resolve_paths(app, caller, err) < 0)
        return -err->code;
    set_pm2_variables(app, &exec, env);
    if (fill_definition(app, &exec, json, err) < 0)
        return -err->code;
    *definition = json_incref(json);
    return 0;
}

int resolve_primary(struct raw_settings *primary, const struct caller_context *caller, json_t **result,
                    struct error *err)
{
    if (resolve_paths(primary, caller, err) < 0)
        return -err->code;
    AUTO_JSON json_t *json = settings_to_json(primary);
    if (account_resolve_group(primary, "control_group", json, "control_gid", err) < 0)
        return -err->code;
    *result = json_incref(json);
    return 0;
}
