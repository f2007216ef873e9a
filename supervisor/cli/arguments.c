#include "supervisor/cli/arguments.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/buffer.h"
#include "supervisor/base/string_list.h"
#include "supervisor/cli/commands.h"

struct parser {
    int arg_count, index;
    char **args;
    const struct command *command;
    struct invocation *invocation;
    struct error *err;
};

/* The result of looking up a flag. */
struct flag_match {
    const char *key;
    struct string_list *list; /* receives the flag; nullptr if the flag is unknown */
    enum setting_arity arity;
    bool is_secret;
};

/* "-1" is a number and not a flag, as in `scale web -1`. */
static bool is_flag(const char *arg)
{
    return arg[0] == '-' && arg[1] && !isdigit((unsigned char)arg[1]);
}

static bool is_number(const char *arg)
{
    return *arg && !arg[strspn(arg, "0123456789")];
}

static struct flag_match match_flag_in_list(struct parser *parser, const struct command_flag *flags,
                                            const char *name, char short_name)
{
    for (const struct command_flag *flag = flags; flag && flag->name; flag++) {
        if (name ? compute_edit_distance(flag->name, name) != 0 : flag->short_name != short_name)
            continue;
        enum setting_arity arity = !flag->value_name            ? ARITY_NONE
                                   : flag->value_name[0] == '[' ? ARITY_OPTIONAL
                                                                : ARITY_REQUIRED;
        return (struct flag_match){ flag->name, &parser->invocation->flags, arity, flag->is_secret };
    }
    return (struct flag_match){};
}

/* Looks up a flag by `name`, or by `short_name` if `name` is nullptr. */
static struct flag_match match_flag(struct parser *parser, const char *name, char short_name)
{
    const struct command *command = parser->command;
    struct flag_match match =
        match_flag_in_list(parser, command ? command->flags : nullptr, name, short_name);
    if (!match.list)
        match = match_flag_in_list(parser, global_flags, name, short_name);
    if (match.list || !command || !command->takes_settings)
        return match;
    const struct setting *setting = name ? setting_find(name) : setting_find_by_letter(short_name);
    if (!setting)
        return match;
    return (struct flag_match){ name && strchr(name, '.') ? name : setting->key,
                                &parser->invocation->settings, setting->type->arity };
}

static int report_unknown_flag(struct parser *parser, const char *dashes, const char *name)
{
    const struct command *command = parser->command;
    if (!command)
        return error_set(parser->err, EUSAGE, "%s%s is not a global flag: put it after the command", dashes,
                         name);
    const char *nearest = command->takes_settings && name[0] && name[1] ? setting_suggest_key(name) : nullptr;
    for (const struct command_flag *flag = command->flags; flag && flag->name; flag++)
        if (compute_edit_distance(flag->name, name) <= strlen(name) / 3)
            nearest = flag->name;
    char hint[128];
    if (nearest) {
        snprintf(hint, sizeof hint, "did you mean --%s?", nearest);
        for (char *cursor = hint; (cursor = strchr(cursor, '_'));)
            *cursor = '-';
    } else {
        snprintf(hint, sizeof hint, "see `drover help %s`%s", command->name,
                 command->takes_settings ? "; the app's own flags go after --, or in quotes with its command"
                                         : "");
    }
    return error_set(parser->err, EUSAGE, "%s has no flag %s%s: %s", command->name, dashes, name, hint);
}

static int add_flag(struct parser *parser, struct flag_match match, const char *value)
{
    AUTO_BUFFER struct buffer pair = {};
    buffer_printf(&pair, "%s=%s", match.key, value);
    if (match.is_secret)
        explicit_bzero((char *)value, strlen(value));
    return !pair.has_failed && string_list_add(match.list, pair.data) ? 0 : error_no_memory(parser->err);
}

/* Returns true if the next argument is a boolean value, as in `--sticky false`. If no other argument can
 * be the target, as in `--time yes`, it is the target instead. */
static bool is_next_arg_boolean(const struct parser *parser)
{
    const char *following = parser->index + 1 < parser->arg_count ? parser->args[parser->index + 1] : nullptr;
    return parser->index < parser->arg_count &&
           is_word_in_list(parser->args[parser->index], "true false on off yes no") &&
           (parser->invocation->argc > 0 || (following && !is_flag(following)));
}

/* Adds the flag, and consumes the next argument if it is the flag's value. */
static int add_flag_with_value(struct parser *parser, struct flag_match match, const char *flag_text)
{
    const char *next = parser->index < parser->arg_count ? parser->args[parser->index] : nullptr;
    /* PM2's --filter-env means true if no value follows. */
    if (strcmp(match.key, "filter_env") == 0 && (!next || is_flag(next)))
        return add_flag(parser, match, "true");
    bool consumes_next =
        match.arity == ARITY_REQUIRED ||
        (match.list == &parser->invocation->settings && is_next_arg_boolean(parser)) ||
        (match.arity == ARITY_OPTIONAL && parser->invocation->argc > 0 && next && !is_flag(next));
    if (!consumes_next)
        return add_flag(parser, match, "true");
    if (!next || strcmp(next, "--") == 0)
        return error_set(parser->err, EUSAGE, "%s needs a value", flag_text);
    parser->index++;
    if (add_flag(parser, match, next) < 0)
        return -parser->err->code;
    /* PM2 accepts exit codes as separate arguments, which would otherwise be passed to the app. */
    while (strcmp(match.key, "stop_exit_codes") == 0 && parser->index < parser->arg_count &&
           is_number(parser->args[parser->index]))
        if (add_flag(parser, match, parser->args[parser->index++]) < 0)
            return -parser->err->code;
    return 0;
}

static int parse_long_flag(struct parser *parser, const char *arg)
{
    const char *equals = strchr(arg, '=');
    AUTO_FREE char *name = strndup(arg + 2, strcspn(arg + 2, "="));
    if (!name)
        return error_no_memory(parser->err);
    struct flag_match match = match_flag(parser, name, 0);
    /* Commands test only whether a boolean flag is present, so a false value must omit it. */
    if (equals && match.list == &parser->invocation->flags && match.arity == ARITY_NONE &&
        is_word_in_list(equals + 1, "false off no 0"))
        return 0;
    if (match.list)
        return equals ? add_flag(parser, match, equals + 1) : add_flag_with_value(parser, match, arg);
    if (!equals && text_starts_with(name, "no-")) {
        match = match_flag(parser, name + 3, 0);
        if (match.list == &parser->invocation->settings)
            return add_flag(parser, match, "false");
    }
    return report_unknown_flag(parser, "--", name);
}

static int parse_short_flags(struct parser *parser, const char *arg)
{
    for (const char *cursor = arg + 1; *cursor; cursor++) {
        struct flag_match match = match_flag(parser, nullptr, *cursor);
        if (!match.list)
            return report_unknown_flag(parser, "-", arg + 1);
        if (!cursor[1])
            return add_flag_with_value(parser, match, arg);
        if (match.arity != ARITY_NONE)
            return add_flag(parser, match, cursor + 1 + (cursor[1] == '='));
        if (add_flag(parser, match, "true") < 0)
            return -parser->err->code;
    }
    return 0;
}

static int parse_argument(struct parser *parser, char *arg)
{
    struct invocation *invocation = parser->invocation;
    if (!parser->command && (!strcmp(arg, "--version") || !strcmp(arg, "-v") || !strcmp(arg, "-V")))
        return command_find("version", &parser->command, parser->err);
    if (parser->command && strcmp(arg, "--") == 0) {
        /* For a command that takes no app arguments, -- only ends flag parsing. */
        bool has_trailing_args = parser->command->takes_settings;
        if (has_trailing_args)
            invocation->trailing_args = (struct string_list){ parser->args + parser->index,
                                                              (size_t)(parser->arg_count - parser->index) };
        for (; parser->index < parser->arg_count; parser->index++)
            if (!has_trailing_args)
                invocation->argv[invocation->argc++] = parser->args[parser->index];
        return 0;
    }
    if (is_flag(arg))
        return arg[1] == '-' ? parse_long_flag(parser, arg) : parse_short_flags(parser, arg);
    if (!parser->command)
        return command_find(arg, &parser->command, parser->err);
    invocation->argv[invocation->argc++] = arg;
    return 0;
}

/* *command is nullptr if `args` includes the command name. */
static int parse_command_line(int arg_count, char **args, const struct command **command,
                              struct invocation *invocation, struct error *err)
{
    *invocation = (struct invocation){ .argv = calloc((size_t)arg_count + 1, sizeof *invocation->argv) };
    if (!invocation->argv)
        return error_no_memory(err);
    struct parser parser = {
        .arg_count = arg_count, .args = args, .command = *command, .invocation = invocation, .err = err
    };
    int result = 0;
    while (result == 0 && parser.index < arg_count)
        result = parse_argument(&parser, args[parser.index++]);
    const struct command *found = *command = parser.command;
    if (result < 0)
        return result;
    if (invocation_get_flag(invocation, "help"))
        return 0;
    if (!found)
        return error_set(err, EUSAGE, "name a command: `drover help` lists them");
    if (found->excess_args_hint && invocation->argc > found->max_args)
        return error_set(err, EUSAGE, "usage: drover %s %s. %s", found->name, found->usage,
                         found->excess_args_hint);
    if (invocation->argc < found->min_args || (found->max_args >= 0 && invocation->argc > found->max_args))
        return error_set(err, EUSAGE, "usage: drover %s %s", found->name, found->usage);
    return 0;
}

/* Handles flags before the command name. Which flags take a value depends on the command, so each argument
 * that is a command name is moved to args[0] in sequence, and stays there if the line then parses. */
static bool parse_with_leading_flags(int arg_count, char **args, const struct command **command,
                                     struct invocation *invocation)
{
    struct error ignored;
    for (int index = 1; index < arg_count && strcmp(args[index], "--") != 0; index++) {
        char *name = args[index];
        const struct command *found;
        if (command_find(name, &found, &ignored) < 0)
            continue;
        invocation_deinit(invocation);
        memmove(args + 1, args, (size_t)index * sizeof *args);
        args[0] = name;
        *command = nullptr;
        if (parse_command_line(arg_count, args, command, invocation, &ignored) == 0)
            return true;
        memmove(args, args + 1, (size_t)index * sizeof *args);
        args[index] = name;
    }
    return false;
}

int arguments_parse_for_command(int arg_count, char **args, const struct command *command,
                                struct invocation *invocation, struct error *err)
{
    return parse_command_line(arg_count, args, &command, invocation, err);
}

int arguments_parse(int arg_count, char **args, const struct command **command, struct invocation *invocation,
                    struct error *err)
{
    *command = nullptr;
    int result = parse_command_line(arg_count, args, command, invocation, err);
    return result < 0 && !*command && arg_count > 1 && is_flag(args[0]) &&
                   parse_with_leading_flags(arg_count, args, command, invocation)
               ? 0
               : result;
}
