#include "supervisor/config/account.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>

#include "supervisor/config/environment.h"

static bool parse_id(const char *text, id_t *id)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *id = (id_t)number;
    return !*end && text[0] != '-' && number < (id_t)-1;
}

int account_resolve_group(const struct raw_settings *settings, const char *key, json_t *json,
                          const char *member, struct error *err)
{
    const char *name = raw_settings_get(settings, key);
    if (!name)
        return 0;
    const struct group *group = getgrnam(name);
    id_t gid = group ? group->gr_gid : 0;
    if (!group && !parse_id(name, &gid))
        return error_set(err, ENOENT, "%s: there is no group \"%s\"", key, name);
    json_object_set_new(json, member, json_integer(gid));
    return 0;
}

static json_t *get_group_ids(const struct passwd *account, gid_t gid)
{
    AUTO_FREE gid_t *groups = exit_if_null(calloc(NGROUPS_MAX, sizeof *groups));
    int count = NGROUPS_MAX;
    if (!account || getgrouplist(account->pw_name, gid, groups, &count) < 0) {
        groups[0] = gid;
        count = 1;
    }
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(array, json_integer(groups[i]));
    return array;
}

int account_resolve_user(const struct raw_settings *app, json_t *definition, json_t *env, struct error *err)
{
    const char *user = raw_settings_get(app, "user");
    if (account_resolve_group(app, "group", definition, "gid", err) < 0 ||
        account_resolve_group(app, "socket_group", definition, "socket_gid", err) < 0)
        return -err->code;
    if (!user && !raw_settings_find(app, "group"))
        return 0;
    const struct passwd *account = user ? getpwnam(user) : nullptr;
    id_t uid = account ? account->pw_uid : geteuid();
    if (user && !account && !parse_id(user, &uid))
        return error_set(err, ENOENT, "user: there is no user \"%s\"", user);
    account = account ? account : getpwuid(uid);
    if (!raw_settings_find(app, "group"))
        json_object_set_new(definition, "gid", json_integer(account ? account->pw_gid : uid));
    json_object_set_new(definition, "uid", json_integer(uid));
    if (user) {
        environment_set(env, "HOME", account ? account->pw_dir : "/");
        environment_set(env, "USER", account ? account->pw_name : user);
        environment_set(env, "LOGNAME", account ? account->pw_name : user);
    }
    json_object_set_new(definition, "groups", get_group_ids(account, json_get_integer(definition, "gid")));
    return 0;
}
