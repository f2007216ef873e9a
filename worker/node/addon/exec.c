/* Replaces the process with another program. process.execve needs Node 22.15, and closes every descriptor
 * but stdio. */
#include "worker/node/addon/addon.h"

#include <argz.h>
#include <fcntl.h>
#include <string.h>

napi_value exec_replace_process(napi_env env, napi_call call)
{
    napi_value arguments[2];
    size_t count = countof(arguments), size = 0;
    int32_t kept_fd = -1;
    napi_get_cb_info(env, call, &count, arguments, nullptr, nullptr);
    napi_get_value_string_utf8(env, arguments[0], nullptr, 0, &size);
    napi_get_value_int32(env, arguments[1], &kept_fd);
    size++;
    AUTO_FREE char *words = calloc(1, size);
    AUTO_FREE char **argv = calloc(size + 1, sizeof *argv);
    if (words && argv && napi_get_value_string_utf8(env, arguments[0], words, size, nullptr) == 0) {
        argz_extract(words, size, argv);
        /* Node sets FD_CLOEXEC on the descriptors that it inherits. */
        const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, kept_fd };
        for (size_t i = 0; i < countof(fds); i++)
            fcntl(fds[i], F_SETFD, 0);
        execv(argv[0], argv + 1);
    }
    napi_throw_error(env, nullptr, strerror(errno));
    return nullptr;
}
