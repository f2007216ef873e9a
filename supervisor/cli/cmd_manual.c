/* `drover manual`: generates the man pages and docs/commands.md from the command and settings tables. */
#include <string.h>

#include "supervisor/cli/help.h"

static bool is_section_start(size_t index)
{
    return index == 0 || strcmp(command_table[index].section, command_table[index - 1].section) != 0;
}

/* Escapes Markdown metacharacters outside code spans. */
static void print_markdown_text(const char *text, bool in_table)
{
    for (bool in_code = false; *text; text++) {
        in_code ^= *text == '`';
        if ((in_table && *text == '|') || (!in_code && strchr("*<", *text)))
            putchar('\\');
        putchar(*text);
    }
}

static void print_markdown_flags(const struct command_flag *flags)
{
    struct flag_info flag;
    bool is_first = true;
    for (size_t i = 0; get_next_command_flag(flags, &i, &flag); is_first = false) {
        fputs(is_first ? "\n| Flag | Meaning |\n|---|---|\n| `" : "| `", stdout);
        print_markdown_text(format_flag_label(&flag).text, true);
        fputs("` | ", stdout);
        print_markdown_text(flag.help, true);
        puts(" |");
    }
}

static void print_markdown_command(const struct command *command)
{
    printf("\n### %s\n\n```\ndrover %s%s%s\n```\n\n", command->name, command->name,
           *command->usage ? " " : "", command->usage);
    print_markdown_text(command->help, false);
    if (command->aliases)
        printf(" Also: `%s`.", command->aliases);
    if (command->takes_settings)
        fputs(" Every [setting](configuration.md) is a flag too.", stdout);
    if (command->description) {
        fputs("\n\n", stdout);
        print_markdown_text(command->description, false);
    }
    putchar('\n');
    print_markdown_flags(command->flags);
}

static void print_markdown(void)
{
    puts("<!-- Written by `make docs` from the tables in supervisor/cli/. -->\n# Commands\n\n"
         "Flags may appear anywhere before `--`, as `--key value` or `--key=value`. Every command takes "
         "these:");
    print_markdown_flags(global_flags);
    for (const struct help_topic *topic = help_topics; topic->title; topic++)
        printf("\n**%s.** %s\n", topic->title, topic->text);
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        if (is_section_start(i))
            printf("\n## %s\n", command_table[i].section);
        print_markdown_command(command_table[i].command);
    }
}

/* Writes `text` as one escaped roff line. Code spans become bold. */
static void write_roff_line(FILE *page, const char *text)
{
    fputs("\\&", page);
    for (bool in_code = false; *text; text++) {
        if (*text == '`')
            fputs((in_code = !in_code) ? "\\fB" : "\\fR", page);
        else if (*text == '\\')
            fputs("\\e", page);
        else if (*text == '-')
            fputs("\\-", page);
        else if (*text == '\n')
            fputs("\n.br\n\\&", page);
        else
            fputc(*text, page);
    }
    fputc('\n', page);
}

static void write_roff_flag(FILE *page, const struct flag_info *flag)
{
    fputs(".TP\n.B ", page);
    write_roff_line(page, format_flag_label(flag).text);
    write_roff_line(page, flag->help);
    if (flag->default_value && flag->value_name) {
        fputs("Default:\n", page);
        write_roff_line(page, flag->default_value);
    }
}

static void write_roff_flags(FILE *page, const struct command_flag *flags)
{
    struct flag_info flag;
    for (size_t i = 0; get_next_command_flag(flags, &i, &flag);)
        write_roff_flag(page, &flag);
}

static void write_roff_command(FILE *page, const struct command *command)
{
    fprintf(page, ".SH NAME\ndrover-%s \\- ", command->name);
    write_roff_line(page, command->help);
    fprintf(page, ".SH SYNOPSIS\n.B drover %s\n", command->name);
    write_roff_line(page, command->usage);
    fputs(".SH DESCRIPTION\n", page);
    write_roff_line(page, command->description ? command->description : command->help);
    if (command->aliases)
        fprintf(page, ".PP\nAlso:\n.B %s\n", command->aliases);
    fputs(".SH OPTIONS\n", page);
    write_roff_flags(page, command->flags);
    write_roff_flags(page, global_flags);
    struct flag_info flag;
    const char *section = "";
    for (size_t i = 0; command->takes_settings && get_next_setting_flag(&i, &flag); section = flag.section) {
        if (strcmp(section, flag.section) != 0)
            fprintf(page, ".SS %s\n", flag.section);
        write_roff_flag(page, &flag);
    }
    fputs(".SH SEE ALSO\n.BR drover (1)\n", page);
}

static void write_roff_overview(FILE *page)
{
    fputs(".SH NAME\ndrover \\- " DROVER_SUMMARY "\n.SH SYNOPSIS\n.B drover\nCOMMAND [flags]\n.SH COMMANDS\n",
          page);
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        if (is_section_start(i))
            fprintf(page, ".SS %s\n", command_table[i].section);
        fprintf(page, ".TP\n.BR drover\\-%s (1)\n", command_table[i].command->name);
        write_roff_line(page, command_table[i].command->help);
    }
    fputs(".SH OPTIONS\n", page);
    write_roff_flags(page, global_flags);
    fputs(".SH NOTES\n", page);
    for (const struct help_topic *topic = help_topics; topic->title; topic++) {
        fprintf(page, ".SS %s\n", topic->title);
        write_roff_line(page, topic->text);
    }
}

/* Writes the man page for `entry`, or drover.1 if `entry` is nullptr. */
static int write_page(const char *directory, const struct command_entry *entry, struct error *err)
{
    char name[NAME_MAX], path[PATH_MAX];
    snprintf(name, sizeof name, "drover%s%s", entry ? "-" : "", entry ? entry->command->name : "");
    snprintf(path, sizeof path, "%s/%s.1", directory, name);
    FILE *page = fopen(path, "we");
    if (!page)
        return error_sys(err, "create %s", path);
    fprintf(page, ".TH %s 1 \"\" \"drover " DROVER_VERSION "\" \"drover manual\"\n.ad l\n.nh\n", name);
    if (entry)
        write_roff_command(page, entry->command);
    else
        write_roff_overview(page);
    return fclose(page) != 0 ? error_sys(err, "write %s", path) : 0;
}

static int run_manual(const struct invocation *invocation, struct error *err)
{
    if (invocation->argc == 0) {
        print_markdown();
        return 0;
    }
    for (size_t i = 0; i < command_count && command_table[i].section; i++)
        if (write_page(invocation->argv[0], &command_table[i], err) < 0)
            return -err->code;
    return write_page(invocation->argv[0], nullptr, err);
}

const struct command command_manual = {
    .name = "manual",
    .usage = "[DIRECTORY]",
    .help = "Write the man pages into DIRECTORY, or else print docs/commands.md.",
    .max_args = 1,
    .run = run_manual,
};
