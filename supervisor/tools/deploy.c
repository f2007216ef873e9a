/* `drover deploy`: builds a release in a new directory, and reloads the app from it. */
#include <fcntl.h>
#include <locale.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/client/format.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/path.h"
#include "supervisor/config/resolve.h"
#include "supervisor/deploy/deployment.h"
#include "supervisor/deploy/file_tree.h"
#include "supervisor/deploy/git.h"
#include "supervisor/tools/tools.h"

constexpr useconds_t ROLLOUT_POLL_INTERVAL_US = 100 * 1000;

static void deployment_deinit(struct deployment *deployment)
{
    selection_close(&deployment->selection);
    release_history_deinit(&deployment->history);
    app_definition_deinit(&deployment->settings);
    free(deployment->app_name);
    free(deployment->source_path);
    free(deployment->running_directory);
    free(deployment->store_directory);
    free(deployment->directory);
}

/* Returns the descriptor that holds the lock. */
static int lock_app(const struct deployment *deployment, struct error *err)
{
    if (release_history_create_directory(&deployment->history, err) < 0)
        return -err->code;
    AUTO_CLOSE int fd = open(deployment->history.directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return take_fd(&fd);
    if (fd >= 0)
        terminal_print_progress("%s: waiting for another deploy", deployment->app_name);
    fflush(stdout);
    return fd < 0 || flock(fd, LOCK_EX) < 0 ? error_sys(err, "lock %s", deployment->history.directory)
                                            : take_fd(&fd);
}

/* Reads the app's report and history, once no rollout is in progress: a killed deploy may have left one. */
static int refresh_app_state(struct deployment *deployment, struct error *err)
{
    struct selection *selection = &deployment->selection;
    for (;; usleep(ROLLOUT_POLL_INTERVAL_US)) {
        if (selection_open_app(selection, deployment->app_name, err) < 0)
            return -err->code;
        if (strcmp(get_text_member(deployment_get_app_report(deployment), "state"), "reloading") != 0)
            break;
    }
    release_history_deinit(&deployment->history);
    if (release_history_read(&deployment->history, &selection->client.paths, deployment->app_name, err) < 0)
        return -err->code;
    const json_t *current = release_history_get_current(&deployment->history);
    if (!current &&
        !is_word_in_list(get_text_member(deployment_get_app_report(deployment), "state"), "stopped errored"))
        return error_set(err, ENOENT, "it has no release history: run `drover reload %s` first",
                         deployment->app_name);
    /* It is "" for an app that has never run. */
    text_replace(&deployment->running_directory, release_get_directory(current));
    return 0;
}

static int fetch_source(struct deployment *deployment, json_t **source, struct error *err)
{
    AUTO_JSON json_t *sources = nullptr;
    if (fetch_config_sources(&deployment->selection.client, &sources, err) < 0)
        return -err->code;
    *source = json_incref(json_object_get(find_by_name(sources, deployment->app_name), "source"));
    return *source ? 0 : error_set(err, ENOENT, "it was deleted meanwhile");
}

/* The app's program may exist only after the build, so a placeholder is resolved instead. */
static int read_settings(struct deployment *deployment, struct error *err)
{
    AUTO_JSON json_t *source = nullptr;
    AUTO_JSON json_t *resolved_config = nullptr;
    if (fetch_source(deployment, &source, err) < 0)
        return -err->code;
    json_object_del(source, "release");
    const char *const overrides[][2] = {
        { json_object_get(source, "file") ? "only" : "name", deployment->app_name },
        { "command", "/bin/sh" },
        { "interpreter", "" },
        { "interpreter_args", "" },
        { "runtime", get_text_member(deployment_get_app_report(deployment), "runtime") },
    };
    for (size_t i = 0; i < countof(overrides); i++)
        if (config_source_override(source, overrides[i][0], overrides[i][1], err) < 0)
            return -err->code;
    if (config_source_resolve(source, &resolved_config, err) < 0)
        return -err->code;
    return app_definition_from_json(json_array_get(json_object_get(resolved_config, "apps"), 0),
                                    &deployment->settings, err);
}

static int locate_source(struct deployment *deployment, const struct invocation *invocation,
                         struct error *err)
{
    const char *path = invocation_get_flag(invocation, "from") ?: deployment->settings.real_cwd;
    deployment->git_ref = invocation_get_flag(invocation, "ref");
    deployment->source_path = realpath(path, nullptr);
    return deployment->source_path ? 0 : error_sys(err, "--from %s", path);
}

static int create_release_directory(struct deployment *deployment, struct error *err)
{
    const struct app_definition *settings = &deployment->settings;
    /* Only the primary's user can enter the state directory. */
    AUTO_FREE char *store = settings->should_switch_user && settings->uid != geteuid()
                                ? text_printf("%s.releases/%s", settings->config.cwd,
                                              path_get_basename(deployment->history.directory))
                                : text_copy(deployment->history.directory);
    if (file_tree_create_directories(store, err) < 0)
        return -err->code;
    if (!(deployment->store_directory = realpath(store, nullptr)))
        return error_sys(err, "%s", store);
    char timestamp[32];
    strftime(timestamp, sizeof timestamp, "%Y%m%d-%H%M%S", gmtime(&(time_t){ time(nullptr) }));
    AUTO_FREE char *directory =
        text_printf("%s/" RELEASE_DIRECTORY_PREFIX "%s-XXXXXX", deployment->store_directory, timestamp);
    if (!mkdtemp(directory) || chmod(directory, 0755) < 0)
        return error_sys(err, "create a directory in %s", deployment->store_directory);
    deployment->directory = text_copy(directory);
    return 0;
}

static int build_release(const struct deployment *deployment, struct error *err)
{
    const struct app_definition *settings = &deployment->settings;
    terminal_print_progress("%s: copying %s%s%s to %s", deployment->app_name, deployment->git_ref ?: "",
                            deployment->git_ref ? " of " : "", deployment->source_path,
                            deployment->directory);
    if (deployment_copy_source(deployment, err) < 0 || deployment_link_shared_paths(deployment, err) < 0 ||
        (settings->should_switch_user &&
         file_tree_set_owner(deployment->directory, settings->uid, settings->gid, err) < 0))
        return -err->code;
    if (!settings->config.build_command)
        return 0;
    terminal_print_progress("%s: running %s", deployment->app_name, settings->config.build_command);
    return deployment_run_build(deployment, err);
}

/* A release must be complete on disk before the history names it, since `resurrect` starts it after a crash.
 */
static int seal_release(const struct deployment *deployment, struct error *err)
{
    AUTO_FILE_SCOPE struct file_scope scope = {};
    AUTO_FREE char *manifest_path = text_printf("%s.manifest", deployment->directory);
    AUTO_CLOSE int fd = open(deployment->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || syncfs(fd) < 0)
        return error_sys(err, "sync %s", deployment->directory);
    string_list_push(&scope.roots, deployment->directory);
    return file_manifest_write(&scope, manifest_path, err);
}

static int store_commit(const struct deployment *deployment, const char *commit, struct error *err)
{
    AUTO_FREE char *path = text_printf("%s.commit", deployment->directory);
    return commit && symlink(commit, path) < 0 ? error_sys(err, "create %s", path) : 0;
}

/* The app may have written files or received new flags during the build, so its state is read again. */
static int prepare_release(struct deployment *deployment, json_t *resolved_configs, struct error *err)
{
    AUTO_JSON json_t *source = nullptr;
    AUTO_FREE char *commit = git_get_commit(deployment->source_path, deployment->git_ref);
    if (build_release(deployment, err) < 0 || refresh_app_state(deployment, err) < 0 ||
        deployment_check_written_files(deployment, true, err) < 0 ||
        fetch_source(deployment, &source, err) < 0)
        return -err->code;
    json_object_set_new(source, "release", bytes_to_json(deployment->directory));
    return resolve_single_app(source, deployment->app_name, resolved_configs, err) < 0 ||
                   seal_release(deployment, err) < 0
               ? -err->code
               : store_commit(deployment, commit, err);
}

static int activate_release(struct deployment *deployment, json_t *resolved_configs, struct error *err)
{
    json_object_set_new(json_array_get(resolved_configs, 0), "needs_client", json_true());
    int status = client_run_operation(
        &deployment->selection.client,
        json_pack("{ss sO ss}", "do", "apply", "plan", resolved_configs, "renewal", "reload"), err);
    struct error warning;
    if (status < 0)
        return status;
    if (status == 0 && deployment_check_written_files(deployment, true, &warning) < 0)
        terminal_printf(stderr, "drover: warning: during the rollout, %s\n", warning.text);
    if (refresh_app_state(deployment, &warning) < 0) {
        terminal_printf(stderr, "drover: warning: no release is pruned: %s\n", warning.text);
        return status;
    }
    deployment_prune_releases(deployment);
    if (status == 0)
        terminal_print_progress("%s: deployed release %lld", deployment->app_name,
                                json_get_integer(deployment->history.json, "current"));
    return status;
}

int tool_run_deploy(const struct invocation *invocation, struct error *err)
{
    __attribute__((cleanup(deployment_deinit))) struct deployment deployment = { .selection =
                                                                                     SELECTION_INIT };
    /* libarchive converts the names in an archive to the locale's encoding. */
    setlocale(LC_CTYPE, "C.UTF-8");
    if (selection_open_app(&deployment.selection, invocation->argv[0], err) < 0)
        return -err->code;
    const struct client *client = &deployment.selection.client;
    deployment.app_name = text_copy(get_text_member(deployment_get_app_report(&deployment), "name"));
    /* The primary must be able to read the release, and the build gets no more privileges than the app. */
    if (client_become_primary_user(client, err) < 0 ||
        release_history_read(&deployment.history, &client->paths, deployment.app_name, err) < 0)
        return -err->code;
    AUTO_CLOSE int lock_fd = lock_app(&deployment, err);
    if (lock_fd < 0 || refresh_app_state(&deployment, err) < 0 || read_settings(&deployment, err) < 0 ||
        locate_source(&deployment, invocation, err) < 0 ||
        deployment_check_written_files(&deployment, false, err) < 0 ||
        create_release_directory(&deployment, err) < 0)
        return error_wrap(err, "%s is unchanged", deployment.app_name);
    AUTO_JSON json_t *resolved_configs = json_array();
    if (prepare_release(&deployment, resolved_configs, err) == 0)
        return activate_release(&deployment, resolved_configs, err);
    struct error warning;
    if (file_tree_remove(deployment.directory, &warning) < 0)
        terminal_printf(stderr, "drover: warning: %s\n", warning.text);
    return error_wrap(err, "%s is unchanged", deployment.app_name);
}
