/* `drover resolve`: reads a config source from stdin, and writes the resolved config to stdout. */
#include <stdio.h>

#include "supervisor/cli/commands.h"
#include "supervisor/config/config_source.h"

constexpr size_t MAX_SOURCE_SIZE = 16 << 20;

static int resolve_stdin(json_t **resolved_config, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    if (buffer_read_fd(&text, STDIN_FILENO, MAX_SOURCE_SIZE, err) < 0)
        return error_wrap(err, "read the config source");
    json_error_t json_error;
    AUTO_JSON json_t *source = json_loadb(buffer_get_text(&text), text.length, 0, &json_error);
    return source ? config_source_resolve(source, resolved_config, err)
                  : error_set(err, EINVAL, "read the config source: %s", json_error.text);
}

static int run_resolve(const struct invocation *, struct error *err)
{
    AUTO_JSON json_t *response = nullptr;
    bool failed = resolve_stdin(&response, err) < 0;
    if (failed)
        response = json_pack("{so}", "error", json_from_text(err->text));
    if (json_dumpf(response, stdout, JSON_COMPACT) < 0 || fflush(stdout) != 0)
        return error_sys(err, "write the resolved config");
    return failed;
}

/* The primary runs this command in a child process on each reload. */
const struct command command_resolve = { .name = "resolve", .usage = "", .run = run_resolve };
