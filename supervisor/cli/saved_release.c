#include "supervisor/cli/saved_release.h"

#include "supervisor/client/format.h"
#include "supervisor/client/release_history.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/text.h"

/* The history is kept by name, so it may be that of another app. */
static bool has_same_target(const json_t *source, const json_t *other)
{
    if (json_object_get(source, "file"))
        return json_equal(json_object_get(source, "file"), json_object_get(other, "file"));
    return json_equal(json_object_get(source, "command"), json_object_get(other, "command")) &&
           json_equal(json_object_get(source, "cwd"), json_object_get(other, "cwd"));
}

/* Whether resolving the source of `release` again would run the same files. */
static bool is_on_disk(const struct release_history *history, const json_t *release)
{
    AUTO_FREE char *cwd =
        json_copy_bytes_member(json_object_get(json_object_get(release, "definition"), "settings"), "cwd");
    AUTO_FREE char *real_cwd = cwd ? realpath(cwd, nullptr) : nullptr;
    AUTO_FREE char *directory = release_get_directory(release);
    struct error ignored;
    return real_cwd && strcmp(real_cwd, directory) == 0 &&
           release_check_files(history, release, false, &ignored) == 0;
}

static int set_release_directory(json_t *app, const json_t *release, struct error *err)
{
    json_t *source = json_object_get(app, "source");
    json_object_del(source, "release");
    if (!release_is_deployed(release))
        return 0;
    json_object_set(source, "release", json_object_get(json_object_get(release, "source"), "release"));
    return json_object_get(source, "file")
               ? config_source_override(source, "only", get_text_member(app, "name"), err)
               : 0;
}

int saved_app_select_release(json_t *app, const struct instance_paths *paths, struct error *err)
{
    AUTO_RELEASE_HISTORY struct release_history history = {};
    if (release_history_read(&history, paths, get_text_member(app, "name"), err) < 0)
        return 0;
    json_t *good = release_history_find_good(&history, release_history_get_current(&history));
    if (!good || !has_same_target(json_object_get(app, "source"), json_object_get(good, "source")))
        return 0;
    const json_t *newest = json_array_get(history.releases, 0);
    if (newest == good)
        return set_release_directory(app, good, err);
    if (release_is_deployed(good) || release_check_files(&history, good, false, err) == 0) {
        json_object_set(app, "source", json_object_get(good, "source"));
        json_object_set(app, "definition", json_object_get(good, "definition"));
        return 0;
    }
    if (json_get_bool(app, "running") && json_get_bool(newest, "rejected") && is_on_disk(&history, newest))
        return error_wrap(
            err,
            "it is left stopped, since its files were rejected. Fix them, then run `drover start %s`. "
            "Its last good release is not restorable",
            get_text_member(app, "name"));
    return set_release_directory(app, good, err);
}
