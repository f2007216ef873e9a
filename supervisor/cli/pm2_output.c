#include "supervisor/cli/pm2_output.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/format.h"
#include "supervisor/client/table.h"
#include "supervisor/config/pm2_app.h"

/* ---- Tables. `cells` has the rows one after another. */

static void push_cell(struct string_list *cells, const char *text)
{
    AUTO_BUFFER struct buffer escaped = {};
    terminal_escape(&escaped, text, strlen(text), false);
    string_list_push(cells, buffer_get_text(&escaped));
}

static int get_display_width(const char *text)
{
    int width;
    text_fit_to_width(text, INT_MAX, &width);
    return width;
}

/* `joints` has the left, inner and right joint. */
static void print_border(const int *widths, size_t column_count, const char *const joints[3])
{
    for (size_t column = 0; column < column_count; column++) {
        fputs(joints[column > 0], stdout);
        for (int i = 0; i < widths[column] + 2; i++)
            fputs("─", stdout);
    }
    puts(joints[2]);
}

static enum text_style get_cell_style(const char *text)
{
    return strcmp(text, "online") == 0                ? STYLE_GREEN
           : is_word_in_list(text, "stopped errored") ? STYLE_RED
                                                      : STYLE_NONE;
}

static void print_table(const struct string_list *cells, size_t column_count, bool has_header)
{
    int widths[TABLE_MAX_COLUMNS] = {};
    for (size_t i = 0; i < cells->count; i++)
        widths[i % column_count] = MAX(widths[i % column_count], get_display_width(cells->items[i]));
    print_border(widths, column_count, (const char *[]){ "┌", "┬", "┐" });
    for (size_t i = 0; i < cells->count; i++) {
        const char *text = cells->items[i];
        if (has_header && i == column_count)
            print_border(widths, column_count, (const char *[]){ "├", "┼", "┤" });
        fputs("│ ", stdout);
        terminal_print_styled(stdout, get_cell_style(text), "%s", text);
        printf("%*s %s", widths[i % column_count] - get_display_width(text), "",
               (i + 1) % column_count ? "" : "│\n");
    }
    print_border(widths, column_count, (const char *[]){ "└", "┴", "┘" });
}

/* ---- Fields */

static bool is_online(const json_t *process)
{
    return strcmp(pm2_get_process_text(process, "status"), "online") == 0;
}

static struct formatted_value format_uptime(const json_t *process)
{
    static const struct {
        int64_t seconds;
        char suffix;
    } units[] = { { 365 * 86400, 'Y' }, { 30 * 86400, 'M' }, { 86400, 'D' }, { 3600, 'h' }, { 60, 'm' } };
    if (!is_online(process))
        return format_value("0");
    long long seconds =
        MAX(clock_get_usec(CLOCK_REALTIME) / 1000 - pm2_get_process_integer(process, "pm_uptime"), 0) / 1000;
    for (size_t i = 0; i < countof(units); i++)
        if (seconds / units[i].seconds > 1)
            return format_value("%lld%c", seconds / units[i].seconds, units[i].suffix);
    return format_value("%llds", seconds);
}

static struct formatted_value format_memory(const json_t *process)
{
    double size = get_number_member(json_object_get(process, "monit"), "memory");
    const char *prefix = "";
    for (const char *next = "kmg"; *next && size >= 1024; next++) {
        prefix = next;
        size /= 1024;
    }
    return *prefix ? format_value("%.1f%cb", size, *prefix) : format_value("%.0fb", size);
}

static struct formatted_value format_member(const json_t *object, const char *key)
{
    return format_value("%lld", json_get_integer(object, key));
}

static const char *get_mode_name(const json_t *process)
{
    return strcmp(pm2_get_process_text(process, "exec_mode"), "fork_mode") == 0 ? "fork" : "cluster";
}

/* Returns the elements of `array` separated by spaces, or "N/A". The caller frees the result. */
static char *join_arguments(const json_t *array)
{
    struct buffer text = {};
    for (size_t i = 0; i < json_array_size(array); i++)
        buffer_printf(&text, "%s%s", i ? " " : "", json_string_value(json_array_get(array, i)) ?: "");
    buffer_puts(&text, json_array_size(array) ? "" : "N/A");
    return text_take(&text);
}

/* ---- Layouts */

static void push_cells(struct string_list *cells, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        push_cell(cells, texts[i]);
}

void pm2_print_list(const json_t *processes)
{
    static const char *const titles[] = { "id", "name",   "namespace", "version", "mode", "pid",     "uptime",
                                          "↺",  "status", "cpu",       "mem",     "user", "watching" };
    AUTO_STRING_LIST struct string_list cells = {};
    push_cells(&cells, titles, countof(titles));
    size_t i;
    const json_t *process;
    json_array_foreach (processes, i, process) {
        const json_t *details = json_object_get(process, "pm2_env");
        push_cells(&cells,
                   (const char * [countof(titles)]){
                       format_member(process, "pm_id").text, get_text_member(details, "name"),
                       get_text_member(details, "namespace"), get_text_member(details, "version"),
                       get_mode_name(process), format_member(process, "pid").text,
                       format_uptime(process).text, format_member(details, "restart_time").text,
                       get_text_member(details, "status"),
                       format_value("%g%%", get_number_member(json_object_get(process, "monit"), "cpu")).text,
                       format_memory(process).text, get_text_member(details, "username"),
                       json_get_bool(details, "watch") ? "enabled" : "disabled" },
                   countof(titles));
    }
    print_table(&cells, countof(titles), true);
}

void pm2_print_mini_list(const json_t *processes)
{
    size_t i;
    const json_t *process;
    json_array_foreach (processes, i, process) {
        const json_t *details = json_object_get(process, "pm2_env");
        terminal_printf(
            stdout,
            "+--- %s\nnamespace : %s\nversion : %s\npid : %lld\npm2 id : %lld\nstatus : %s\nmode : %s\n"
            "restarted : %lld\nuptime : %s\nmemory usage : %s\nerror log : %s\nwatching : %s\n\n",
            get_text_member(details, "name"), get_text_member(details, "namespace"),
            get_text_member(details, "version"), json_get_integer(process, "pid"),
            json_get_integer(process, "pm_id"), get_text_member(details, "status"), get_mode_name(process),
            json_get_integer(details, "restart_time"), format_uptime(process).text,
            format_memory(process).text, get_text_member(details, "pm_err_log_path"),
            json_get_bool(details, "watch") ? "yes" : "no");
    }
}

static struct formatted_value format_iso_time(json_int_t epoch_ms)
{
    char text[32];
    strftime(text, sizeof text, "%FT%T", gmtime_r(&(time_t){ epoch_ms / 1000 }, &(struct tm){}));
    return format_value("%s.%03lldZ", text, epoch_ms % 1000);
}

void pm2_print_description(const json_t *process)
{
    const json_t *details = json_object_get(process, "pm2_env");
    AUTO_FREE char *script_args = join_arguments(json_object_get(details, "args"));
    AUTO_FREE char *interpreter_args = join_arguments(json_object_get(details, "node_args"));
    const struct formatted_value restarts = format_member(details, "restart_time"),
                                 uptime = format_uptime(process), id = format_member(process, "pm_id"),
                                 unstable_restarts = format_member(details, "unstable_restarts"),
                                 created = format_iso_time(json_get_integer(details, "created_at"));
    const char *const rows[][2] = {
        { "status", get_text_member(details, "status") },
        { "name", get_text_member(details, "name") },
        { "namespace", get_text_member(details, "namespace") },
        { "version", get_text_member(details, "version") },
        { "restarts", restarts.text },
        { "uptime", uptime.text },
        { "script path", get_text_member(details, "pm_exec_path") },
        { "script args", script_args },
        { "error log path", get_text_member(details, "pm_err_log_path") },
        { "out log path", get_text_member(details, "pm_out_log_path") },
        { "interpreter", get_text_member(details, "exec_interpreter") },
        { "interpreter args", interpreter_args },
        { "script id", id.text },
        { "exec cwd", get_text_member(details, "pm_cwd") },
        { "exec mode", get_text_member(details, "exec_mode") },
        { "node.js version", json_get_string(details, "node_version") ?: "N/A" },
        { "node env", json_get_string(details, "NODE_ENV") ?: "N/A" },
        { "watch & reload", json_get_bool(details, "watch") ? "✔" : "✘" },
        { "unstable restarts", unstable_restarts.text },
        { "created at", created.text },
    };
    AUTO_STRING_LIST struct string_list cells = {};
    for (size_t i = 0; i < countof(rows); i++)
        push_cells(&cells, rows[i], 2);
    terminal_printf(stdout, " Describing process with id %s - name %s \n", id.text,
                    get_text_member(details, "name"));
    print_table(&cells, 2, false);
}

static void print_string_literal(const char *text)
{
    AUTO_BUFFER struct buffer quoted = {}, escaped = {};
    for (; *text; text++)
        buffer_printf(&quoted, "%s%c", strchr("'\\", *text) ? "\\" : "", *text);
    terminal_escape(&escaped, buffer_get_text(&quoted), quoted.length, false);
    printf("'%s'", buffer_get_text(&escaped));
}

static void print_key(const char *key)
{
    bool is_identifier = *key && !isdigit((unsigned char)*key);
    for (const char *cursor = key; *cursor; cursor++)
        is_identifier &= isalnum((unsigned char)*cursor) || *cursor == '_';
    if (is_identifier)
        fputs(key, stdout);
    else
        print_string_literal(key);
    fputs(": ", stdout);
}

void pm2_print_literal(const json_t *value, int depth)
{
    if (json_is_string(value)) {
        print_string_literal(json_string_value(value));
        return;
    }
    size_t count = json_array_size(value) + json_object_size(value);
    if (count == 0) {
        AUTO_FREE char *text = pm2_value_to_text(value);
        fputs(text, stdout);
        return;
    }
    const char *brackets = json_is_array(value) ? "[]" : "{}";
    void *iterator = json_object_iter((json_t *)value);
    for (size_t i = 0; i < count; i++, iterator = json_object_iter_next((json_t *)value, iterator)) {
        printf("%c\n%*s", i ? ',' : brackets[0], 2 * depth + 2, "");
        if (iterator)
            print_key(json_object_iter_key(iterator));
        pm2_print_literal(iterator ? json_object_iter_value(iterator) : json_array_get(value, i), depth + 1);
    }
    printf("\n%*s%c", 2 * depth, "", brackets[1]);
}
