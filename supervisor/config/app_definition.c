#include "supervisor/config/app_definition.h"

#include <string.h>

#include "supervisor/base/json.h"
#include "supervisor/config/settings.h"

static int read_bytes(const json_t *json, char **text, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {};
    if (!json_to_bytes(json, &bytes))
        return error_set(err, EINVAL, "expected a string");
    *text = bytes.has_failed ? nullptr : strdup(buffer_get_text(&bytes));
    return *text ? 0 : error_no_memory(err);
}

int string_list_from_json(const json_t *json, struct string_list *list, struct error *err)
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        AUTO_FREE char *text = nullptr;
        if (read_bytes(json_array_get(json, i), &text, err) < 0)
            return -err->code;
        if (!string_list_add(list, text))
            return error_no_memory(err);
    }
    return 0;
}

int config_source_merge_environment(json_t *source, const json_t *env, struct error *err)
{
    const json_t *const arrays[] = { json_object_get(source, "env"), env };
    AUTO_JSON json_t *variables_by_name = json_object();
    AUTO_JSON json_t *merged = json_array();
    size_t index;
    const char *name;
    json_t *variable;
    for (size_t i = 0; i < countof(arrays); i++) {
        json_array_foreach (arrays[i], index, variable) {
            AUTO_FREE char *text = nullptr;
            if (read_bytes(variable, &text, err) < 0)
                return error_wrap(err, "env");
            if (json_object_setn_nocheck(variables_by_name, text, strcspn(text, "="), variable) < 0)
                return error_no_memory(err);
        }
    }
    json_object_foreach (variables_by_name, name, variable)
        if (json_array_append(merged, variable) < 0)
            return error_no_memory(err);
    return json_object_set(source, "env", merged) < 0 ? error_no_memory(err) : 0;
}

/* `value` is an array for a list setting, otherwise a single item. */
static int apply_value(const struct setting *setting, const json_t *value, void *config, struct error *err)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *text = nullptr;
        if (read_bytes(json_is_array(value) ? json_array_get(value, i) : value, &text, err) < 0)
            return error_wrap(err, "%s", setting->key);
        if (setting_apply(setting, config, text, err) < 0)
            return -err->code;
    }
    return 0;
}

static int read_settings(const json_t *json, enum setting_scope scope, void *config, struct error *err)
{
    if (settings_init(scope, config, err) < 0)
        return -err->code;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)json, key, value) {
        if (scope == SCOPE_PRIMARY && strcmp(key, "control_gid") == 0)
            continue;
        const struct setting *setting = setting_find(key);
        if (!setting || setting->scope != scope)
            return error_set(err, EINVAL, "this primary does not know the setting %s; run drover upgrade",
                             key);
        if (apply_value(setting, value, config, err) < 0)
            return -err->code;
    }
    return 0;
}

static gid_t read_gid(const json_t *json, const char *key)
{
    return json_object_get(json, key) ? (gid_t)json_get_integer(json, key) : (gid_t)-1;
}

static int serialize_json(const json_t *json, char **text, struct error *err)
{
    AUTO_BUFFER struct buffer serialized = {};
    if (json)
        json_print(json, &serialized);
    *text = serialized.has_failed ? nullptr : strdup(json ? buffer_get_text(&serialized) : "{}");
    return *text ? 0 : error_no_memory(err);
}

static int read_account(const json_t *json, struct app_definition *definition, struct error *err)
{
    const json_t *groups = json_object_get(json, "groups");
    definition->should_switch_user = json_object_get(json, "uid") != nullptr;
    definition->uid = (uid_t)json_get_integer(json, "uid");
    definition->gid = (gid_t)json_get_integer(json, "gid");
    definition->socket_gid = read_gid(json, "socket_gid");
    if (json_array_size(groups) == 0)
        return 0;
    definition->groups.items = calloc(json_array_size(groups), sizeof(int));
    if (!definition->groups.items)
        return error_no_memory(err);
    for (size_t i = 0; i < json_array_size(groups); i++)
        definition->groups.items[definition->groups.count++] =
            (int)json_integer_value(json_array_get(groups, i));
    return 0;
}

static int read_definition(const json_t *json, struct app_definition *definition, struct error *err)
{
    struct app_config *config = &definition->config;
    if (read_settings(json_object_get(json, "settings"), SCOPE_APP, config, err) < 0 ||
        apply_value(setting_find("name"), json_object_get(json, "name"), config, err) < 0 ||
        string_list_from_json(json_object_get(json, "argv"), &definition->argv, err) < 0 ||
        string_list_from_json(json_object_get(json, "env"), &definition->env, err) < 0 ||
        read_bytes(json_object_get(json, "program"), &definition->program, err) < 0 ||
        read_bytes(json_object_get(json, "script"), &definition->script, err) < 0 ||
        read_bytes(json_object_get(json, "directory"), &definition->real_cwd, err) < 0 ||
        read_account(json, definition, err) < 0)
        return -err->code;
    if (definition->argv.count == 0 || config->runtime == RUNTIME_AUTO || !config->cwd || !config->name)
        return error_set(err, EINVAL, "it is not resolved");
    config->is_single_instance = json_get_bool(json, "single_instance");
    definition->is_from_pm2_file = json_get_bool(json, "from_pm2_file");
    return serialize_json(json, &definition->json, err);
}

int app_definition_from_json(const json_t *json, struct app_definition *definition, struct error *err)
{
    *definition = (struct app_definition){};
    if (read_definition(json, definition, err) == 0)
        return 0;
    app_definition_deinit(definition);
    return error_wrap(err, "read an app's definition");
}

void app_definition_deinit(struct app_definition *definition)
{
    settings_deinit(SCOPE_APP, &definition->config);
    free(definition->program);
    string_list_free(&definition->argv);
    free(definition->script);
    free(definition->real_cwd);
    string_list_free(&definition->env);
    free(definition->groups.items);
    free(definition->json);
    *definition = (struct app_definition){};
}

int app_definition_convert_to_cluster(struct app_definition *definition, struct error *err)
{
    AUTO_JSON json_t *json = json_loads(definition->json, 0, nullptr);
    if (!json)
        return error_no_memory(err);
    json_object_del(json, "single_instance");
    size_t i;
    json_t *variable;
    json_array_foreach (json_object_get(json, "env"), i, variable)
        if (strcmp(json_string_value(variable) ?: "", "exec_mode=fork_mode") == 0 &&
            json_string_set(variable, "exec_mode=cluster_mode") < 0)
            return error_no_memory(err);
    struct app_definition converted;
    if (app_definition_from_json(json, &converted, err) < 0)
        return -err->code;
    /* `config` is updated in place, because running workers refer to its strings. */
    struct app_definition previous = *definition;
    definition->config.is_single_instance = false;
    definition->env = converted.env;
    definition->json = converted.json;
    converted.env = previous.env;
    converted.json = previous.json;
    app_definition_deinit(&converted);
    return 0;
}

const char *app_definition_getenv(const struct app_definition *definition, const char *name)
{
    return string_list_get_value(&definition->env, name);
}

int primary_definition_from_json(const json_t *json, struct primary_definition *definition, struct error *err)
{
    *definition = (struct primary_definition){ .control_gid = read_gid(json, "control_gid") };
    if (read_settings(json, SCOPE_PRIMARY, &definition->config, err) == 0 &&
        serialize_json(json, &definition->json, err) == 0)
        return 0;
    primary_definition_deinit(definition);
    return -err->code;
}

void primary_definition_deinit(struct primary_definition *definition)
{
    settings_deinit(SCOPE_PRIMARY, &definition->config);
    free(definition->json);
    definition->json = nullptr;
}
