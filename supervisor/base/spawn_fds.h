/* Gives a spawned child its descriptors, without copying those of all the other workers.
 *
 * The child starts in the primary's descriptor table (CLONE_FILES), and leaves it with CLOSE_RANGE_UNSHARE,
 * which copies only the descriptors below the range. One of those is a spawn socket, on which the primary has
 * sent the child's descriptors, so the primary can close them at once. If no spawn socket is free, the table
 * is copied. */
#pragma once

#include "supervisor/base/init_link.h"

constexpr int MAX_CHILD_FDS = 67;
constexpr pid_t SPAWN_IN_PROGRESS = -1;

struct child_fds {
    int fds[MAX_CHILD_FDS]; /* indexed by their numbers in the child; a negative one is /dev/null */
    int count;
    struct spawn_socket *socket; /* if set, the child needs CLONE_FILES */
};

/* Called by the init process while descriptor numbers are low. It creates none if descriptors are scarce, or
 * if a container's seccomp profile refuses close_range. */
void spawn_sockets_create(void);
/* Whether the primary has spawn sockets, and so a working close_range. */
bool spawn_sockets_exist(void);
/* Frees the socket of a child that has died before receiving, if there is one. */
void spawn_sockets_release(pid_t child_pid);

/* The parent calls these before and after the clone. `child_pid` is negative if that failed. */
void child_fds_send(struct child_fds *child_fds);
void child_fds_set_receiver(const struct child_fds *child_fds, pid_t child_pid);
/* Called by the child, and SHARED_MEMORY_SAFE if spawn_sockets_exist. Closes all other descriptors. Returns 0
 * or a negative errno. */
[[nodiscard]] int child_fds_install(struct child_fds *child_fds);
