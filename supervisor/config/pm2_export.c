/* Converts the settings of a command line to the app object of a PM2 file. */
#include <string.h>

#include "supervisor/config/path.h"
#include "supervisor/config/pm2.h"

/* Returns the container `key` of `object`, which is created with `create` if it is absent. */
static json_t *get_or_create_member(json_t *object, const char *key, json_t *(*create)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, exit_if_null(create()));
    return json_object_get(object, key);
}

/* A relative path of a flag starts at the caller's directory, but one in the file would start at cwd. */
static char *format_value(const struct raw_setting *entry)
{
    bool is_relative_path = entry->setting->type->is_path && entry->text[0] != '~' &&
                            !is_word_in_list(entry->text, "true false NULL off none");
    return is_relative_path ? path_make_absolute(entry->base_directory, entry->text) : text_copy(entry->text);
}

/* Returns a negative value if the entry is not UTF-8. */
static int export_entry(const struct raw_setting *entry, json_t *app)
{
    const char *key = entry->setting->key;
    AUTO_FREE char *text = format_value(entry);
    if (strcmp(key, "env") == 0) {
        char *value = text, *name = strsep(&value, "=");
        return json_object_set_new(get_or_create_member(app, "env", json_object), name, json_string(value));
    }
    if (strcmp(key, "command") == 0)
        return json_object_set_new(app, "script", json_string(text));
    if (strcmp(key, "workers") == 0)
        json_object_set_new(app, "exec_mode", json_string("cluster"));
    json_t *parent =
        is_word_in_list(key, "name cwd") ? app : get_or_create_member(app, "drover", json_object);
    return entry->setting->type->is_repeatable
               ? json_array_append_new(get_or_create_member(parent, key, json_array), json_string(text))
               : json_object_set_new(parent, key, json_string(text));
}

int pm2_export_app(const struct raw_settings *settings, const struct string_list *args, json_t **result,
                   struct error *err)
{
    AUTO_JSON json_t *app = exit_if_null(json_object());
    for (const struct raw_setting *entry = settings->entries; entry < settings->entries + settings->count;
         entry++)
        if (export_entry(entry, app) < 0)
            return error_set(err, EILSEQ, "%s is not UTF-8", entry->setting->key);
    for (size_t i = 0; i < args->count; i++)
        if (json_array_append_new(get_or_create_member(app, "args", json_array),
                                  json_string(args->items[i])) < 0)
            return error_set(err, EILSEQ, "argument %zu is not UTF-8", i + 1);
    *result = json_incref(app);
    return 0;
}
