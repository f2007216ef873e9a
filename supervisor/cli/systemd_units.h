/* Identifies the systemd unit that manages the primary of a DROVER_HOME. */
#pragma once

#include "supervisor/base/instance_paths.h"

#define SYSTEM_UNIT_DIRECTORY "/etc/systemd/system/"
/* A symlink in DROVER_HOME. The startup unit of an npm installation runs its target, if that exists. */
#define UNIT_PROGRAM_LINK "drover"

struct systemd_unit {
    char name[NAME_MAX + 1];
    bool is_user_unit; /* managed by `systemctl --user` */
};

bool systemd_is_running(void);
/* Returns the unit that `drover startup` creates for `user` and `paths`. */
struct systemd_unit unit_get_startup_unit(const struct passwd *user, const struct instance_paths *paths);
/* Returns true, and sets *unit, if a unit manages the primary of `paths`. Commands must then not start
 * one. */
bool unit_find_owner(const struct instance_paths *paths, struct systemd_unit *unit);
/* If a unit manages the primary of `paths`, points UNIT_PROGRAM_LINK at the drover beside `primary_program`,
 * the absolute path of a droverd. */
[[nodiscard]] int unit_set_program(const struct instance_paths *paths, const char *primary_program,
                                   struct error *err);
/* Returns true if `name` can be part of a unit name without escaping. */
bool unit_is_safe_name(const char *name);
/* Returns the name of `user`, or the uid if the name is not safe in a unit. The caller frees the result. */
char *unit_format_user(const struct passwd *user);
