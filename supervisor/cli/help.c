#include "supervisor/cli/help.h"

#include <string.h>

#include "supervisor/base/terminal.h"

constexpr int MIN_LINE_WIDTH = 60;
constexpr int MAX_LINE_WIDTH = 110;
constexpr int COMMAND_COLUMN = 18;
constexpr int FLAG_COLUMN = 34;

const struct help_topic help_topics[] = {
    { "Targets",
      "APP is an app's name, a namespace, a worker's id, `all`, a config file, a script's path or a "
      "`/regex/` that matches names. A number is tried as a name, then as a namespace, then as an id." },
    { "Exit status", "0 for success, 1 for failure, 2 for a usage error. A command returns when its "
                     "operation has completed." },
    { "Home", "`DROVER_HOME` holds one primary's control socket, saved apps and logs. The default is "
              "`~/.local/state/drover`, with the home directory from the passwd entry. If no primary runs "
              "there, commands connect to the system service, if permitted. A primary accepts commands from "
              "its owner, root and its `control_group`, whose members can "
              "run anything as its user." },
    {},
};

/* Word-wraps `text`. The current line is already at column `indent`, and further lines are indented to it. */
static void print_wrapped(FILE *stream, const char *text, int indent)
{
    int columns = terminal_get_width();
    int width = columns ? MAX(MIN(columns - 1, MAX_LINE_WIDTH), MIN_LINE_WIDTH) : MAX_LINE_WIDTH;
    for (int column = indent; *text;) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > width)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        column += fprintf(stream, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        if (*text == '\n')
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        text += *text != '\0';
    }
    fputc('\n', stream);
}

static void print_entry(FILE *stream, const char *label, const char *text, int indent)
{
    if (fprintf(stream, "  %-*s ", indent - 3, label) > indent)
        fprintf(stream, "\n%*s", indent, "");
    print_wrapped(stream, text, indent);
}

static void print_heading(FILE *stream, const char *heading)
{
    fputc('\n', stream);
    terminal_print_styled(stream, STYLE_BOLD, "%s", heading);
    fputc('\n', stream);
}

struct flag_label format_flag_label(const struct flag_info *flag)
{
    struct flag_label label;
    const char short_form[] = { '-', flag->short_name, ',', ' ', '\0' };
    bool is_optional = flag->type && flag->type->arity == ARITY_OPTIONAL;
    bool is_default_true =
        flag->type && !flag->value_name && flag->default_value && strcmp(flag->default_value, "true") == 0;
    snprintf(label.text, sizeof label.text, "%s--%s%s%s%s%s%s", flag->short_name ? short_form : "",
             is_default_true ? "[no-]" : "", flag->name, flag->value_name ? " " : "", is_optional ? "[" : "",
             flag->value_name ? flag->value_name : "", is_optional ? "]" : "");
    return label;
}

static void print_flags(FILE *stream, const struct command_flag *flags)
{
    struct flag_info flag;
    for (size_t i = 0; get_next_command_flag(flags, &i, &flag);)
        print_entry(stream, format_flag_label(&flag).text, flag.help, FLAG_COLUMN);
}

static void print_settings(FILE *stream)
{
    struct flag_info flag;
    const char *section = "";
    for (size_t i = 0; get_next_setting_flag(&i, &flag); section = flag.section) {
        if (strcmp(section, flag.section) != 0)
            print_heading(stream, flag.section);
        AUTO_BUFFER struct buffer text = {};
        buffer_puts(&text, flag.help);
        if (flag.default_value && flag.value_name)
            buffer_printf(&text, " Default: %s.", flag.default_value);
        print_entry(stream, format_flag_label(&flag).text, buffer_get_text(&text), FLAG_COLUMN);
    }
}

static void print_command(FILE *stream, const struct command *command)
{
    fprintf(stream, "Usage: drover %s %s\n", command->name, command->usage);
    if (command->aliases)
        fprintf(stream, "Also: %s\n", command->aliases);
    const char *paragraphs[] = { command->help, command->description };
    for (size_t i = 0; i < countof(paragraphs); i++) {
        if (paragraphs[i]) {
            fputc('\n', stream);
            print_wrapped(stream, paragraphs[i], 0);
        }
    }
    print_heading(stream, "Flags");
    print_flags(stream, command->flags);
    print_flags(stream, global_flags);
    if (command->takes_settings)
        print_settings(stream);
}

static void print_overview(FILE *stream)
{
    fputs("drover: " DROVER_SUMMARY ".\n\nUsage: drover COMMAND [flags]\n", stream);
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        const struct command_entry *entry = &command_table[i];
        if (i == 0 || strcmp(entry->section, entry[-1].section) != 0)
            print_heading(stream, entry->section);
        print_entry(stream, entry->command->name, entry->command->help, COMMAND_COLUMN);
    }
    for (const struct help_topic *topic = help_topics; topic->title; topic++) {
        print_heading(stream, topic->title);
        fputs("  ", stream);
        print_wrapped(stream, topic->text, 2);
    }
    fputs("\n`drover help COMMAND` shows a command's flags.\n", stream);
}

void help_print(FILE *stream, const struct command *command)
{
    if (command)
        print_command(stream, command);
    else
        print_overview(stream);
}

static int run_help(const struct invocation *invocation, struct error *err)
{
    const struct command *command = nullptr;
    if (invocation->argc > 0 && command_find(invocation->argv[0], &command, err) < 0)
        return -err->code;
    help_print(stdout, command);
    return 0;
}

const struct command command_help = {
    .name = "help",
    .usage = "[COMMAND]",
    .help = "List the commands, or show the help for one.",
    .max_args = 1,
    .run = run_help,
};

static int run_version(const struct invocation *invocation, struct error *)
{
    puts(invocation_get_flag(invocation, "json") ? "{\"version\":\"" DROVER_VERSION "\"}"
                                                 : "drover " DROVER_VERSION);
    return 0;
}

const struct command command_version = {
    .name = "version",
    .usage = "",
    .help = "Print this program's version, as `drover --version` does.",
    .flags = (const struct command_flag[]){ JSON_FLAG, {} },
    .run = run_version,
};
