/* `drover record-releases`: updates release histories for the primary. lifecycle/release_monitor.h describes
 * its input and output. */
#include <fcntl.h>
#include <sys/file.h>

#include "supervisor/cli/commands.h"
#include "supervisor/client/format.h"
#include "supervisor/client/release_history.h"
#include "supervisor/config/path.h"
#include "supervisor/deploy/git.h"

constexpr size_t MAX_INPUT_SIZE = 256 << 20;
/* An older release stays in the history while it is current, or its deployed directory exists. */
constexpr size_t MAX_RELEASE_COUNT = 10;
constexpr size_t MAX_GENERATION_COUNT = 32;

static bool has_same_definition(const json_t *a, const json_t *b)
{
    return json_equal(json_object_get(a, "definition"), json_object_get(b, "definition"));
}

/* Returns the recorded release with the definition and the files of `generation`, or nullptr. */
static json_t *find_equal_release(const struct release_history *history, const json_t *generation)
{
    size_t i;
    json_t *release;
    struct error ignored;
    json_array_foreach (history->releases, i, release) {
        bool is_strict =
            release == release_history_get_current(history) || json_get_bool(release, "rejected");
        if (has_same_definition(release, generation) &&
            (release_is_deployed(release) || release_check_files(history, release, is_strict, &ignored) == 0))
            return release;
    }
    return nullptr;
}

/* The files that pre_deploy writes before a deployed release first runs are part of it, and are not the
 * app's. */
static void record_pre_deploy_files(const struct release_history *history, const json_t *generation)
{
    const json_t *definition = json_object_get(generation, "definition"), *release;
    if (!release_is_deployed(generation) ||
        !json_object_get(json_object_get(definition, "settings"), "pre_deploy"))
        return;
    size_t i;
    json_array_foreach (history->releases, i, release)
        if (json_equal(json_object_get(json_object_get(release, "definition"), "directory"),
                       json_object_get(definition, "directory")))
            return;
    AUTO_FILE_SCOPE struct file_scope scope = { .max_ctime_us = json_get_integer(generation, "started_us") };
    AUTO_FREE char *directory = release_get_directory(generation);
    AUTO_FREE char *manifest_path = release_get_manifest_path(history, generation);
    struct error ignored;
    string_list_push(&scope.roots, directory);
    /* An empty history has been removed, so the release may have run before. */
    if (json_array_size(history->releases) > 0)
        (void)file_manifest_write(&scope, manifest_path, &ignored);
}

/* Returns nullptr if the commit is unknown. */
static char *find_commit(const json_t *generation)
{
    AUTO_FREE char *directory = release_get_directory(generation);
    if (!release_is_deployed(generation))
        return json_get_bool(generation, "may_be_overwritten") ? nullptr : git_get_commit(directory, nullptr);
    char commit[128] = "";
    AUTO_FREE char *path = text_printf("%s.commit", directory);
    return readlink(path, commit, sizeof commit - 1) > 0 ? text_copy(commit) : nullptr;
}

static json_t *add_release(const struct release_history *history, const json_t *generation)
{
    record_pre_deploy_files(history, generation);
    json_int_t id = json_get_integer(history->json, "last_id") + 1;
    AUTO_FREE char *commit = find_commit(generation);
    json_t *release = exit_if_null(json_pack("{sI ss* sI sI sO* sO*}", "id", id, "commit", commit, "time",
                                             (json_int_t)clock_get_usec(CLOCK_REALTIME) / 1000, "previous",
                                             json_get_integer(history->json, "current"), "definition",
                                             json_object_get(generation, "definition"), "source",
                                             json_object_get(generation, "source")));
    json_object_set_new(history->json, "last_id", json_integer(id));
    json_array_insert_new(history->releases, 0, release);
    AUTO_FILE_SCOPE struct file_scope scope = {};
    AUTO_FREE char *manifest_path = release_get_manifest_path(history, release);
    struct error ignored;
    /* Without a manifest, the release is not restorable. */
    if (!release_is_deployed(release) && (json_get_bool(generation, "may_be_overwritten") ||
                                          release_get_scope(history, release, &scope, &ignored) < 0 ||
                                          file_manifest_write(&scope, manifest_path, &ignored) < 0))
        unlink(manifest_path);
    return release;
}

static json_t *record_generation(const struct release_history *history, const json_t *generation)
{
    const char *key = get_text_member(generation, "key");
    json_t *release = release_history_find_by_key(history, key);
    if (!release) {
        release = find_equal_release(history, generation) ?: add_release(history, generation);
        json_object_set(json_object_get(history->json, "generations"), key, json_object_get(release, "id"));
    }
    return release;
}

static void record_rejection(json_t *rejected, json_t *stable)
{
    if (!rejected || rejected == stable)
        return;
    json_object_set_new(rejected, "rejected", json_true());
    /* Only files differ between the two, so an added file may have caused the rejection. */
    if (has_same_definition(rejected, stable))
        json_object_set_new(stable, "strict", json_true());
}

static void set_current_release(const struct release_history *history, json_t *release, const json_t *request)
{
    json_t *previous = release_history_get_current(history);
    /* A return to an older release is a rollback of the newer one. */
    if (json_get_integer(previous, "id") > json_get_integer(release, "id"))
        json_object_set_new(previous, "rejected", json_true());
    json_object_set(history->json, "current", json_object_get(release, "id"));
    if (json_get_bool(request, "good")) {
        json_object_set_new(release, "good", json_true());
        json_object_del(release, "rejected");
    }
}

static void prune_history(const struct release_history *history)
{
    const json_t *current = release_history_get_current(history);
    for (size_t i = json_array_size(history->releases); i-- > MAX_RELEASE_COUNT;) {
        const json_t *release = json_array_get(history->releases, i);
        AUTO_FREE char *manifest_path = release_get_manifest_path(history, release);
        if (release == current || json_get_integer(release, "id") == json_get_integer(current, "previous") ||
            (release_is_deployed(release) && path_is_file(manifest_path)))
            continue;
        unlink(manifest_path);
        json_array_remove(history->releases, i);
    }
    json_t *generations = json_object_get(history->json, "generations");
    while (json_object_size(generations) > MAX_GENERATION_COUNT)
        json_object_del(generations, json_object_iter_key(json_object_iter(generations)));
}

/* Returns 0, or a negative errno if the history cannot be updated or the stable generation is not
 * restorable. */
static int process_request(const struct instance_paths *paths, const json_t *request, struct error *err)
{
    AUTO_RELEASE_HISTORY struct release_history history = {};
    if (release_history_read(&history, paths, get_text_member(request, "app"), err) < 0 ||
        release_history_create_directory(&history, err) < 0)
        return -err->code;
    AUTO_JSON json_t *original = json_deep_copy(history.json);
    json_t *stable = record_generation(&history, json_object_get(request, "stable"));
    set_current_release(&history, stable, request);
    if (json_object_get(request, "candidate"))
        record_generation(&history, json_object_get(request, "candidate"));
    record_rejection(release_history_find_by_key(&history, get_text_member(request, "rejected")), stable);
    prune_history(&history);
    if (!json_equal(original, history.json) && release_history_write(&history, err) < 0)
        return -err->code;
    return json_get_bool(request, "check") ? release_check_files(&history, stable, false, err) : 0;
}

static int run_record_releases(const struct invocation *, struct error *err)
{
    AUTO_JSON json_t *input = json_from_memfd(STDIN_FILENO, MAX_INPUT_SIZE, err);
    struct instance_paths paths = {};
    if (!input)
        return -err->code;
    AUTO_FREE char *state_directory = json_copy_bytes_member(input, "state_directory");
    AUTO_FREE char *log_directory = json_copy_bytes_member(input, "log_directory");
    snprintf(paths.state_directory, sizeof paths.state_directory, "%s", state_directory ?: "");
    snprintf(paths.log_directory, sizeof paths.log_directory, "%s", log_directory ?: "");
    /* A child of the previous primary may still be running. */
    AUTO_CLOSE int lock_fd = open(paths.state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0)
        return error_sys(err, "lock %s", paths.state_directory);
    AUTO_JSON json_t *errors = json_object();
    size_t i;
    const json_t *request;
    json_array_foreach (json_object_get(input, "requests"), i, request)
        if (process_request(&paths, request, err) < 0)
            json_object_set_new(errors, get_text_member(request, "app"), json_from_text(err->text));
    return json_dumpf(errors, stdout, JSON_COMPACT) < 0 ? error_sys(err, "write the result") : 0;
}

const struct command command_record_releases = { .name = "record-releases",
                                                 .usage = "",
                                                 .run = run_record_releases };
