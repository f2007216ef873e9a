#include "supervisor/runtime/plain/trap_policy.h"

#include <string.h>

#include "supervisor/dispatch/socket_file.h"

/* Before an app has listened, only its command shows whether it may use a Unix socket. The programs named
 * here take the path from a file, and unlink it when they exit. */
static bool command_suggests_unix_socket(const struct string_list *argv)
{
    static const char *const patterns[] = { "unix:", ".sock", "--uds", "php-fpm", "puma" };
    for (size_t i = 0; i < argv->count; i++)
        for (size_t k = 0; k < countof(patterns); k++)
            if (strstr(argv->items[i], patterns[k]))
                return true;
    return false;
}

struct optional_traps trap_policy_select(const struct worker *worker)
{
    const struct app_config *config = worker->model.config;
    struct optional_traps traps = {
        .unix_calls = !worker->app->listeners && command_suggests_unix_socket(&worker->definition->argv),
        .accept = config->dispatch == DISPATCH_SHARED,
    };
    FOR_EACH (listener, worker->app->listeners) {
        bool is_unix = listener->bound_address.any.sa_family == AF_UNIX;
        traps.unix_calls |= is_unix && !config->socket_activation;
        traps.accept |=
            listener->is_socket_activated || (is_unix && !socket_file_is_pooled(listener, config));
    }
    return traps;
}
