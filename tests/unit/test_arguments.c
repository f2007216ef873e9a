/* Command-line parsing and the command table. */
#include "supervisor/cli/arguments.h"
#include "supervisor/cli/commands.h"
#include "tests/harness/harness.h"

static void append_list(struct buffer *text, char *const *items, size_t count)
{
    buffer_puts(text, " |");
    for (size_t i = 0; i < count; i++)
        buffer_printf(text, " %s", items[i]);
}

/* Returns "COMMAND | arguments | flags | settings | trailing arguments", or the error. */
static const char *parse_to_text(const char *line)
{
    AUTO_FREE char *copy = strdup(line);
    char *args[32] = {};
    int count = 0;
    for (char *arg = strtok(copy, " "); arg; arg = strtok(nullptr, " "))
        args[count++] = arg;
    const struct command *command;
    struct invocation invocation;
    struct error err;
    AUTO_BUFFER struct buffer text = {};
    int result = arguments_parse(count, args, &command, &invocation, &err);
    if (result < 0) {
        buffer_printf(&text, "%s: %s", result == -EUSAGE ? "usage" : "failed", err.text);
    } else {
        buffer_puts(&text, command ? command->name : "none");
        append_list(&text, invocation.argv, (size_t)invocation.argc);
        append_list(&text, invocation.flags.items, invocation.flags.count);
        append_list(&text, invocation.settings.items, invocation.settings.count);
        append_list(&text, invocation.trailing_args.items, invocation.trailing_args.count);
    }
    invocation_deinit(&invocation);
    return format_text("%s", buffer_get_text(&text));
}

static void parser_accepts_flags_in_any_position_and_form(void **)
{
    static const char *const cases[][2] = {
        { "start a.js -i -1", "start | a.js | | workers=-1 |" },
        { "start -i4 --name=x=y a.js", "start | a.js | | workers=4 name=x=y |" },
        { "-s start -fi 2 a.js", "start | a.js | silent=true force=true | workers=2 |" },
        { "start a.js --no-autorestart --no-vizion", "start | a.js | | autorestart=false vizion=false |" },
        { "start a.js --env.Key_1 v", "start | a.js | | env.Key_1=v |" },
        { "start npm -- start --help -i 2", "start | npm | | | start --help -i 2" },
        { "start --watch a.js", "start | a.js | | watch=true |" },
        { "start a.js --watch src", "start | a.js | | watch=src |" },
        { "start a.js --watch --time", "start | a.js | | watch=true time=true |" },
        { "start a.js --max-memory-restart 1G", "start | a.js | | max_memory=1G |" },
        { "start a.js --sticky false", "start | a.js | | sticky=false |" },
        { "start --sticky off a.js", "start | a.js | | sticky=off |" },
        { "start --time yes", "start | yes | | time=true |" },
        { "--no-daemon start a.js", "start | a.js | no-daemon=true | |" },
        { "--name ls -i 2 start a.js -- x", "start | a.js | | name=ls workers=2 | x" },
        { "start a.js --stop-exit-codes 0 2", "start | a.js | | stop_exit_codes=0 stop_exit_codes=2 |" },
        { "save --force=false", "save | | | |" },
        { "scale web -1", "scale | web -1 | | |" },
        { "del -- -odd", "delete | -odd | | |" },
        { "startOrGracefulReload f.json -a", "startOrReload | f.json | update-env=true | |" },
        { "--version", "version | | | |" },
        { "scale --help", "scale | | help=true | |" },
        { "--help", "none | | help=true | |" },
    };
    for (size_t i = 0; i < countof(cases); i++)
        if (strcmp(parse_to_text(cases[i][0]), cases[i][1]) != 0)
            FAIL("\"%s\": expected \"%s\", got \"%s\"", cases[i][0], cases[i][1], parse_to_text(cases[i][0]));
}

static void parser_reports_cause_and_hint_on_usage_error(void **)
{
    static const char *const cases[][2] = {
        { "stauts", "usage: unknown command 'stauts': did you mean 'status'?" },
        { "start a.js --drain-timout 1s", "did you mean --drain-timeout?" },
        { "status --jsno", "usage: status has no flag --jsno" },
        { "start node a.js --frobnicate", "the app's own flags go after --" },
        { "start a.js --name", "usage: --name needs a value" },
        { "start a.js --name -- x", "usage: --name needs a value" },
        { "status --workers 2", "usage: status has no flag --workers" },
        { "scale web", "usage: usage: drover scale APP" },
        { "deploy ecosystem.config.js production", "PM2's `deploy` over SSH has no counterpart" },
        { "-s", "usage: name a command" },
        { "install pm2-logrotate", "failed: PM2's `install` has no counterpart: drover has no modules" },
    };
    for (size_t i = 0; i < countof(cases); i++)
        if (!strstr(parse_to_text(cases[i][0]), cases[i][1]))
            FAIL("\"%s\": expected \"%s\" in \"%s\"", cases[i][0], cases[i][1], parse_to_text(cases[i][0]));
}

static void command_table_has_no_conflicting_names_or_flags(void **)
{
    for (size_t i = 0; i < command_count; i++) {
        const struct command *command = command_table[i].command, *found;
        AUTO_FREE char *names =
            strdup(format_text("%s %s", command->name, command->aliases ? command->aliases : ""));
        struct error err;
        assert_non_null(command->usage);
        for (char *name = strtok(names, " "); name; name = strtok(nullptr, " ")) {
            assert_int_equal(command_find(name, &found, &err), 0);
            assert_ptr_equal(found, command);
        }
        for (const struct command_flag *flag = command->flags; flag && flag->name; flag++)
            for (const struct command_flag *global = global_flags; global->name; global++)
                if (strcmp(flag->name, global->name) == 0 ||
                    (flag->short_name && flag->short_name == global->short_name))
                    FAIL("%s shadows the global flag --%s", command->name, global->name);
    }
    for (const struct command_flag *global = global_flags; global->name; global++)
        assert_true(!setting_find(global->name) &&
                    !(global->short_name && setting_find_by_letter(global->short_name)));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(parser_accepts_flags_in_any_position_and_form),
        SYSTEM_TEST(parser_reports_cause_and_hint_on_usage_error),
        SYSTEM_TEST(command_table_has_no_conflicting_names_or_flags),
    };
    return RUN_TESTS(tests, argc, argv);
}
