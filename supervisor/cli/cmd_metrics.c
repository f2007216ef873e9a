/* `drover metrics`: prints the primary's metrics as Prometheus text or JSON. */
#include <math.h>
#include <string.h>

#include "supervisor/base/string_list.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/client/control_client.h"

/* Returns the unescaped text before `delimiter`, and advances *cursor past the delimiter. */
static json_t *parse_until(const char **cursor, char delimiter)
{
    AUTO_BUFFER struct buffer text = {};
    for (; **cursor && **cursor != delimiter; ++*cursor) {
        bool escaped = **cursor == '\\' && (*cursor)[1];
        *cursor += escaped;
        buffer_append(&text, escaped && **cursor == 'n' ? "\n" : *cursor, 1);
    }
    *cursor += **cursor != '\0';
    return json_from_text(buffer_get_text(&text));
}

static json_t *parse_labels(const char **cursor)
{
    json_t *labels = json_object();
    while (**cursor == '{' || **cursor == ',') {
        ++*cursor;
        AUTO_JSON json_t *name = parse_until(cursor, '=');
        *cursor += **cursor == '"';
        json_object_set_new(labels, json_string_value(name), parse_until(cursor, '"'));
    }
    *cursor += **cursor == '}';
    return labels;
}

static json_t *parse_sample(const char *line)
{
    size_t length = strcspn(line, "{ ");
    const char *cursor = line + length;
    json_t *labels = parse_labels(&cursor);
    double value = strtod(cursor, nullptr);
    json_t *number = !isfinite(value) ? json_null()
                     : fabs(value) < 0x1p63 && value == (double)(json_int_t)value
                         ? json_integer((json_int_t)value)
                         : json_real(value);
    return json_pack("{ss% so so}", "name", line, length, "labels", labels, "value", number);
}

/* The primary writes each family as a HELP line, a TYPE line and its samples. */
static json_t *parse_families(char *text)
{
    json_t *families = json_array(), *family = nullptr;
    for (const char *line; (line = strsep(&text, "\n"));) {
        if (text_starts_with(line, "# HELP ")) {
            line += strlen("# HELP ");
            json_t *name = parse_until(&line, ' ');
            family = json_pack("{so so s[]}", "name", name, "help", parse_until(&line, '\n'), "samples");
            if (json_array_append_new(families, family) < 0)
                family = nullptr;
        } else if (text_starts_with(line, "# TYPE ")) {
            json_object_set_new(family, "type", json_string(strrchr(line, ' ') + 1));
        } else if (*line) {
            json_array_append_new(json_object_get(family, "samples"), parse_sample(line));
        }
    }
    return families;
}

static int run_metrics(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *text = nullptr;
    if (client_request_once(nullptr, json_pack("{ss}", "do", "metrics"), &text, err) < 0)
        return -err->code;
    if (invocation_get_flag(invocation, "json")) {
        AUTO_FREE char *lines = strndup(json_string_value(text), json_string_length(text));
        AUTO_JSON json_t *families = lines ? parse_families(lines) : nullptr;
        if (!families)
            return error_no_memory(err);
        terminal_print_json(families);
    } else if (isatty(STDOUT_FILENO)) {
        terminal_printf(stdout, "%s", json_string_value(text));
    } else {
        /* Not escaped: a Prometheus parser would reject the \xNN sequences in a label. */
        fwrite(json_string_value(text), 1, json_string_length(text), stdout);
    }
    return 0;
}

const struct command command_metrics = {
    .name = "metrics",
    .usage = "",
    .help = "Print the contents of /metrics, as Prometheus text.",
    .description =
        "`--json` prints an array of families, each with its name, help, type and samples. A sample "
        "has a name, labels and a value, which is null where it is NaN or infinite.",
    .flags = (const struct command_flag[]){ JSON_FLAG, {} },
    .run = run_metrics,
};
