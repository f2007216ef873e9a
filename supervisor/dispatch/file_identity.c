#include "supervisor/dispatch/file_identity.h"

#include <grp.h>
#include <sys/fsuid.h>

void file_identity_restore(struct file_identity *saved_identity)
{
    if (!saved_identity->is_switched)
        return;
    setfsuid(geteuid());
    setfsgid(getegid());
    setgroups((size_t)saved_identity->group_count, saved_identity->groups);
}

int file_identity_switch(struct file_identity *saved_identity, const struct listener *listener,
                         const struct app_definition *definition)
{
    if (!listener_binds_as_user(listener, definition))
        return 0;
    saved_identity->group_count = getgroups(MAX_GROUP_COUNT, saved_identity->groups);
    if (saved_identity->group_count < 0 ||
        setgroups(definition->groups.count, (const gid_t *)definition->groups.items) < 0)
        return -1;
    saved_identity->is_switched = true;
    setfsgid(definition->gid);
    setfsuid(definition->uid);
    return 0;
}
