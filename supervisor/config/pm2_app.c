#include "supervisor/config/pm2_app.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void pm2_warn(const struct pm2_app *app, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    string_list_pushf(app->warnings, "%s: app %s: %s", app->file->path, app->label, text);
}

char *pm2_value_to_text(const json_t *value)
{
    if (json_is_string(value))
        return text_copy(json_string_value(value));
    char *text = exit_if_null(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));
    if (text_ends_with(text, ".0"))
        *strrchr(text, '.') = '\0';
    return text;
}

char *pm2_get_key_text(const struct pm2_app *app, const char *key)
{
    const json_t *value = json_object_get(app->keys, key);
    bool is_unset =
        !value || json_is_false(value) || (json_is_string(value) && json_string_length(value) == 0);
    return is_unset ? nullptr : pm2_value_to_text(value);
}

bool pm2_is_key_enabled(const struct pm2_app *app, const char *key)
{
    AUTO_FREE char *text = pm2_get_key_text(app, key);
    return text && !is_word_in_list(text, "false 0");
}
