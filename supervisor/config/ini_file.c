/* inih distinguishes key-value pairs from comments and splits them. It truncates long lines and section
 * names, omits empty sections and does not support quotes, so the reader keeps each full line and takes
 * headers and values from that. */
#include "supervisor/config/ini_file.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/config/dotenv.h"
#include "supervisor/config/path.h"

struct ini_reader {
    const char *rest, *path, *directory;
    char *line_buffer, *line; /* `line` is trimmed, and points into `line_buffer` */
    int line_number, next_line_number, section_count;
    struct raw_config *raw_config;
    struct raw_settings *section;
    struct error *err;
    bool has_failed, is_line_handled;
};

/* A quote is recognized only at the start of a word, so that an apostrophe does not hide a comment. */
static void strip_comment(char *value, bool is_variable)
{
    for (char *cursor = value; *cursor; cursor++) {
        bool is_after_space = cursor > value && strchr(" \t", cursor[-1]);
        const char *close =
            cursor == value || is_after_space || cursor[-1] == '=' ? find_closing_quote(cursor) : nullptr;
        if (close) {
            cursor += close - cursor;
            continue;
        }
        /* A variable's value may contain #fff or #4. */
        bool is_comment = *cursor == ';' || (*cursor == '#' && (!is_variable || strchr(" \t", cursor[1])));
        if (is_after_space && is_comment) {
            *cursor = '\0';
            return;
        }
    }
}

static char *read_value(char *raw, bool is_variable, bool is_list)
{
    strip_comment(raw, is_variable);
    const char *value = text_trim(raw), *close = find_closing_quote(value);
    bool is_one_item = is_list && !strchr(value, ',') && strchr(value, '/');
    return close && !close[1] && !is_one_item ? unquote_text(value, close) : text_copy(value);
}

static int begin_app_section(struct ini_reader *reader, char *quoted_name)
{
    AUTO_FREE char *name = read_value(quoted_name, true, false);
    AUTO_FREE char *origin = text_printf("%s:%d", reader->path, reader->line_number);
    reader->section = raw_config_add_app(reader->raw_config, reader->directory, origin, reader->err);
    if (!reader->section)
        return -reader->err->code;
    return raw_settings_set(reader->section, "name", name, reader->directory, reader->err);
}

static int begin_section(struct ini_reader *reader)
{
    strip_comment(reader->line, true);
    char *close = strrchr(reader->line, ']');
    if (!close)
        return error_set(reader->err, EINVAL, "the section's header lacks its ]");
    const char *tail = text_trim(close + 1);
    if (!strchr(";#", *tail))
        return error_set(reader->err, EINVAL,
                         "\"%s\" follows the section's header; give it a line of its own", tail);
    *close = '\0';
    char *title = text_trim(reader->line + 1);
    reader->section_count++;
    if (strcasecmp(title, "drover") == 0) {
        reader->section = &reader->raw_config->primary;
        return 0;
    }
    if (strncasecmp(title, "app", 3) == 0 && strchr(" \t:", title[3]))
        return begin_app_section(reader, title + 3 + (title[3] == ':'));
    if (compute_edit_distance(title, "drover") <= 2)
        return error_set(reader->err, EINVAL, "unknown section [%s]; did you mean [drover]?", title);
    const char *space = strpbrk(title, " :");
    return error_set(reader->err, EINVAL, "unknown section [%s]; did you mean [app %s]?", title,
                     space ? space + 1 : title);
}

static int check_key(struct ini_reader *reader, const char *key, const struct setting *setting)
{
    struct error *err = reader->err;
    const char *suggestion = setting ? nullptr : setting_suggest_key(key);
    if (suggestion)
        return error_set(err, EINVAL, "unknown key \"%s\"; did you mean \"%s\"?", key, suggestion);
    if (!setting && !strpbrk(key, "abcdefghijklmnopqrstuvwxyz"))
        return error_set(err, EINVAL, "unknown key \"%s\"; a variable is written env.%s", key, key);
    if (!setting)
        return error_set(err, EINVAL, "unknown key \"%s\"; drover run --help lists the keys", key);
    if (setting->scope == SCOPE_FLAG)
        return error_set(err, EINVAL, "\"%s\" is a flag, and has no key", key);
    bool is_primary_section = reader->section == &reader->raw_config->primary;
    if (!reader->section || is_primary_section != (setting->scope == SCOPE_PRIMARY))
        return error_set(err, EINVAL, "\"%s\" belongs under %s", key,
                         setting->scope == SCOPE_PRIMARY ? "[drover]" : "[app NAME]");
    return 0;
}

static int read_pair(struct ini_reader *reader, const char *key)
{
    const struct setting *setting = setting_find(key);
    if (check_key(reader, key, setting) < 0)
        return -reader->err->code;
    AUTO_FREE char *value = read_value(reader->line + strcspn(reader->line, "=:") + 1,
                                       strcmp(setting->key, "env") == 0, setting->type->separators);
    const char *previous_value =
        setting->type->is_repeatable ? nullptr : raw_settings_get(reader->section, setting->key);
    if (previous_value && strcmp(previous_value, value) != 0)
        string_list_pushf(&reader->raw_config->warnings, "%s:%d: %s is set again; the later value counts",
                          reader->path, reader->line_number, setting->key);
    return raw_settings_set(reader->section, key, value, reader->directory, reader->err);
}

static int on_pair(void *context, const char *, const char *key, const char *)
{
    struct ini_reader *reader = context;
    reader->is_line_handled = true;
    reader->has_failed = read_pair(reader, key) < 0;
    return !reader->has_failed;
}

/* A line that ends in a space and a backslash continues on the next line. */
static void read_logical_line(struct ini_reader *reader)
{
    struct buffer line = {};
    bool is_comment = strchr(";#", reader->rest[strspn(reader->rest, " \t")]);
    reader->line_number = reader->next_line_number;
    for (bool is_continued = true; is_continued;) {
        reader->rest += strspn(reader->rest, " \t");
        size_t length = strcspn(reader->rest, "\n");
        is_continued = !is_comment && length >= 2 && strncmp(reader->rest + length - 2, " \\", 2) == 0;
        buffer_append(&line, reader->rest, length - is_continued);
        reader->rest += length + (reader->rest[length] == '\n');
        reader->next_line_number++;
    }
    text_replace(&reader->line_buffer, text_take(&line));
    replace_no_break_spaces(reader->line_buffer);
    reader->line = text_trim(reader->line_buffer);
}

static char *on_read_line(char *head, int size, void *context)
{
    struct ini_reader *reader = context;
    if (!reader->is_line_handled) {
        error_set(reader->err, EINVAL, "expected KEY = VALUE, a [section] or a ; comment");
        reader->has_failed = true;
    }
    if (reader->has_failed || !*reader->rest)
        return nullptr;
    read_logical_line(reader);
    bool is_header = reader->line[0] == '[';
    reader->is_line_handled = is_header || strchr(";#", reader->line[0]);
    /* inih treats a full buffer as a partial line, so the last bytes stay unused. */
    snprintf(head, size - 2, "%s", is_header ? "" : reader->line);
    reader->has_failed = is_header && begin_section(reader) < 0;
    return head;
}

int ini_file_parse(const char *text, const char *path, struct raw_config *raw_config, struct error *err)
{
    AUTO_FREE char *directory = path_get_directory(path);
    struct ini_reader reader = {
        .rest = text,
        .path = path,
        .directory = directory,
        .next_line_number = 1,
        .raw_config = raw_config,
        .err = err,
        .is_line_handled = true,
    };
    int result = ini_parse_stream(on_read_line, &reader, on_pair, &reader);
    free(reader.line_buffer);
    if (reader.has_failed)
        return error_wrap(err, "%s:%d", path, reader.line_number);
    return result == 0 ? reader.section_count : error_no_memory(err);
}

bool ini_file_is_recognized(const char *head)
{
    if (text_starts_with(head, "\xef\xbb\xbf"))
        head += 3;
    while (*(head += strspn(head, " \t\r\n")) == ';' || (head[0] == '#' && head[1] != '!'))
        head = strchrnul(head, '\n');
    return strncasecmp(head, "[app", strlen("[app")) == 0 ||
           strncasecmp(head, "[drover", strlen("[drover")) == 0;
}

static void print_value(const char *value, bool is_variable, struct buffer *text)
{
    AUTO_FREE char *padded = text_printf(" %s", value);
    replace_no_break_spaces(padded);
    AUTO_FREE char *reparsed = read_value(padded, is_variable, false);
    if (*value && strcmp(reparsed, value) == 0 && !strpbrk(value, "\r\n") && !text_ends_with(value, "\\"))
        buffer_puts(text, value);
    else
        append_quoted_text(value, text);
}

void ini_file_print(const struct raw_settings *app, struct buffer *text)
{
    const char *name = raw_settings_get(app, "name");
    buffer_puts(text, name ? "[app " : "[app");
    if (name)
        print_value(name, true, text);
    buffer_puts(text, "]\n");
    for (const struct raw_setting *entry = app->entries; entry < app->entries + app->count; entry++) {
        const char *key = entry->setting->key, *separators = entry->setting->type->separators;
        bool is_variable = strcmp(key, "env") == 0;
        size_t name_length = is_variable ? strcspn(entry->text, "=") : 0;
        if (strcmp(key, "name") == 0)
            continue;
        /* inih ends a key at a colon, so a name that contains one is written as env = NAME=VALUE. */
        if (is_variable && !memchr(entry->text, ':', name_length)) {
            buffer_printf(text, "env.%.*s = ", (int)name_length, entry->text);
            print_value(entry->text + name_length + 1, true, text);
        } else if (separators && strpbrk(entry->text, separators)) {
            buffer_printf(text, "%s = \"%s\",", key, entry->text);
        } else {
            buffer_printf(text, "%s = ", key);
            print_value(entry->text, is_variable, text);
        }
        buffer_puts(text, "\n");
    }
}
