/* `drover releases` and `drover rollback`, and the descriptor of `drover deploy`, which tools/deploy.c
 * implements. */
#include "supervisor/cli/commands.h"
#include "supervisor/client/format.h"
#include "supervisor/client/release_history.h"
#include "supervisor/client/selection.h"
#include "supervisor/client/table.h"
#include "supervisor/config/text.h"

static const char *get_app_name(const struct selection *selection)
{
    return get_text_member(json_array_get(selection->apps, 0), "name");
}

static int open_history(struct selection *selection, char *target, struct release_history *history,
                        struct error *err)
{
    return selection_open_app(selection, target, err) < 0
               ? -err->code
               : release_history_read(history, &selection->client.paths, get_app_name(selection), err);
}

static json_t *describe_release(const struct release_history *history, const json_t *release)
{
    struct error reason;
    bool is_restorable = release_check_files(history, release, false, &reason) == 0;
    AUTO_FREE char *directory = release_get_directory(release);
    const char *state = json_get_bool(release, "rejected") ? "rejected"
                        : json_get_bool(release, "good")   ? "good"
                                                           : "unproven";
    return exit_if_null(json_pack("{sI sb sb so sO? sI ss so}", "id", json_get_integer(release, "id"),
                                  "current", release == release_history_get_current(history), "restorable",
                                  is_restorable, "directory", json_from_text(directory), "commit",
                                  json_object_get(release, "commit"), "time",
                                  json_get_integer(release, "time"), "state", state, "reason",
                                  json_from_text(is_restorable ? nullptr : reason.text)));
}

static void print_releases(const json_t *rows)
{
    static const struct column columns[] = {
        { "id", .is_right_aligned = true },      { "time" }, { "state" }, { "restorable" }, { "commit" },
        { "directory", .is_truncatable = true },
    };
    struct table table = { columns, countof(columns) };
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row) {
        table_add_cell(&table, STYLE_NONE, "%lld", json_get_integer(row, "id"));
        table_add_cell(&table, STYLE_NONE, "%s", format_time(json_get_integer(row, "time")).text);
        table_add_cell(&table, json_get_bool(row, "current") ? STYLE_GREEN : STYLE_NONE, "%s%s",
                       get_text_member(row, "state"), json_get_bool(row, "current") ? ", current" : "");
        table_add_cell(&table, STYLE_NONE, "%s", json_get_bool(row, "restorable") ? "yes" : "no");
        const char *commit = json_get_string(row, "commit");
        table_add_cell(&table, STYLE_NONE, "%.7s%s", commit ?: "-", commit ? strchrnul(commit, '-') : "");
        table_add_cell(&table, STYLE_NONE, "%s", get_text_member(row, "directory"));
    }
    table_print(&table);
}

static int run_releases(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_RELEASE_HISTORY struct release_history history = {};
    if (open_history(&selection, invocation->argv[0], &history, err) < 0)
        return -err->code;
    AUTO_JSON json_t *rows = json_array();
    size_t i;
    const json_t *release;
    json_array_foreach (history.releases, i, release)
        json_array_append_new(rows, describe_release(&history, release));
    if (invocation_get_flag(invocation, "json"))
        terminal_print_json(rows);
    else
        print_releases(rows);
    return 0;
}

const struct command command_releases = {
    .name = "releases",
    .usage = "APP",
    .help = "List an app's releases, newest first.",
    .description =
        "A release is an app's resolved settings and the directory that it runs from. It is restorable "
        "while that directory holds the same files.",
    .min_args = 1,
    .max_args = 1,
    .flags = (const struct command_flag[]){ JSON_FLAG, {} },
    .run = run_releases,
};

/* `id_text` is nullptr for the previous good release. */
static json_t *find_rollback_target(const struct release_history *history, const char *id_text,
                                    struct error *err)
{
    if (!id_text) {
        error_set(err, ENOENT, "there is no previous good release");
        json_int_t previous_id = json_get_integer(release_history_get_current(history), "previous");
        return release_history_find_good(history, release_history_find(history, previous_id));
    }
    error_set(err, ENOENT, "there is no release '%s': `drover releases` lists them", id_text);
    return id_text[strspn(id_text, "0123456789")]
               ? nullptr
               : release_history_find(history, strtoll(id_text, nullptr, 10));
}

static int run_rollback(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_RELEASE_HISTORY struct release_history history = {};
    if (open_history(&selection, invocation->argv[0], &history, err) < 0)
        return -err->code;
    const json_t *release =
        find_rollback_target(&history, invocation->argc > 1 ? invocation->argv[1] : nullptr, err);
    if (!release)
        return error_wrap(err, "%s", get_app_name(&selection));
    json_int_t id = json_get_integer(release, "id");
    if (release_check_files(&history, release, false, err) < 0)
        return error_wrap(err, "%s: release %lld is not restorable", get_app_name(&selection), id);
    json_t *request = json_pack(
        "{ss s{sO s[O] sb} ss}", "do", "apply", "plan", "source", json_object_get(release, "source"), "apps",
        json_object_get(release, "definition"), "is_rollback", true, "renewal", "reload");
    int status = client_run_operation(&selection.client, request, err);
    if (status == 0)
        terminal_print_progress("%s: rolled back to release %lld", get_app_name(&selection), id);
    return status;
}

const struct command command_rollback = {
    .name = "rollback",
    .usage = "APP [ID]",
    .help = "Reload an app with the settings and files of an earlier release.",
    .description =
        "By default, that is the previous good release. If its files have changed, the command fails "
        "and changes nothing.",
    .min_args = 1,
    .max_args = 2,
    .run = run_rollback,
};

const struct command command_deploy = {
    .name = "deploy",
    .usage = "APP",
    .help = "Build a release in a new directory, and reload the app from it.",
    .description =
        "It copies the source, links shared_paths, runs build_command and reloads, while the running "
        "release serves. It stops if the app has written a file that is not in shared_paths.",
    .min_args = 1,
    .max_args = 1,
    .excess_args_hint = PM2_DEPLOY_HINT,
    .flags =
        (const struct command_flag[]){
            { "from", 0, "DIRECTORY_OR_ARCHIVE",
              "A directory, or a tar or zip archive. By default, the app's cwd." },
            { "ref", 0, "GIT_REF",
              "Deploy this commit of the directory's git repository, and not its working tree." },
            {},
        },
};
