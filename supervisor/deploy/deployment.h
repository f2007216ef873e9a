/* The state of one `drover deploy`, and its steps. Each step is in the file named beside it. */
#pragma once

#include "supervisor/client/release_history.h"
#include "supervisor/client/selection.h"
#include "supervisor/config/app_definition.h"

/* The directories that a deploy creates have this prefix, and it removes no others. */
#define RELEASE_DIRECTORY_PREFIX "release-"

struct deployment {
    char *app_name;
    struct selection selection; /* of this one app */
    struct release_history history;
    /* From the app's current config file. It has the app's own cwd, and its program is a placeholder. */
    struct app_definition settings;
    const char *git_ref;     /* or nullptr */
    char *source_path;       /* a directory or an archive */
    char *running_directory; /* of the current release, or "" if the app has never run */
    char *store_directory;   /* holds the app's release directories */
    char *directory;         /* of the new release */
};

static inline const json_t *deployment_get_app_report(const struct deployment *deployment)
{
    return json_array_get(deployment->selection.apps, 0);
}

/* release_source.c: fills the new directory from the source. */
[[nodiscard]] int deployment_copy_source(const struct deployment *deployment, struct error *err);

/* shared_paths.c: replaces each of shared_paths in the new directory with a symlink to its only copy. */
[[nodiscard]] int deployment_link_shared_paths(const struct deployment *deployment, struct error *err);

/* written_files.c: fails if the running release holds a file that the app wrote, and that the new release
 * would not share. Before the links exist, pass false for `has_links`. */
[[nodiscard]] int deployment_check_written_files(const struct deployment *deployment, bool has_links,
                                                 struct error *err);
/* Appends the files that were added to or modified in the deployed `directory` since its build. */
[[nodiscard]] int release_list_written_files(const char *directory, struct string_list *paths,
                                             struct error *err);

/* release_build.c: runs build_command in the new directory. It is killed if this process dies. */
[[nodiscard]] int deployment_run_build(const struct deployment *deployment, struct error *err);

/* release_pruning.c: removes the directories beyond keep_releases. Failures are warnings. */
void deployment_prune_releases(const struct deployment *deployment);
/* Excludes the deployed `directory` from pruning. */
[[nodiscard]] int release_pin_directory(const char *directory, struct error *err);
