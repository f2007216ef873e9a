/* Locates and creates the directories of one primary (its DROVER_HOME): control socket, saved apps and
 * logs. */
#pragma once

#include <limits.h>
#include <pwd.h>

#include "common/address.h"

struct instance_paths {
    char runtime_directory[PATH_MAX]; /* control socket and lock */
    char state_directory[PATH_MAX];   /* saved apps */
    char log_directory[PATH_MAX];
};

/* Uses DROVER_HOME, else the system service's directories, else the user's default. Creates nothing. A
 * DROVER_HOME of /run/drover or /run/drover-NAME selects that service's three directories. */
[[nodiscard]] int instance_paths_locate(struct instance_paths *paths, struct error *err);
/* Locates the default directories of `user`. */
[[nodiscard]] int instance_paths_locate_for_user(struct instance_paths *paths, const struct passwd *user,
                                                 struct error *err);
/* Locates the system service's directories. Returns false if DROVER_HOME is set, which excludes all
 * others. */
bool instance_paths_locate_service(struct instance_paths *paths);
/* Returns whether only systemd should start the primary of `paths`. */
bool instance_paths_is_service(const struct instance_paths *paths);
/* Sets this process's DROVER_HOME to that of the unit drover@`name`. */
[[nodiscard]] int instance_paths_select_service(const char *name, struct error *err);
/* Creates any missing directory. */
[[nodiscard]] int instance_paths_create(const struct instance_paths *paths, struct error *err);
/* Creates the directories and acquires the lock that a running primary holds. Returns the lock's
 * descriptor, or -EWOULDBLOCK with the owner's pid in `err` if another primary holds it. */
[[nodiscard]] int instance_paths_lock(const struct instance_paths *paths, struct error *err);
/* The same, without first asking a primary whose lock file was deleted to recreate it. */
[[nodiscard]] int instance_paths_lock_file(const struct instance_paths *paths, struct error *err);
/* Whether `lock_fd` is still the lock file of `paths`. */
bool instance_paths_is_lock_file(const struct instance_paths *paths, int lock_fd);

/* Sets `address` to the control socket, through /proc/self/fd if the path is too long for sun_path.
 * Returns a descriptor that the caller owns; `address` is valid while it is open. */
[[nodiscard]] int instance_paths_get_control_address(const struct instance_paths *paths,
                                                     struct address *address, struct error *err);
