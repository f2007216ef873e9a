#include "supervisor/history/release_lookup.h"

#include <stdio.h>

json_int_t release_lookup_id(const char *state_directory, const char *app, const char *key)
{
    struct instance_paths paths = {};
    snprintf(paths.state_directory, sizeof paths.state_directory, "%s", state_directory);
    AUTO_RELEASE_HISTORY struct release_history history = {};
    if (!app || !key || release_history_read(&history, &paths, app, &(struct error){}) < 0)
        return 0;
    return json_get_integer(json_object_get(history.json, "generations"), key);
}
