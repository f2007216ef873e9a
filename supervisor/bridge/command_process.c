#include "supervisor/bridge/command_process.h"

#include <string.h>
#include <sys/mman.h>

#include "supervisor/config/pm2_app.h"

/* The apps' own timeouts bound a command. */
constexpr msec_t COMMAND_TIMEOUT_MS = 24 * 3600 * 1000;
constexpr size_t STDERR_SIZE_LIMIT = 64 << 10;

struct child_context {
    const json_t *env;
    const char *directory;
};

static int prepare_child(void *argument, struct error *err)
{
    const struct child_context *context = argument;
    if (context->directory && chdir(context->directory) < 0)
        return error_sys(err, "change directory to %s", context->directory);
    if (!context->env)
        return 0;
    AUTO_FREE char *home = text_copy(getenv("DROVER_HOME") ?: "");
    clearenv();
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)context->env, name, value) {
        AUTO_FREE char *text = pm2_value_to_text(value);
        if (setenv(name, text, 1) < 0)
            return error_sys(err, "set the variable \"%s\"", name);
    }
    return setenv("DROVER_HOME", home, 1) < 0 ? error_no_memory(err) : 0;
}

static void on_child_exit(struct child_process *child, int status)
{
    struct command_process *command = CONTAINER_OF(child, struct command_process, child);
    AUTO_BUFFER struct buffer output = {};
    lseek(command->stderr_fd, 0, SEEK_SET);
    buffer_read_fd(&output, command->stderr_fd, STDERR_SIZE_LIMIT, &(struct error){});
    close_if_open(&command->stderr_fd);
    if (output.length == 0)
        buffer_printf(&output, "the command ended with wait status %d", status);
    command->on_done(command, status == 0 ? nullptr : output.data ? text_trim(output.data) : "out of memory");
}

int command_process_start(struct command_process *command, const struct string_list *argv, const json_t *env,
                          const char *directory, struct error *err)
{
    AUTO_CLOSE int stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    if (stderr_fd < 0)
        return error_sys(err, "create a file for the command's stderr");
    /* drover-tools has all commands, and this path stays valid if a package manager replaces the file. */
    struct spawn_options options = { .program = "/proc/self/exe",
                                     .argv = argv->items,
                                     .stdio = { -1, -1, stderr_fd },
                                     .prepare = prepare_child,
                                     .context = &(struct child_context){ env, directory } };
    command->child.on_exit = on_child_exit;
    if (child_process_start(&command->child, &options, COMMAND_TIMEOUT_MS, err) < 0)
        return -err->code;
    command->stderr_fd = take_fd(&stderr_fd);
    return 0;
}
