#include "supervisor/config/environment.h"

#include <fnmatch.h>
#include <string.h>

#include "supervisor/config/nvm.h"
#include "supervisor/config/path.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* These variables describe the caller's process or supervisor, and would be wrong in a worker. */
static const char *const excluded_variables[] = {
    "LISTEN_FDS",     "LISTEN_PID",        "LISTEN_FDNAMES", "LISTEN_PIDFDID",     "NOTIFY_SOCKET",
    "WATCHDOG_USEC",  "WATCHDOG_PID",      "JOURNAL_STREAM", "INVOCATION_ID",      "SYSTEMD_EXEC_PID",
    "MAINPID",        "MANAGERPID",        "FDSTORE",        "MEMORY_PRESSURE_W*", "NODE_CHANNEL_*",
    "NODE_UNIQUE_ID", "NODE_APP_INSTANCE", "pm_id",          "DROVER_APP",         "DROVER_SLOT",
    "DROVER_WORKER",  "DROVER_LINK*",      "DROVER_NODE*",   "DROVER_EVENT*",      "DROVER_JSON",
    "DROVER_TEXT",    "DROVER_TIME",       "restart_time",   "unique_id",          "_",
};

/* The variables that filter_env = true keeps, besides the locale's LC_*. */
static const char basic_variables[] =
    "PATH HOME USER LOGNAME SHELL TZ TMPDIR LANG LANGUAGE PM2_HOME DROVER_HOME";

static bool is_inherited(const char *name)
{
    for (size_t i = 0; i < countof(excluded_variables); i++)
        if (excluded_variables[i][0] == name[0] && fnmatch(excluded_variables[i], name, 0) == 0)
            return false;
    return true;
}

json_t *environment_inherit(const struct string_list *variables)
{
    json_t *env = exit_if_null(json_object());
    for (size_t i = 0; i < variables->count; i++) {
        const char *variable = variables->items[i];
        AUTO_FREE char *name = exit_if_null(strndup(variable, strcspn(variable, "=")));
        if (*name && variable[strlen(name)] && is_inherited(name))
            environment_assign(env, variable);
    }
    return env;
}

void environment_assign(json_t *env, const char *assignment)
{
    AUTO_FREE char *name = exit_if_null(strndup(assignment, strcspn(assignment, "=")));
    exit_if_null(json_object_set_new_nocheck(env, name, json_string_nocheck(assignment)) == 0 ? env
                                                                                              : nullptr);
}

void environment_set(json_t *env, const char *name, const char *value)
{
    AUTO_FREE char *assignment = text_printf("%s=%s", name, value);
    environment_assign(env, assignment);
}

const char *environment_get(const json_t *env, const char *name)
{
    const char *assignment = json_get_string(env, name);
    return assignment ? assignment + strlen(name) + 1 : nullptr;
}

static bool matches_filter(const char *name, const char *pattern)
{
    /* ON and 1 are plausible parts of a name, so they are not read as booleans. */
    if (strcasecmp(pattern, "true") == 0 || strcasecmp(pattern, "yes") == 0 || strcmp(pattern, "on") == 0)
        return !is_word_in_list(name, basic_variables) && !text_starts_with(name, "LC_");
    return pattern[0] == '=' ? strcmp(name, pattern + 1) == 0
                             : strstr(name, pattern) || fnmatch(pattern, name, 0) == 0;
}

void environment_filter(json_t *env, const char *pattern)
{
    const char *name;
    void *next;
    json_t *value;
    json_object_foreach_safe (env, next, name, value)
        if (matches_filter(name, pattern))
            json_object_del(env, name);
}

void environment_to_list(const json_t *env, struct string_list *variables)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)env, name, value)
        string_list_push(variables, json_string_value(value));
}

static const char *get_search_path(const json_t *env)
{
    const char *path = environment_get(env, "PATH");
    return path ? path : DEFAULT_PATH;
}

void environment_prepend_path(json_t *env, const char *directory)
{
    AUTO_FREE char *path = text_printf("%s:%s", directory, get_search_path(env));
    environment_set(env, "PATH", path);
}

void environment_repair_path(json_t *env, struct string_list *warnings)
{
    AUTO_FREE char *repaired = nvm_remap_search_path(get_search_path(env), warnings);
    environment_set(env, "PATH", repaired);
}

char *lookup_find_file(const struct lookup_context *lookup, const char *path)
{
    if (path_has_file(lookup->cwd, path))
        return path_make_absolute(lookup->cwd, path);
    if (strchr(path, '/') && path_has_file(lookup->fallback_directory, path))
        return path_make_absolute(lookup->fallback_directory, path);
    return path[0] == '/' ? nvm_remap_path(path, lookup->warnings) : nullptr;
}

char *lookup_find_program(const struct lookup_context *lookup, const char *word)
{
    if (strchr(word, '/'))
        return lookup_find_file(lookup, word);
    AUTO_FREE char *path = text_copy(get_search_path(lookup->env));
    for (char *rest = path, *directory; (directory = strsep(&rest, ":"));) {
        AUTO_FREE char *relative = text_printf("%s/%s", *directory ? directory : ".", word);
        AUTO_FREE char *candidate = path_make_absolute(lookup->cwd, relative);
        if (access(candidate, X_OK) == 0 && path_is_file(candidate))
            return text_copy(candidate);
    }
    return nullptr;
}
