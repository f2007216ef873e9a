/* The attributes of a socket file that decide who may connect. */
#pragma once

#include <sys/types.h>

struct socket_permissions {
    mode_t mode; /* with the file type, so 0 means unknown */
    uid_t uid;
    gid_t gid;
    int acl_size;
    char acl[260]; /* 32 entries */
};

/* Returns false unless `path` is a socket. */
bool socket_permissions_read(const char *path, struct socket_permissions *permissions);
/* Does nothing unless `path` is a socket. It never follows a symbolic link, which the owner of the directory
 * could put there. */
void socket_permissions_write(const char *path, const struct socket_permissions *permissions);
