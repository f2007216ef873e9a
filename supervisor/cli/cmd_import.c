/* `drover import`: converts a PM2 file to INI. */
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/config/config_source.h"

static int run_import(const struct invocation *invocation, struct error *err)
{
    static const char *const override_flags[] = { "env", "only" };
    AUTO_JSON json_t *source = nullptr;
    if (config_source_from_invocation(invocation, &source, err) < 0)
        return -err->code;
    for (size_t i = 0; i < countof(override_flags); i++) {
        const char *value = invocation_get_flag(invocation, override_flags[i]);
        if (value && config_source_override(source, override_flags[i], value, err) < 0)
            return -err->code;
    }
    AUTO_BUFFER struct buffer ini = {};
    if (config_source_convert_to_ini(source, &ini, err) < 0)
        return -err->code;
    if (isatty(STDOUT_FILENO))
        terminal_printf(stdout, "%s", buffer_get_text(&ini));
    else
        fputs(buffer_get_text(&ini), stdout);
    return fflush(stdout) != 0 || ferror(stdout) ? error_sys(err, "write the INI") : 0;
}

const struct command command_import = {
    .name = "import",
    .usage = "FILE",
    .help = "Print a PM2 file, or PM2's saved apps, as INI.",
    .description =
        "FILE is an ecosystem file in JavaScript, JSON or YAML, or ~/.pm2/dump.pm2. The result holds the "
        "apps' environment variables, including secrets.",
    .min_args = 1,
    .max_args = 1,
    .flags = (const struct command_flag[]){ { "env", 0, "NAME", "Apply the file's env_NAME." },
                                            { "only", 0, "APPS", "Print only these apps." },
                                            {} },
    .run = run_import,
};
