#include "supervisor/core/app_context.h"

static int prepare_hook_process(void *context, struct error *err)
{
    const struct hook_command *command = context;
    const struct worker *worker = command->worker;
    if (app_process_enter_context(command->definition, err) < 0)
        return -err->code;
    if (worker && (setenv_number("DROVER_PID", worker->pid) < 0 ||
                   setenv_number("DROVER_SLOT", worker->model.slot) < 0 ||
                   setenv_number("DROVER_WORKER", worker->id) < 0))
        return error_sys(err, "set the environment");
    return 0;
}

int hook_command_start(struct child_process *child, const struct hook_command *command, struct error *err)
{
    struct spawn_options options = { .program = "/bin/sh",
                                     .argv = (char *[]){ "sh", "-c", (char *)command->text, nullptr },
                                     .stdio = { -1, command->output_fd, command->output_fd },
                                     .prepare = prepare_hook_process,
                                     .context = (void *)command };
    return child_process_start(child, &options, command->timeout, err);
}
