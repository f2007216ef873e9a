/* `drover completions`: generates shell completions from the command and settings tables. The scripts get
 * app names from `drover names` at completion time. */
#include <stdio.h>
#include <string.h>

#include "supervisor/cli/commands.h"

typedef void flag_printer(const struct command *command, const struct flag_info *flag);

static bool takes_apps(const struct command *command)
{
    return strstr(command->usage, "APP");
}

static bool takes_files(const struct command *command)
{
    return command->takes_settings || strstr(command->usage, "FILE") || strstr(command->usage, "PROGRAM");
}

static void print_flags(const struct command *command, flag_printer *print_flag)
{
    struct flag_info flag;
    for (size_t i = 0; get_next_command_flag(command->flags, &i, &flag);)
        print_flag(command, &flag);
    for (size_t i = 0; get_next_command_flag(global_flags, &i, &flag);)
        print_flag(command, &flag);
    for (size_t i = 0; command->takes_settings && get_next_setting_flag(&i, &flag);)
        print_flag(command, &flag);
}

static void print_names(const struct command *command, char separator)
{
    fputs(command->name, stdout);
    if (command->aliases)
        putchar(separator);
    for (const char *cursor = command->aliases; cursor && *cursor; cursor++)
        putchar(*cursor == ' ' ? separator : *cursor);
}

static const char *const *get_choices(const struct flag_info *flag)
{
    return flag->value_name && flag->type ? flag->type->choices : nullptr;
}

static void print_choices(const struct flag_info *flag)
{
    for (const char *const *choice = get_choices(flag); *choice; choice++)
        printf("%s%s", *choice, choice[1] ? " " : "");
}

/* Prints the first sentence of `text`, escaped for single quotes, with a backslash before each of
 * `special_characters`. */
static void print_summary(const char *text, const char *special_characters)
{
    for (; *text && !(*text == '.' && (!text[1] || text[1] == ' ')); text++) {
        if (strchr(special_characters, *text))
            putchar('\\');
        if (*text == '\'')
            fputs("'\\''", stdout);
        else if (*text != '`')
            putchar(*text);
    }
}

static void print_bash_flag(const struct command *, const struct flag_info *flag)
{
    printf(" --%s", flag->name);
}

static void print_bash_script(void)
{
    puts("# bash completion for drover\n"
         "_drover() {\n"
         "    local word=${COMP_WORDS[COMP_CWORD]} words= apps= name\n"
         "    COMPREPLY=()\n"
         "    case $COMP_CWORD:${COMP_WORDS[1]} in");
    fputs("    1:* | 2:help) words='", stdout);
    for (size_t i = 0; i < command_count && command_table[i].section; i++)
        printf(" %s", command_table[i].command->name);
    puts("' ;;\n    *)\n        case ${COMP_WORDS[1]} in");
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        fputs("        ", stdout);
        print_names(command_table[i].command, '|');
        printf(") %swords='", takes_apps(command_table[i].command) ? "apps=yes " : "");
        print_flags(command_table[i].command, print_bash_flag);
        puts("' ;;");
    }
    puts("        esac\n"
         "        [[ $word == -* ]] || words=\n"
         "        case ${COMP_WORDS[COMP_CWORD - 1]} in");
    struct flag_info flag;
    for (size_t i = 0; get_next_setting_flag(&i, &flag);) {
        if (get_choices(&flag)) {
            printf("        --%s) apps= words='", flag.name);
            print_choices(&flag);
            puts("' ;;");
        }
    }
    puts("        esac ;;\n"
         "    esac\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
         "    [[ $apps ]] || return 0\n"
         "    # Names do not go through compgen, which would expand them.\n"
         "    while IFS= read -r name; do\n"
         "        printf -v name %q \"$name\"\n"
         "        [[ $name != \"$word\"* ]] || COMPREPLY+=(\"$name\")\n"
         "    done < <(\"$1\" names 2>/dev/null)\n"
         "}\n"
         "complete -o default -F _drover drover");
}

static void print_zsh_flag(const struct command *, const struct flag_info *flag)
{
    printf(" \\\n        '*--%s%s[", flag->name, flag->value_name ? "=" : "");
    print_summary(flag->help, "[]\\:");
    putchar(']');
    if (get_choices(flag)) {
        fputs(":value:(", stdout);
        print_choices(flag);
        putchar(')');
    } else if (flag->value_name) {
        fputs(!flag->type || flag->type->is_path ? ":value:_files" : ":value: ", stdout);
    }
    putchar('\'');
}

static void print_zsh_script(void)
{
    puts("#compdef drover\n"
         "_drover_apps() {\n"
         "    local -a names=(${(f)\"$($program names 2>/dev/null)\"})\n"
         "    compadd -a names\n"
         "}\n"
         "_drover() {\n"
         "    local program=$words[1]\n"
         "    local -a subcommands=(");
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        printf("        '%s:", command_table[i].command->name);
        print_summary(command_table[i].command->help, "");
        puts("'");
    }
    puts("    )\n"
         "    if ((CURRENT == 2)) || [[ $words[2] == help ]]; then\n"
         "        _describe command subcommands\n"
         "        return\n"
         "    fi\n"
         "    shift words\n"
         "    ((CURRENT--))\n"
         "    case $words[1] in");
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        const struct command *command = command_table[i].command;
        fputs("    ", stdout);
        print_names(command, '|');
        fputs(") _arguments -S", stdout);
        print_flags(command, print_zsh_flag);
        printf(" \\\n        '*:word:{%s%s:}' ;;\n", takes_apps(command) ? "_drover_apps; " : "",
               takes_files(command) ? "_files; " : "");
    }
    puts("    esac\n"
         "}\n"
         "if [[ $funcstack[1] == _drover ]]; then _drover \"$@\"; else compdef _drover drover; fi");
}

static void print_fish_condition(const struct command *command)
{
    fputs("complete -c drover -n '__fish_seen_subcommand_from ", stdout);
    print_names(command, ' ');
    putchar('\'');
}

static void print_fish_flag(const struct command *command, const struct flag_info *flag)
{
    print_fish_condition(command);
    printf(" -l %s", flag->name);
    if (flag->short_name)
        printf(" -s %c", flag->short_name);
    if (get_choices(flag)) {
        fputs(" -x -a '", stdout);
        print_choices(flag);
        putchar('\'');
    } else if (flag->value_name) {
        fputs(!flag->type || flag->type->is_path ? " -r -F" : " -x", stdout);
    }
    fputs(" -d '", stdout);
    print_summary(flag->help, "\\");
    puts("'");
}

static void print_fish_script(void)
{
    puts("# fish completion for drover\ncomplete -c drover -f");
    for (size_t i = 0; i < command_count && command_table[i].section; i++) {
        const struct command *command = command_table[i].command;
        printf("complete -c drover -n __fish_use_subcommand -a %s -d '", command->name);
        print_summary(command->help, "\\");
        puts("'");
        if (takes_apps(command) || takes_files(command)) {
            print_fish_condition(command);
            printf("%s%s\n", takes_files(command) ? " -F" : "",
                   takes_apps(command) ? " -a '(drover names 2>/dev/null)'" : "");
        }
        print_flags(command, print_fish_flag);
    }
}

static int run_completions(const struct invocation *invocation, struct error *err)
{
    static const struct {
        const char *name;
        void (*print)(void);
    } shells[] = { { "bash", print_bash_script },
                   { "zsh", print_zsh_script },
                   { "fish", print_fish_script } };
    for (size_t i = 0; i < countof(shells); i++) {
        if (strcmp(shells[i].name, invocation->argv[0]) == 0) {
            shells[i].print();
            return 0;
        }
    }
    return error_set(err, EUSAGE, "there are completions for bash, zsh and fish, but not '%s'",
                     invocation->argv[0]);
}

const struct command command_completions = {
    .name = "completions",
    .aliases = "completion",
    .usage = "bash|zsh|fish",
    .help = "Print a shell's completion script.",
    .description = "Load it with `source <(drover completions bash)`, the same for zsh, or "
                   "`drover completions fish | source`.",
    .min_args = 1,
    .max_args = 1,
    .run = run_completions,
};
