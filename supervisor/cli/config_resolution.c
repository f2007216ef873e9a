#include "supervisor/cli/config_resolution.h"

#include <string.h>

#include "supervisor/base/string_list.h"
#include "supervisor/client/format.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/config/config_source.h"

int resolve_named_apps(const json_t *source, const json_t *names, json_t **resolved_config, struct error *err)
{
    if (config_source_resolve(source, resolved_config, err) < 0)
        return -err->code;
    resolved_config_print_warnings(*resolved_config);
    json_t *apps = json_object_get(*resolved_config, "apps");
    for (size_t i = json_array_size(apps); i-- > 0;)
        if (!json_object_get(names, get_text_member(json_array_get(apps, i), "name")))
            json_array_remove(apps, i);
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)names, name, value)
        if (!find_by_name(apps, name))
            return error_set(
                err, ENOENT, "%s no longer has an app named '%s'",
                json_get_string(source, "file") ? get_text_member(source, "file") : "its command", name);
    return 0;
}

int resolve_single_app(json_t *source, const char *name, json_t *resolved_configs, struct error *err)
{
    AUTO_JSON json_t *names = json_pack("{sb}", name, true);
    AUTO_JSON json_t *resolved_config = nullptr;
    if ((json_object_get(source, "file") && config_source_override(source, "only", name, err) < 0) ||
        resolve_named_apps(source, names, &resolved_config, err) < 0)
        return -err->code;
    return json_array_append(resolved_configs, resolved_config) < 0 ? error_no_memory(err) : 0;
}

static json_t *copy_with_inherited_environment(const json_t *old_source, const json_t *new_source,
                                               bool keep_environment)
{
    json_t *source = json_deep_copy(new_source);
    struct error ignored;
    json_object_set(source, "env", json_object_get(old_source, "env"));
    if (!keep_environment &&
        config_source_merge_environment(source, json_object_get(new_source, "env"), &ignored) < 0)
        json_object_clear(source); /* so that resolving it fails */
    config_source_inherit_env_flags(source, old_source);
    return source;
}

static bool has_flag_with_same_key(const json_t *flags, const char *flag)
{
    size_t i;
    const json_t *other;
    json_array_foreach (flags, i, other)
        if (json_is_string(other) && strncmp(json_string_value(other), flag, strcspn(flag, "=") + 1) == 0)
            return true;
    return false;
}

static void inherit_flags(json_t *source, const json_t *old_source)
{
    json_t *flags = json_object_get(source, "settings");
    AUTO_JSON json_t *new_flags = json_copy(flags);
    const json_t *old_flags = json_object_get(old_source, "settings");
    for (size_t i = json_array_size(old_flags); i-- > 0;) {
        const char *flag = json_string_value(json_array_get(old_flags, i));
        if (flag && !text_starts_with(flag, "only=") && !has_flag_with_same_key(new_flags, flag))
            json_array_insert(flags, 0, json_array_get(old_flags, i));
    }
}

/* Returns the stored source of `app` if it was started from a file, otherwise nullptr. */
static const json_t *find_stored_file_source(const json_t *sources, const json_t *app)
{
    const json_t *source = json_object_get(find_by_name(sources, get_text_member(app, "name")), "source");
    return json_object_get(source, "file") ? source : nullptr;
}

/* Resolves `new_source` in the environment of its first registered app. That app is matched by the file's
 * path or, because each release may have its own directory, by app name. */
static int resolve_in_stored_environment(const json_t *new_source, const json_t *sources,
                                         bool keep_environment, json_t **resolved_config, struct error *err)
{
    const json_t *old_source = nullptr, *app;
    size_t i;
    json_array_foreach (sources, i, app)
        if (!old_source && json_equal(json_object_get(json_object_get(app, "source"), "file"),
                                      json_object_get(new_source, "file")))
            old_source = json_object_get(app, "source");
    if (!old_source) {
        if (config_source_resolve(new_source, resolved_config, err) < 0)
            return -err->code;
        json_array_foreach (json_object_get(*resolved_config, "apps"), i, app)
            old_source = old_source ? old_source : find_stored_file_source(sources, app);
        if (!old_source)
            return 0;
        json_decrefp(resolved_config);
    }
    AUTO_JSON json_t *source = copy_with_inherited_environment(old_source, new_source, keep_environment);
    /* Flags that were given for the whole file also apply to its new apps. */
    if (!has_flag_with_same_key(json_object_get(old_source, "settings"), "only="))
        inherit_flags(source, old_source);
    return config_source_resolve(source, resolved_config, err);
}

int resolve_for_redeploy(const json_t *new_source, const json_t *sources, bool keep_environment,
                         json_t *resolved_configs, struct error *err)
{
    AUTO_JSON json_t *resolved_config = nullptr;
    if (resolve_in_stored_environment(new_source, sources, keep_environment, &resolved_config, err) < 0)
        return -err->code;
    resolved_config_print_warnings(resolved_config);
    if (json_array_append(resolved_configs, resolved_config) < 0)
        return error_no_memory(err);
    /* An app with its own environment or flags is resolved separately. */
    json_t *apps = json_object_get(resolved_config, "apps");
    for (size_t i = json_array_size(apps); i-- > 0;) {
        const json_t *stored = find_stored_file_source(sources, json_array_get(apps, i));
        if (!stored)
            continue;
        AUTO_JSON json_t *source = copy_with_inherited_environment(stored, new_source, keep_environment);
        inherit_flags(source, stored);
        /* A deployed app stays in its release, which holds its build and the links to its shared_paths. */
        if (json_object_get(stored, "release") &&
            json_equal(json_object_get(stored, "file"), json_object_get(source, "file")))
            json_object_set(source, "release", json_object_get(stored, "release"));
        if (json_equal(source, json_object_get(resolved_config, "source")))
            continue;
        if (resolve_single_app(source, get_text_member(json_array_get(apps, i), "name"), resolved_configs,
                               err) < 0)
            return -err->code;
        json_array_remove(apps, i);
    }
    return 0;
}

int fetch_config_sources(struct client *client, json_t **sources, struct error *err)
{
    return client_request(client, json_pack("{ss}", "do", "sources"), nullptr, nullptr, sources, err);
}
