/* Converts a PM2 app's command, working directory, interpreter and exec_mode. */
#include <string.h>

#include "supervisor/config/executable.h"
#include "supervisor/config/file_server.h"
#include "supervisor/config/path.h"
#include "supervisor/config/pm2_app.h"
#include "supervisor/config/runtime_detection.h"
#include "supervisor/config/shell.h"

/* Splits as PM2 does: quotes are removed only from a word that is entirely quoted. */
static void split_words(const char *text, struct string_list *words)
{
    while (*(text += strspn(text, " \t\n"))) {
        const char *end = text, *close = nullptr;
        for (; *end && !strchr(" \t\n", *end); end++) {
            const char *match = strchr("\"'", *end) ? strchr(end + 1, *end) : nullptr;
            close = end == text ? match : close;
            end = match ? match : end;
        }
        bool is_quoted = close && close + 1 == end;
        exit_if_null(string_list_add_bytes(words, text + is_quoted, end - text - (is_quoted ? 2 : 0))
                         ? words
                         : nullptr);
        text = end;
    }
}

static void append_words(const struct pm2_app *app, const char *key, struct buffer *line)
{
    const json_t *value = json_object_get(app->keys, key);
    AUTO_FREE char *text = json_is_array(value) ? nullptr : pm2_get_key_text(app, key);
    AUTO_STRING_LIST struct string_list words = {};
    split_words(text ? text : "", &words);
    for (size_t i = 0; i < json_array_size(value); i++) {
        AUTO_FREE char *word = pm2_value_to_text(json_array_get(value, i));
        if (!json_is_null(json_array_get(value, i)))
            string_list_push(&words, word);
    }
    for (size_t i = 0; i < words.count; i++)
        shell_append_word(line, words.items[i]);
}

/* As in PM2, a relative cwd is resolved against the caller's directory, unless the directory or script
 * exists only relative to the file. */
static char *find_cwd(const struct pm2_app *app, const char *script)
{
    AUTO_FREE char *configured_cwd = pm2_get_key_text(app, "cwd");
    AUTO_FREE char *relative = path_expand_home(configured_cwd ? configured_cwd : ".",
                                                environment_get(app->file->caller->env, "HOME"));
    AUTO_FREE char *from_caller = path_make_absolute(app->file->caller->cwd, relative);
    AUTO_FREE char *from_file = path_make_absolute(app->settings->default_cwd, relative);
    AUTO_FREE char *program = exit_if_null(strndup(script, strcspn(script, " \t")));
    if (is_word_in_list(program, "npm yarn pnpm"))
        script = "package.json";
    bool is_relative_to_file = (!path_is_directory(from_caller) && path_is_directory(from_file)) ||
                               (!path_has_file(from_caller, script) && path_has_file(from_file, script));
    return text_copy(is_relative_to_file ? from_file : from_caller);
}

static int set_name(const struct pm2_app *app, const char *program, struct error *err)
{
    AUTO_FREE char *name = pm2_get_key_text(app, "name");
    if (!name)
        name = executable_get_default_name(program);
    if (app->file->env_name && pm2_is_key_enabled(app, "append_env_to_name"))
        text_replace(&name, text_printf("%s-%s", name, app->file->env_name));
    if (strchr(name, '/')) {
        for (char *cursor = name; (cursor = strchr(cursor, '/'));)
            *cursor = '-';
        pm2_warn(app, "a name cannot contain a slash, so it is called %s", name);
    }
    return raw_settings_set(app->settings, "name", name, "/", err);
}

static int set_command(const struct pm2_app *app, const struct lookup_context *lookup, const char *script,
                       struct error *err)
{
    bool is_line = strpbrk(script, " \t\n") && !path_has_file(lookup->cwd, script);
    AUTO_BUFFER struct buffer command = {}, bash_command = {};
    AUTO_SHELL_LINE struct shell_line line = {};
    AUTO_FREE char *path = path_expand_home(script, environment_get(lookup->env, "HOME"));
    if (is_line && shell_parse(script, &line, err) < 0)
        return error_wrap(err, "script");
    if (is_line)
        buffer_puts(&command, script);
    else
        shell_append_word(&command, path);
    append_words(app, "args", &command);
    if (line.needs_shell) {
        buffer_puts(&bash_command, "bash -c");
        shell_append_word(&bash_command, buffer_get_text(&command));
    }
    if (set_name(app, line.last_command_end > 0 ? line.words.items[line.last_command_start] : script, err) <
        0)
        return -err->code;
    raw_settings_set_unchecked(app->settings, "command",
                               buffer_get_text(line.needs_shell ? &bash_command : &command));
    raw_settings_set_unchecked(app->settings, "cwd", lookup->cwd);
    return 0;
}

static bool runs_javascript(const char *interpreter)
{
    return is_node_program(interpreter) ||
           is_word_in_list(path_get_basename(interpreter), "tsx ts-node babel-node bun");
}

static bool is_node_script(const char *script)
{
    return path_has_extension(script, "js cjs mjs");
}

/* Without exec_mode, PM2 uses cluster mode for a Node app that sets `instances`. */
static int select_exec_mode(const struct pm2_app *app, const struct lookup_context *lookup,
                            const char *script, bool *is_cluster, struct error *err)
{
    AUTO_FREE char *mode = pm2_get_key_text(app, "exec_mode");
    AUTO_FREE char *interpreter = pm2_get_key_text(app, "interpreter");
    if (mode && !is_word_in_list(mode, "fork fork_mode cluster cluster_mode"))
        return error_set(err, EINVAL, "exec_mode: \"%s\" is not fork or cluster", mode);
    if (pm2_is_key_enabled(app, "execute_command") || (!mode && !json_object_get(app->keys, "instances")))
        *is_cluster = false;
    else if (mode)
        *is_cluster = text_starts_with(mode, "cluster");
    else if (interpreter && strcmp(interpreter, "none") != 0)
        *is_cluster = runs_javascript(interpreter) || text_starts_with(interpreter, "node@");
    else
        *is_cluster =
            is_node_script(script) || path_has_extension(script, "ts tsx") ||
            runtime_detect_from_line(lookup, raw_settings_get(app->settings, "command")) == RUNTIME_NODE;
    return 0;
}

/* Whether `script` is a file whose #! line names node, as those in node_modules/.bin are. */
static bool has_node_shebang(const struct lookup_context *lookup, const char *script)
{
    AUTO_FREE char *path = path_make_absolute(lookup->cwd, script);
    AUTO_STRING_LIST struct string_list words = {};
    return read_shebang_words(path, &words) && is_node_program(words.items[0]);
}

/* In cluster mode PM2 runs the script with node, whatever `interpreter` says. drover keeps an interpreter
 * that can run the script as an app. */
static bool is_interpreter_ignored(const struct pm2_app *app, const struct lookup_context *lookup,
                                   const char *script, const char *interpreter)
{
    if (is_node_script(script))
        return !runs_javascript(interpreter);
    return json_object_get(app->keys, "exec_mode") && !*path_get_extension(script) &&
           has_node_shebang(lookup, script) && !is_node_program(interpreter) &&
           !is_word_in_list(path_get_basename(interpreter), "bun none");
}

static void set_interpreter(const struct pm2_app *app, const struct lookup_context *lookup,
                            const char *script, bool is_cluster)
{
    AUTO_FREE char *interpreter = pm2_get_key_text(app, "interpreter");
    if (interpreter && text_starts_with(interpreter, "node@"))
        pm2_warn(app, "interpreter %s is ignored; give the path of that node", interpreter);
    else if (interpreter && is_cluster && is_interpreter_ignored(app, lookup, script, interpreter))
        pm2_warn(app, "interpreter %s is ignored in cluster mode, as in PM2", interpreter);
    else if (interpreter)
        raw_settings_set_unchecked(app->settings, "interpreter", interpreter);
    /* Otherwise a script called ts-node or tsx would count as an interpreter, and get node_args itself. */
    if (!raw_settings_find(app->settings, "interpreter") && pm2_is_key_enabled(app, "node_args") &&
        !*path_get_extension(script) && has_node_shebang(lookup, script))
        raw_settings_set_unchecked(app->settings, "interpreter", "node");
}

/* As in PM2, node_args go to node in cluster mode, and to the interpreter in fork mode. */
static void set_interpreter_args(const struct pm2_app *app, const struct lookup_context *lookup,
                                 bool is_cluster)
{
    const char *interpreter = raw_settings_get(app->settings, "interpreter") ?: "";
    AUTO_BUFFER struct buffer words = {}, line = {};
    append_words(app, "node_args", &words);
    if (words.length == 0)
        return;
    /* ts-node rejects node's flags. tsx and babel-node pass them to the node that they start. */
    bool needs_node = is_cluster && json_object_get(app->keys, "exec_mode") &&
                      strcmp(path_get_basename(interpreter), "ts-node") == 0;
    AUTO_FREE char *ts_node = needs_node ? lookup_find_program(lookup, interpreter) : nullptr;
    if (ts_node && has_node_shebang(lookup, ts_node)) {
        buffer_printf(&line, "node %s", buffer_get_text(&words));
        shell_append_word(&line, ts_node);
        raw_settings_set_unchecked(app->settings, "interpreter", buffer_get_text(&line));
    } else if (!is_cluster && strcmp(interpreter, "none") == 0) {
        pm2_warn(app, "node_args is ignored with interpreter none, as in PM2");
    } else {
        raw_settings_set_unchecked(app->settings, "interpreter_args", buffer_get_text(&words));
    }
}

static void set_source_maps(const struct pm2_app *app, const struct lookup_context *lookup,
                            const char *script)
{
    AUTO_FREE char *source_map_path = text_printf("%s.map", script);
    bool has_source_maps = json_object_get(app->keys, "source_map_support")
                               ? pm2_is_key_enabled(app, "source_map_support")
                               : path_has_file(lookup->cwd, source_map_path);
    if (has_source_maps && !pm2_is_key_enabled(app, "disable_source_map_support"))
        raw_settings_set_unchecked(app->settings, "source_map_support", "true");
}

void pm2_set_fork_mode(struct raw_settings *settings)
{
    raw_settings_set_unchecked(settings, "overlap", "false");
    raw_settings_set_unchecked(settings, "adopt", "false");
}

static int set_workers(const struct pm2_app *app, bool is_cluster, struct error *err)
{
    AUTO_FREE char *instances = pm2_get_key_text(app, "instances");
    bool is_per_cpu = instances && strtol(instances, nullptr, 10) == 0;
    if (is_per_cpu && !is_word_in_list(instances, "0 max MAX auto"))
        pm2_warn(app, "instances: \"%s\" is not a number, so it means one for each CPU, as in PM2",
                 instances);
    if (instances && strcmp(instances, "1") != 0 &&
        raw_settings_set(app->settings, "workers", is_per_cpu ? "auto" : instances, "/", err) < 0)
        return -err->code;
    if (!is_cluster)
        pm2_set_fork_mode(app->settings);
    else if (!raw_settings_find(app->settings, "workers"))
        raw_settings_set_unchecked(app->settings, "workers", "1");
    bool is_explicit_cluster = is_cluster && json_object_get(app->keys, "exec_mode");
    if (!json_object_get(app->keys, "merge_logs") && (is_explicit_cluster || (instances && !is_per_cpu)))
        raw_settings_set_unchecked(app->settings, "merge_logs", "false");
    return 0;
}

static bool has_port_conflict(const struct pm2_app *app)
{
    AUTO_FREE char *instances = pm2_get_key_text(app, "instances");
    return instances && strcmp(instances, "1") != 0 && !json_object_get(app->keys, "increment_var") &&
           (json_object_get(app->keys, "port") || json_object_get(json_object_get(app->keys, "env"), "PORT"));
}

int pm2_convert_program(const struct pm2_app *app, struct error *err)
{
    const char *script = json_get_string(app->keys, "script");
    if (!script || !*script)
        return error_set(err, EINVAL, "it has no script");
    AUTO_FREE char *cwd = find_cwd(app, script);
    const struct lookup_context lookup = { cwd, cwd, app->file->caller->env };
    if (pm2_is_serve_script(script)) {
        if (!pm2_is_key_enabled(app, "name"))
            json_object_set_new(app->keys, "name", json_string("serve"));
        return set_command(app, &lookup, FILE_SERVER_PROGRAM, err) ?: set_workers(app, true, err);
    }
    bool is_cluster = false;
    if (set_command(app, &lookup, script, err) < 0 ||
        select_exec_mode(app, &lookup, script, &is_cluster, err) < 0)
        return -err->code;
    if (!is_cluster && has_port_conflict(app) &&
        runtime_detect_from_line(&lookup, raw_settings_get(app->settings, "command")) != RUNTIME_NODE &&
        !is_node_script(script))
        pm2_warn(app, "in fork mode its instances cannot share their PORT; set exec_mode: 'cluster'");
    set_interpreter(app, &lookup, script, is_cluster);
    set_interpreter_args(app, &lookup, is_cluster);
    set_source_maps(app, &lookup, script);
    return set_workers(app, is_cluster, err);
}
