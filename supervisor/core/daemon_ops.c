#include "supervisor/core/daemon_ops.h"

static const struct daemon_ops *installed_ops;

void daemon_ops_install(const struct daemon_ops *ops)
{
    installed_ops = ops;
}

void primary_stop(int exit_status)
{
    installed_ops->stop(exit_status);
}

int primary_configure(const json_t *settings, struct error *err)
{
    return installed_ops->configure(settings, err);
}

void primary_check_finished(void)
{
    installed_ops->check_finished();
}

void primary_upgrade(const char *program, struct operation *operation)
{
    installed_ops->upgrade(program, operation);
}
