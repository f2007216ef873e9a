#include "supervisor/config/package.h"

#include <string.h>

#include "supervisor/config/path.h"
#include "supervisor/config/shell.h"
#include "supervisor/config/text_file.h"

/* Files that make a package manager load a resolver, or change the shell, the Node version or its options. */
static const struct {
    const char *file, *keyword;
} manager_overrides[] = {
    { ".pnp.cjs", "" },
    { ".pnp.js", "" },
    { ".npmrc", "script-shell" },
    { ".npmrc", "node-options" },
    { ".npmrc", "use-node-version" },
    { ".npmrc", "shell-emulator" },
    { ".env.yarn", "" },
};

static bool has_manager_override(const char *directory)
{
    for (size_t i = 0; i < countof(manager_overrides); i++) {
        AUTO_FREE char *path = path_make_absolute(directory, manager_overrides[i].file);
        char head[8192];
        if (text_file_read_head(path, head, sizeof head) > 0 && strstr(head, manager_overrides[i].keyword))
            return true;
    }
    return false;
}

/* Returns the index of the script's name in `words`, or 0. */
static size_t find_script_name(const struct string_list *words)
{
    const char *manager = path_get_basename(words->items[0]);
    if (words->count < 2 || !is_word_in_list(manager, "npm yarn pnpm"))
        return 0;
    if (is_word_in_list(words->items[1], "run run-script"))
        return words->count > 2 ? 2 : 0;
    /* yarn and pnpm accept a script's name as a subcommand, unless a built-in one has that name. */
    const char *name = words->items[1];
    bool is_script = is_word_in_list(name, "dev serve prod production preview worker") || strchr(name, ':');
    return strcmp(name, "start") == 0 || (strcmp(manager, "npm") != 0 && is_script) ? 1 : 0;
}

json_t *package_read(const char *directory)
{
    AUTO_FREE char *path = path_make_absolute(directory, "package.json");
    AUTO_BUFFER struct buffer text = {};
    struct error ignored;
    return text_file_read(path, &text, &ignored) < 0 ? nullptr : json_loads(text.data, 0, nullptr);
}

static void set_if_present(json_t *env, const char *name, const char *value)
{
    if (value)
        environment_set(env, name, value);
}

static void add_bin_directories(json_t *env, const char *directory)
{
    AUTO_FREE char *parent = path_get_directory(directory);
    AUTO_FREE char *bin = path_make_absolute(directory, "node_modules/.bin");
    if (strcmp(parent, directory) != 0)
        add_bin_directories(env, parent);
    if (path_is_directory(bin))
        environment_prepend_path(env, bin);
}

static void set_variables(const struct lookup_context *lookup, const json_t *package, const char *name)
{
    AUTO_FREE char *path = path_make_absolute(lookup->cwd, "package.json");
    AUTO_FREE char *node = lookup_find_program(lookup, "node");
    environment_filter(lookup->env, "npm_package_*");
    set_if_present(lookup->env, "NODE", node);
    set_if_present(lookup->env, "npm_node_execpath", node);
    set_if_present(lookup->env, "npm_package_name", json_get_string(package, "name"));
    set_if_present(lookup->env, "npm_package_version", json_get_string(package, "version"));
    set_if_present(lookup->env, "npm_lifecycle_script",
                   json_get_string(json_object_get(package, "scripts"), name));
    environment_set(lookup->env, "npm_lifecycle_event", name);
    environment_set(lookup->env, "npm_package_json", path);
    environment_set(lookup->env, "INIT_CWD", lookup->cwd);
    add_bin_directories(lookup->env, lookup->cwd);
}

char *package_resolve_script(const struct lookup_context *lookup, const struct string_list *words)
{
    size_t index = find_script_name(words);
    if (index == 0 || has_manager_override(lookup->cwd))
        return nullptr;
    const char *name = words->items[index++];
    /* Without --, npm consumes flags itself; yarn and pnpm forward them. */
    bool has_separator = index < words->count && strcmp(words->items[index], "--") == 0;
    if (index < words->count && !has_separator && strcmp(path_get_basename(words->items[0]), "npm") == 0)
        return nullptr;

    AUTO_JSON json_t *package = package_read(lookup->cwd);
    AUTO_FREE char *pre_script = text_printf("pre%s", name);
    AUTO_FREE char *post_script = text_printf("post%s", name);
    const json_t *scripts = json_object_get(package, "scripts");
    const char *script = json_get_string(scripts, name);
    if (!script || !*script || json_object_get(scripts, pre_script) ||
        json_object_get(scripts, post_script) || strstr(script, "npm_") || json_object_get(package, "config"))
        return nullptr;

    set_variables(lookup, package, name);
    struct buffer line = {};
    buffer_puts(&line, script);
    for (index += has_separator; index < words->count; index++)
        shell_append_word(&line, words->items[index]);
    return text_take(&line);
}
