#include "supervisor/config/release_directory.h"

#include "supervisor/config/path.h"
#include "supervisor/config/shell.h"

/* Replaces `old_directory` with `new_directory` wherever it begins a path in *text. */
static void replace_directory(char **text, const char *old_directory, const char *new_directory,
                              bool needs_quoting)
{
    AUTO_FREE char *prefix = text_printf("%s/", old_directory);
    AUTO_BUFFER struct buffer replacement = {};
    struct buffer result = {};
    if (needs_quoting)
        shell_append_word(&replacement, new_directory);
    else
        buffer_puts(&replacement, new_directory);
    for (const char *cursor = *text; *cursor;) {
        bool is_match =
            (cursor == *text || strchr(" \t='\"", cursor[-1])) && text_starts_with(cursor, prefix);
        if (is_match)
            buffer_puts(&result, cursor > *text && strchr("'\"", cursor[-1]) ? new_directory
                                                                             : buffer_get_text(&replacement));
        else
            buffer_append(&result, cursor, 1);
        cursor += is_match ? strlen(old_directory) : 1;
    }
    text_replace(text, text_take(&result));
}

static void replace_served_directory(struct raw_settings *app, const char *old_directory,
                                     const char *new_directory)
{
    static const char prefix[] = "PM2_SERVE_PATH=";
    for (struct raw_setting *entry = raw_settings_find(app, "env"); entry;
         entry = raw_settings_find_next(app, entry)) {
        if (!text_starts_with(entry->text, prefix))
            continue;
        const char *path = entry->text + strlen(prefix);
        if (path_is_within(path, old_directory) && !path_is_within(path, new_directory))
            text_replace(&entry->text,
                         text_printf("%s%s%s", prefix, new_directory, path + strlen(old_directory)));
    }
}

void release_directory_apply(struct raw_settings *app, struct raw_setting *cwd, const char *release_directory)
{
    AUTO_FREE char *real_cwd = realpath(cwd->text, nullptr);
    struct raw_setting *const entries[] = { raw_settings_find(app, "command"),
                                            raw_settings_find(app, "interpreter") };
    for (size_t i = 0; i < countof(entries); i++) {
        struct raw_setting *entry = entries[i];
        if (!entry)
            continue;
        /* A script may be relative to the config file or the caller, and not to cwd. */
        if (i == 0 && !path_has_file(release_directory, entry->text) &&
            path_has_file(entry->base_directory, entry->text)) {
            AUTO_FREE char *path = path_make_absolute(entry->base_directory, entry->text);
            if (path_is_within(path, cwd->text))
                text_replace(&entry->text, text_copy(path));
        }
        bool needs_quoting = i == 0 && !path_is_file(entry->text);
        replace_directory(&entry->text, cwd->text, release_directory, needs_quoting);
        if (real_cwd && !path_is_within(release_directory, real_cwd))
            replace_directory(&entry->text, real_cwd, release_directory, needs_quoting);
        if (path_is_within(entry->base_directory, cwd->text))
            text_replace(&entry->base_directory,
                         text_printf("%s%s", release_directory, entry->base_directory + strlen(cwd->text)));
    }
    replace_served_directory(app, cwd->text, release_directory);
    replace_served_directory(app, real_cwd ?: cwd->text, release_directory);
    text_replace(&cwd->text, text_copy(release_directory));
}
