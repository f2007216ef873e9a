#include "supervisor/config/app_process.h"

#include <grp.h>
#include <sys/stat.h>

int app_context_set_user(const struct app_definition *definition, struct error *err)
{
    if (!definition->should_switch_user)
        return 0;
    if ((geteuid() == 0 &&
         setgroups(definition->groups.count, (const gid_t *)definition->groups.items) < 0) ||
        setgid(definition->gid) < 0 || setuid(definition->uid) < 0)
        return error_sys(err, "become user %u, group %u", definition->uid, definition->gid);
    return 0;
}

int app_process_enter_context(const struct app_definition *definition, struct error *err)
{
    environ = definition->env.items;
    if (setenv("DROVER_APP", definition->config.name, 1) < 0)
        return error_sys(err, "set the environment");
    if (definition->config.umask != SETTING_AUTO)
        umask((mode_t)definition->config.umask);
    if (app_context_set_user(definition, err) < 0)
        return -err->code;
    return chdir(definition->real_cwd) < 0 ? error_sys(err, "enter %s", definition->real_cwd) : 0;
}
