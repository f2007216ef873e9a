#include "supervisor/client/targets.h"

#include <regex.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/client/format.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/settings.h"

struct matcher {
    const json_t *apps;
    json_t *matches; /* by app name: true for all slots, or an array of slots */
};

static bool add_match(struct matcher *matcher, const json_t *app)
{
    json_object_set_new(matcher->matches, get_text_member(app, "name"), json_true());
    return true;
}

static bool match_by_key(struct matcher *matcher, const char *key, const char *target)
{
    bool found = false;
    size_t i;
    const json_t *app;
    json_array_foreach (matcher->apps, i, app)
        if (!target || (*target && strcmp(get_text_member(app, key), target) == 0))
            found = add_match(matcher, app);
    return found;
}

static bool is_id(const char *target)
{
    return *target && !target[strspn(target, "0123456789")];
}

static bool match_by_id(struct matcher *matcher, const char *target)
{
    if (!is_id(target))
        return false;
    size_t i, slot;
    const json_t *app, *id;
    json_array_foreach (matcher->apps, i, app) {
        json_array_foreach (json_object_get(app, "ids"), slot, id) {
            if (json_integer_value(id) != strtoll(target, nullptr, 10))
                continue;
            const char *name = get_text_member(app, "name");
            if (!json_object_get(matcher->matches, name))
                json_object_set_new(matcher->matches, name, json_array());
            json_array_append_new(json_object_get(matcher->matches, name), json_integer((json_int_t)slot));
            return true;
        }
    }
    return false;
}

static bool match_by_inode(struct matcher *matcher, const char *key, const struct stat *file)
{
    bool found = false;
    size_t i;
    const json_t *app;
    struct stat other;
    json_array_foreach (matcher->apps, i, app)
        if (stat(get_text_member(app, key), &other) == 0 && other.st_dev == file->st_dev &&
            other.st_ino == file->st_ino)
            found = add_match(matcher, app);
    return found;
}

/* Matches the apps that were started from `file`, and also those that it defines, because they may have
 * been started from another release's copy of it. */
static int match_by_config_file(struct matcher *matcher, char *target, const struct stat *file,
                                struct error *err)
{
    bool found = match_by_inode(matcher, "file", file);
    struct invocation invocation = { .argc = 1, .argv = &target };
    AUTO_JSON json_t *source = nullptr;
    AUTO_JSON json_t *resolved_config = nullptr;
    if (config_source_from_invocation(&invocation, &source, err) < 0 ||
        config_source_resolve(source, &resolved_config, err) < 0)
        return found ? 0 : -err->code;
    size_t i;
    const json_t *app;
    json_array_foreach (json_object_get(resolved_config, "apps"), i, app)
        match_by_key(matcher, "name", get_text_member(app, "name"));
    return 0;
}

static int match_by_regex(struct matcher *matcher, const char *target, struct error *err)
{
    AUTO_FREE char *pattern = strndup(target + 1, strlen(target) - 2);
    regex_t regex;
    if (!pattern || regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return error_set(err, EUSAGE, "%s is not a POSIX extended regular expression", target);
    bool found = false;
    size_t i;
    const json_t *app;
    json_array_foreach (matcher->apps, i, app)
        if (regexec(&regex, get_text_member(app, "name"), 0, nullptr, 0) == 0)
            found = add_match(matcher, app);
    regfree(&regex);
    return found ? 0 : error_set(err, ENOENT, "no app's name matches %s", target);
}

static int report_no_match(const struct matcher *matcher, const char *target, struct error *err)
{
    if (strcmp(target, "all") == 0)
        return error_set(err, ENOENT, "there are no apps");
    if (is_id(target))
        return error_set(err, ENOENT, "no app or worker has the name or id %s", target);
    size_t i, min_distance = strlen(target) / 3 + 2;
    const json_t *app, *nearest = nullptr;
    json_array_foreach (matcher->apps, i, app) {
        size_t distance = compute_edit_distance(target, get_text_member(app, "name"));
        if (distance < min_distance) {
            min_distance = distance;
            nearest = app;
        }
    }
    if (nearest)
        return error_set(err, ENOENT, "no app is named '%s': did you mean '%s'?", target,
                         get_text_member(nearest, "name"));
    return error_set(err, ENOENT, "no app is named '%s'", target);
}

static bool match_by_name(struct matcher *matcher, const char *target)
{
    return match_by_key(matcher, "name", strcmp(target, "all") == 0 ? nullptr : target) ||
           match_by_key(matcher, "namespace", target) || match_by_id(matcher, target);
}

static bool is_regex(const char *target)
{
    size_t length = strlen(target);
    return length > 2 && target[0] == '/' && target[length - 1] == '/';
}

static int match_target(struct matcher *matcher, char *target, struct error *err)
{
    if (match_by_name(matcher, target))
        return 0;
    struct stat file;
    bool exists = stat(target, &file) == 0;
    if (is_regex(target)) {
        int result = match_by_regex(matcher, target, err);
        if (result == 0 || !exists)
            return result;
    }
    if (exists && target_is_config(target))
        return match_by_config_file(matcher, target, &file, err);
    return exists && match_by_inode(matcher, "script", &file) ? 0 : report_no_match(matcher, target, err);
}

bool targets_are_names(const json_t *report, char *const *targets, int target_count)
{
    AUTO_JSON json_t *matches = json_object();
    struct matcher matcher = { json_object_get(report, "apps"), matches };
    for (int i = 0; i < target_count; i++)
        if (strcmp(targets[i], "all") != 0 && !match_by_name(&matcher, targets[i]) &&
            !(is_regex(targets[i]) && access(targets[i], F_OK) < 0))
            return false;
    return target_count > 0;
}

int targets_select(const json_t *report, char *const *targets, int target_count, json_t **apps,
                   struct error *err)
{
    AUTO_JSON json_t *matches = json_object();
    struct matcher matcher = { json_object_get(report, "apps"), matches };
    for (int i = 0; i < target_count; i++)
        if (match_target(&matcher, targets[i], err) < 0)
            return -err->code;
    *apps = json_array();
    size_t i;
    json_t *app;
    json_array_foreach (matcher.apps, i, app) {
        json_t *match = json_object_get(matches, get_text_member(app, "name"));
        if (json_is_array(match))
            json_object_set(app, "chosen_slots", match);
        if ((match || target_count == 0) && json_array_append(*apps, app) < 0)
            return error_no_memory(err);
    }
    return 0;
}

bool targets_has_slot(const json_t *app, int slot)
{
    const json_t *chosen = json_object_get(app, "chosen_slots"), *item;
    size_t i;
    json_array_foreach (chosen, i, item)
        if (json_integer_value(item) == slot)
            return true;
    return !chosen;
}

bool targets_has_all_slots(const json_t *app)
{
    for (int slot = 0; slot < json_get_integer(app, "count"); slot++)
        if (!targets_has_slot(app, slot))
            return false;
    return true;
}

json_t *targets_get_names(const json_t *apps)
{
    json_t *names = json_array();
    size_t i;
    const json_t *app;
    json_array_foreach (apps, i, app)
        json_array_append(names, json_object_get(app, "name"));
    return names;
}
