/* Passes drover's own options to Node: the preload and the heap limit. They go in NODE_OPTIONS, which reaches
 * Node through any wrapper. But Node ignores the options in an option file (--env-file, node.config.json)
 * while that variable is set, so a command that names such a file gets them as arguments.
 * worker/node/options.js does the same behind a wrapper, and hides the options from the app. */
#include "supervisor/runtime/node/node_options.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/buffer.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/string_list.h"

constexpr size_t OPTION_FILE_LIMIT = 1 << 20;

bool node_is_interpreter(const char *path)
{
    return is_word_in_list(basename(path), "node nodejs");
}

/* Returns the path of the option file that `argument[0]` names, or nullptr. */
static const char *get_option_file_path(char *const *argument)
{
    bool is_env_file = text_starts_with(*argument, "--env-file");
    const char *separator = strchr(*argument, '=');
    const char *name_end = separator ?: *argument + strlen(*argument);
    if (!is_env_file && !(text_starts_with(*argument, "--") &&
                          memmem(*argument, (size_t)(name_end - *argument), "-config-file", 12)))
        return nullptr;
    return separator ? separator + 1 : is_env_file ? argument[1] : "node.config.json";
}

/* Appends the lines of `path` that are not comments. A FIFO is skipped, since it can be read only once. */
static void append_option_file(struct buffer *text, const char *path)
{
    AUTO_BUFFER struct buffer content = {};
    struct stat status;
    struct error err;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        buffer_read_file(&content, path, OPTION_FILE_LIMIT, &err) < 0)
        return;
    for (char *cursor = content.data, *line; (line = strsep(&cursor, "\n"));)
        if (line[strspn(line, " \t")] != '#')
            buffer_printf(text, " %s", line);
}

/* Appends the text of all the app's own options to `text`. Returns whether some come from an option file. */
static bool collect_app_options(char *const *argv, const char *variable, struct buffer *text)
{
    bool can_use_files = !*variable && node_is_interpreter(argv[0]), has_option_file = false;
    buffer_puts(text, variable);
    for (char *const *argument = argv + 1; *argument; argument++) {
        buffer_printf(text, " %s", *argument);
        /* `node --run` passes its arguments to no script. */
        can_use_files &= !text_starts_with(*argument, "--run");
        const char *path = can_use_files ? get_option_file_path(argument) : nullptr;
        if (path)
            append_option_file(text, path);
        has_option_file |= path != nullptr;
    }
    return can_use_files && has_option_file;
}

/* Since 22.17 and 24.2, Node's permission model allows reading a directory that --require names. Earlier
 * versions need --allow-fs-read, which is an error unless the permission model is enabled. */
static bool needs_read_permission(char *const *argv, const char *variable, const char *app_options)
{
    for (char *const *argument = argv + 1; *argument && **argument == '-'; argument++)
        if (strcmp(*argument, "--permission") == 0)
            return node_is_interpreter(argv[0]);
    return strstr(variable, "--permission") || strstr(app_options, "--experimental-permission");
}

static bool sets_heap_limit(const char *app_options)
{
    return strstr(app_options, "max-old-space-size") || strstr(app_options, "max_old_space_size");
}

PRINTF_LIKE(2) static bool add_option(struct string_list *options, const char *format, ...)
{
    AUTO_FREE char *option = nullptr;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&option, format, arguments);
    va_end(arguments);
    return length >= 0 && string_list_add(options, option);
}

/* Appends `options` in the syntax of NODE_OPTIONS. */
static void append_quoted(struct buffer *text, const struct string_list *options)
{
    for (size_t i = 0; i < options->count; i++) {
        /* `node --watch` removes needless quotes, and options.js could then not find the text. */
        const char *quote = strpbrk(options->items[i], " \"\\") ? "\"" : "";
        buffer_printf(text, "%s%s", i ? " " : "", quote);
        for (const char *cursor = options->items[i]; *cursor; cursor++)
            buffer_printf(text, "%s%c", *cursor == '"' || *cursor == '\\' ? "\\" : "", *cursor);
        buffer_puts(text, quote);
    }
}

static bool insert_arguments(struct spawn_options *spawn, const struct string_list *options)
{
    /* It must remain valid until the exec. */
    static struct string_list argv;
    bool is_complete = string_list_add(&argv, spawn->argv[0]);
    for (size_t i = 0; i < options->count; i++)
        is_complete &= string_list_add(&argv, options->items[i]);
    for (char *const *argument = spawn->argv + 1; *argument; argument++)
        is_complete &= string_list_add(&argv, *argument);
    spawn->argv = argv.items;
    return is_complete;
}

bool node_options_need_files(const struct spawn_options *spawn)
{
    for (char *const *argument = spawn->argv + 1; *argument; argument++)
        if (get_option_file_path(argument))
            return true;
    return false;
}

int node_options_apply(struct spawn_options *spawn, int64_t heap_limit, struct error *err)
{
    const char *variable = spawn_get_variable(spawn, "NODE_OPTIONS") ?: "";
    AUTO_BUFFER struct buffer app_options = {}, text = {};
    bool has_option_file = collect_app_options(spawn->argv, variable, &app_options);
    bool has_preload = spawn_get_variable(spawn, "DROVER_NODE");
    struct path_buffer directory = install_path_get("node");

    /* options.js relies on --require being the last. */
    AUTO_STRING_LIST struct string_list options = {};
    if ((heap_limit > 0 && !sets_heap_limit(buffer_get_text(&app_options)) &&
         !add_option(&options, "--max-old-space-size=%" PRId64, heap_limit >> 20)) ||
        (has_preload && needs_read_permission(spawn->argv, variable, buffer_get_text(&app_options)) &&
         !add_option(&options, "--allow-fs-read=%s", directory.text)) ||
        (has_preload && !add_option(&options, "--require=%s/", directory.text)))
        return error_no_memory(err);
    if (options.count == 0)
        return 0;

    append_quoted(&text, &options);
    if (text.has_failed)
        return error_no_memory(err);
    if (has_preload)
        spawn_set_variable(spawn, "DROVER_NODE_OPTIONS", "%s", text.data);
    if (has_option_file)
        return insert_arguments(spawn, &options) ? 0 : error_no_memory(err);
    /* The preload precedes the app's options, so that it runs before any module can load node:cluster. */
    if (*variable)
        buffer_printf(&text, " %s", variable);
    spawn_set_variable(spawn, "NODE_OPTIONS", "%s", buffer_get_text(&text));
    return text.has_failed ? error_no_memory(err) : 0;
}
