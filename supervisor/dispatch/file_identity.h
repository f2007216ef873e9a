/* Switches the primary's file system identity to the user of an app, until the end of the enclosing block. */
#pragma once

#include "supervisor/dispatch/listener.h"

constexpr int MAX_GROUP_COUNT = 256;

struct file_identity {
    bool is_switched;
    int group_count;
    gid_t groups[MAX_GROUP_COUNT];
};

#define AUTO_IDENTITY __attribute__((cleanup(file_identity_restore)))

/* Does nothing unless listener_binds_as_user. Returns 0, or -1 with errno set. */
[[nodiscard]] int file_identity_switch(struct file_identity *saved_identity, const struct listener *listener,
                                       const struct app_definition *definition);
void file_identity_restore(struct file_identity *saved_identity);
