/* Converts the static sites of a PM2 file: `script: 'serve'`, and the top-level `static` array. */
#include <string.h>

#include "supervisor/config/file_server.h"
#include "supervisor/config/pm2_app.h"

/* A dump names PM2's own implementation. */
bool pm2_is_serve_script(const char *script)
{
    return script && (strcmp(script, "serve") == 0 || text_ends_with(script, "/pm2/lib/API/Serve.js"));
}

/* The entry's other keys are left for the conversion of an app. */
static json_t *convert_static_entry(const json_t *entry)
{
    static const char *const variables[][2] = {
        { "path", "PM2_SERVE_PATH" }, { "port", "PM2_SERVE_PORT" }, { "host", "PM2_SERVE_HOST" },
        { "spa", "PM2_SERVE_SPA" },   { "ftp", "PM2_SERVE_FTP" },   { "homepage", "PM2_SERVE_HOMEPAGE" },
    };
    json_t *app = exit_if_null(json_deep_copy(entry));
    if (!json_is_object(app))
        return app;
    if (!json_object_get(app, "env"))
        json_object_set_new(app, "env", json_object());
    json_t *env = json_object_get(app, "env");
    for (size_t i = 0; i < countof(variables); i++) {
        json_object_set(env, variables[i][1], json_object_get(app, variables[i][0]));
        json_object_del(app, variables[i][0]);
    }
    const json_t *credentials = json_object_get(entry, "basic_auth"), *port = json_object_get(entry, "port");
    if (credentials && !json_is_null(credentials) && !json_is_false(credentials)) {
        json_object_set_new(env, "PM2_SERVE_BASIC_AUTH", json_true());
        json_object_set(env, "PM2_SERVE_BASIC_AUTH_USERNAME", json_object_get(credentials, "username"));
        json_object_set(env, "PM2_SERVE_BASIC_AUTH_PASSWORD", json_object_get(credentials, "password"));
    }
    json_object_del(app, "basic_auth");
    AUTO_FREE char *port_text = port ? pm2_value_to_text(port) : text_copy(FILE_SERVER_DEFAULT_PORT);
    if (!json_object_get(app, "name"))
        json_object_set_new(app, "name", json_sprintf(FILE_SERVER_NAME_PREFIX "%s", port_text));
    json_object_set_new(app, "script", json_string("serve"));
    return app;
}

json_t *pm2_append_static_apps(const json_t *apps, const json_t *content)
{
    json_t *all_apps = exit_if_null(json_is_array(apps) ? json_copy((json_t *)apps) : json_array());
    const json_t *entries = json_object_get(content, "static");
    if (json_is_object(entries))
        json_array_append_new(all_apps, convert_static_entry(entries));
    for (size_t i = 0; i < json_array_size(entries); i++)
        json_array_append_new(all_apps, convert_static_entry(json_array_get(entries, i)));
    return all_apps;
}
