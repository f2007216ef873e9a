/* `drover serve`: starts drover-serve as an app, with its options in the PM2_SERVE_* variables. */
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/config/file_server.h"
#include "supervisor/config/path.h"

extern const struct command command_start;

static const struct {
    const char *flag, *variable;
} flag_variables[] = {
    { "host", "PM2_SERVE_HOST" },
    { "spa", "PM2_SERVE_SPA" },
    { "ftp", "PM2_SERVE_FTP" },
    { "basic-auth-username", "PM2_SERVE_BASIC_AUTH_USERNAME" },
    { "basic-auth-password", "PM2_SERVE_BASIC_AUTH_PASSWORD" },
};

static const char *get_variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static int add_location(const struct invocation *invocation, struct string_list *settings, struct error *err)
{
    const char *directory = invocation->argc > 0 ? invocation->argv[0] : get_variable("PM2_SERVE_PATH", ".");
    const char *port = invocation_get_flag(invocation, "port")
                           ?: invocation->argc > 1 ? invocation->argv[1]
                                                   : get_variable("PM2_SERVE_PORT", FILE_SERVER_DEFAULT_PORT);
    long port_number = port[strspn(port, "0123456789")] ? 0 : strtol(port, nullptr, 10);
    if (port_number < 1 || port_number > UINT16_MAX)
        return error_set(err, EUSAGE, "the port \"%s\" is not a number from 1 to 65535", port);
    if (!invocation_get_setting(invocation, "cwd") && !path_is_directory(directory))
        return error_set(err, ENOTDIR, "\"%s\" is not a directory", directory);
    if (!invocation_get_setting(invocation, "name"))
        string_list_pushf(settings, "name=" FILE_SERVER_NAME_PREFIX "%ld", port_number);
    string_list_pushf(settings, "env=PM2_SERVE_PATH=%s", directory);
    string_list_pushf(settings, "env=PM2_SERVE_PORT=%ld", port_number);
    return 0;
}

static int run_serve(const struct invocation *invocation, struct error *err)
{
    AUTO_STRING_LIST struct string_list settings = {};
    if (invocation->trailing_args.count > 0)
        return error_set(err, EUSAGE, "serve takes no arguments after --");
    if (add_location(invocation, &settings, err) < 0)
        return -err->code;
    for (size_t i = 0; i < countof(flag_variables); i++) {
        const char *value = invocation_get_flag(invocation, flag_variables[i].flag);
        if (value && !*value)
            return error_set(err, EUSAGE, "--%s needs a value", flag_variables[i].flag);
        if (value)
            string_list_pushf(&settings, "env=%s=%s", flag_variables[i].variable, value);
    }
    if (invocation_get_flag(invocation, "basic-auth-username") ||
        invocation_get_flag(invocation, "basic-auth-password"))
        string_list_push(&settings, "env=PM2_SERVE_BASIC_AUTH=true");
    if (invocation_get_flag(invocation, "monitor"))
        terminal_printf(stderr, "drover: --monitor is ignored: no monitoring script is added to pages\n");
    string_list_extend(&settings, &invocation->settings, 0);
    const struct invocation start = { .argc = 1,
                                      .argv = (char *[]){ FILE_SERVER_PROGRAM, nullptr },
                                      .flags = invocation->flags,
                                      .settings = settings };
    return command_start.run(&start, err);
}

const struct command command_serve = {
    .name = "serve",
    .aliases = "expose",
    .usage = "[DIRECTORY [PORT]]",
    .help = "Serve a static site or a single-page app.",
    .description =
        "It starts an app named static-page-server-PORT, by default for the working directory on port "
        "8080. No file outside DIRECTORY is served, and no dot file but `.well-known`. If the app is "
        "running, it is reloaded with these flags added to its earlier ones.",
    .max_args = 2,
    .flags =
        (const struct command_flag[]){
            { "port", .value_name = "PORT", .help = "The same as the PORT argument." },
            { "host", .value_name = "ADDRESS", .help = "Listen on this address instead of 0.0.0.0." },
            { "spa", .help = "Answer a request for a missing file with index.html." },
            { "ftp", .help = "List the directories that have no index.html." },
            { "basic-auth-username", .value_name = "NAME",
              .help = "Require basic authentication as this user." },
            { "basic-auth-password", .value_name = "PASSWORD", .help = "That user's password.",
              .is_secret = true },
            { "monitor", .value_name = "[NAME]" },
            { "force", 'f', .help = "If the name is taken, start another app as NAME-2." },
            { "no-daemon", .help = "Stay in the foreground, as `drover run` does." },
            {},
        },
    .takes_settings = true,
    .run = run_serve,
};
