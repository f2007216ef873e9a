/* `drover reference`: generates the settings tables of docs/configuration.md. */
#include <stdio.h>
#include <string.h>

#include "supervisor/cli/commands.h"
#include "supervisor/config/text.h"

static void print_code_list(const char *names)
{
    AUTO_FREE char *copy = text_copy(names);
    for (char *rest = copy, *name; (name = strsep(&rest, " "));)
        printf("`%s`%s", name, rest ? ", " : "");
}

static void print_row(const struct setting *setting)
{
    const char *const *choices = setting->type->choices;
    printf("| `%s%s`", setting->scope == SCOPE_FLAG ? "--" : "", setting->key);
    if (setting->short_flag)
        printf(", `-%c`", setting->short_flag);
    printf(" | %s", choices ? "" : setting->type->value_name);
    for (size_t i = 0; choices && choices[i]; i++)
        printf("%s`%s`", i ? ", " : "", choices[i]);
    fputs(" | ", stdout);
    if (setting->default_value)
        print_code_list(setting->default_value);
    printf(" | %s", setting->help);
    if (setting->aliases) {
        fputs(" Also ", stdout);
        print_code_list(setting->aliases);
        fputs(".", stdout);
    }
    puts(" |");
}

static int run_reference(const struct invocation *, struct error *)
{
    for (size_t i = 0; i < setting_count && setting_table[i].help; i++) {
        if (i == 0 || strcmp(setting_table[i].section, setting_table[i - 1].section) != 0)
            printf("\n### %s\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n",
                   setting_table[i].section);
        print_row(&setting_table[i]);
    }
    return 0;
}

const struct command command_reference = { .name = "reference", .usage = "", .run = run_reference };
