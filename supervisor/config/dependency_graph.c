#include "supervisor/config/dependency_graph.h"

#include "supervisor/base/json.h"

enum visit_state { UNVISITED, VISITING, VISITED };

struct graph_search {
    const struct raw_settings *apps;
    json_t *indexes; /* by app name */
    enum visit_state *states;
    struct string_list path; /* the names of the apps that are being visited */
};

static int report_cycle(const struct graph_search *search, const char *origin, const char *name,
                        struct error *err)
{
    AUTO_BUFFER struct buffer cycle = {};
    for (size_t i = 0; i < search->path.count; i++)
        if (cycle.length > 0 || strcmp(search->path.items[i], name) == 0)
            buffer_printf(&cycle, "%s -> ", search->path.items[i]);
    return error_set(err, EINVAL, "%s: depends_on has a cycle: %s%s", origin, buffer_get_text(&cycle), name);
}

static int visit_app(struct graph_search *search, size_t index, struct error *err)
{
    const struct raw_settings *app = &search->apps[index];
    const char *name = raw_settings_get(app, "name") ?: "";
    /* An app from a command line depends on registered apps, which only the primary knows. */
    if (search->states[index] == VISITED || !app->origin)
        return 0;
    if (search->states[index] == VISITING)
        return report_cycle(search, app->origin, name, err);
    search->states[index] = VISITING;
    string_list_push(&search->path, name);
    for (const struct raw_setting *entry = raw_settings_find(app, "depends_on"); entry;
         entry = raw_settings_find_next(app, entry)) {
        const json_t *dependency = json_object_get(search->indexes, entry->text);
        if (!dependency)
            return error_set(err, EINVAL,
                             "%s: app %s: depends_on names \"%s\", which is not an app of this file",
                             app->origin, name, entry->text);
        if (visit_app(search, (size_t)json_integer_value(dependency), err) < 0)
            return -err->code;
    }
    string_list_remove(&search->path, search->path.count - 1);
    search->states[index] = VISITED;
    return 0;
}

int dependency_graph_validate(const struct raw_config *raw_config, struct error *err)
{
    AUTO_JSON json_t *indexes = exit_if_null(json_object());
    AUTO_FREE enum visit_state *states = exit_if_null(calloc(raw_config->app_count + 1, sizeof *states));
    for (size_t i = 0; i < raw_config->app_count; i++)
        json_object_set_new(indexes, raw_settings_get(&raw_config->apps[i], "name") ?: "",
                            json_integer((json_int_t)i));
    struct graph_search search = { raw_config->apps, indexes, states };
    int result = 0;
    for (size_t i = 0; i < raw_config->app_count && result == 0; i++)
        result = visit_app(&search, i, err);
    string_list_free(&search.path);
    return result;
}
