#include "supervisor/cli/systemd_units.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/hash.h"
#include "supervisor/config/path.h"

#define ENABLED_UNIT_DIRECTORY SYSTEM_UNIT_DIRECTORY "multi-user.target.wants"
#define SERVICE_UNIT_NAME "drover.service"

bool systemd_is_running(void)
{
    return path_is_directory("/run/systemd/system");
}

bool unit_is_safe_name(const char *name)
{
    static const char safe_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return *name && !name[strspn(name, safe_characters)];
}

char *unit_format_user(const struct passwd *user)
{
    return unit_is_safe_name(user->pw_name) ? text_copy(user->pw_name) : text_printf("%u", user->pw_uid);
}

static bool is_default_home(const struct passwd *user, const struct instance_paths *paths)
{
    struct instance_paths default_paths;
    return instance_paths_locate_for_user(&default_paths, user, &(struct error){}) == 0 &&
           strcmp(default_paths.runtime_directory, paths->runtime_directory) == 0;
}

struct systemd_unit unit_get_startup_unit(const struct passwd *user, const struct instance_paths *paths)
{
    struct systemd_unit unit = { "" };
    AUTO_FREE char *name = unit_format_user(user);
    if (is_default_home(user, paths))
        snprintf(unit.name, sizeof unit.name, "drover-%s.service", name);
    else
        snprintf(unit.name, sizeof unit.name, "drover-%s-%08x.service", name,
                 (unsigned)hash_text(paths->runtime_directory));
    return unit;
}

static struct systemd_unit get_service_unit(const struct instance_paths *paths)
{
    struct systemd_unit unit = { SERVICE_UNIT_NAME };
    const char *dash = strchr(paths->runtime_directory, '-');
    if (dash)
        snprintf(unit.name, sizeof unit.name, "drover@%s.service", dash + 1);
    return unit;
}

/* root and the drover user can always control the system service. If they started their own primary, later
 * commands would connect to it and never to the service. */
static bool should_use_service(const struct passwd *user)
{
    struct instance_paths service_paths;
    return (user->pw_uid == 0 || strcmp(user->pw_name, "drover") == 0) &&
           instance_paths_locate_service(&service_paths) &&
           (path_has_file(ENABLED_UNIT_DIRECTORY, SERVICE_UNIT_NAME) ||
            path_is_directory(service_paths.runtime_directory));
}

bool unit_find_owner(const struct instance_paths *paths, struct systemd_unit *unit)
{
    *unit = get_service_unit(paths);
    if (instance_paths_is_service(paths))
        return true;
    struct stat directory_stat;
    const struct passwd *user =
        getpwuid(stat(paths->runtime_directory, &directory_stat) == 0 ? directory_stat.st_uid : geteuid());
    if (!user || !systemd_is_running())
        return false;
    *unit = unit_get_startup_unit(user, paths);
    if (path_has_file(ENABLED_UNIT_DIRECTORY, unit->name))
        return true;
    *unit = (struct systemd_unit){ SERVICE_UNIT_NAME };
    unit->is_user_unit =
        is_default_home(user, paths) &&
        path_has_file(user->pw_dir, ".config/systemd/user/default.target.wants/" SERVICE_UNIT_NAME);
    return unit->is_user_unit || should_use_service(user);
}

int unit_set_program(const struct instance_paths *paths, const char *primary_program, struct error *err)
{
    struct systemd_unit unit;
    if (instance_paths_is_service(paths) || !unit_find_owner(paths, &unit))
        return 0;
    int directory_length = (int)(strrchr(primary_program, '/') - primary_program);
    AUTO_FREE char *target = text_printf("%.*s/drover", directory_length, primary_program);
    AUTO_FREE char *link_path = text_printf("%s/" UNIT_PROGRAM_LINK, paths->runtime_directory);
    AUTO_FREE char *temporary_path = text_printf("%s.new", link_path);
    unlink(temporary_path);
    if (symlink(target, temporary_path) < 0 || rename(temporary_path, link_path) < 0)
        return error_sys(err, "link %s to %s for %s", link_path, target, unit.name);
    return 0;
}
