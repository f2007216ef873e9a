/* `drover save` and `drover cleardump`. */
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/client/format.h"
#include "supervisor/client/saved_apps.h"
#include "supervisor/client/selection.h"

static int save_apps(const struct client *client, const json_t *apps, struct error *err)
{
    if (instance_paths_create(&client->paths, err) < 0 ||
        saved_apps_write(&client->paths, apps, client_get_primary_uid(client), err) < 0)
        return -err->code;
    size_t count = json_array_size(apps);
    terminal_print_progress("Saved %zu app%s in %s.", count, count == 1 ? "" : "s",
                            client->paths.state_directory);
    return 0;
}

static void add_reported_state(json_t *apps, const json_t *reported_apps)
{
    size_t i;
    const json_t *reported;
    json_array_foreach (reported_apps, i, reported) {
        json_t *app = find_by_name(apps, get_text_member(reported, "name"));
        json_object_set(app, "ids", json_object_get(reported, "ids"));
        if (strcmp(get_text_member(reported, "state"), "errored") == 0)
            json_object_set_new(app, "errored", json_true());
    }
}

static int run_save(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_JSON json_t *apps = nullptr;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0 ||
        (selection.client.fd >= 0 && fetch_config_sources(&selection.client, &apps, err) < 0))
        return -err->code;
    if (json_get_bool(json_object_get(selection.report, "primary"), "stopping"))
        return error_set(err, EBUSY, "the primary is stopping its apps, so the earlier save is kept");
    add_reported_state(apps, selection.apps);
    if (json_array_size(apps) > 0 || invocation_get_flag(invocation, "force"))
        return save_apps(&selection.client, apps, err);
    fputs("drover: there are no apps, so the earlier save is kept; --force saves the empty list\n", stderr);
    return 0;
}

const struct command command_save = {
    .name = "save",
    .aliases = "dump",
    .usage = "",
    .help = "Store the list of apps, for resurrect.",
    .description =
        "Each app is stored as its config source: the path of its file, or its command, with the flags and "
        "the environment. Whether the app or one of its workers is stopped, and a count set by `scale`, are "
        "stored too. The file, saved.jsonl in DROVER_HOME, is replaced atomically and only its owner can "
        "read it. Only `save` and `cleardump` write it, and a corrupt file is backed up under another name. "
        "The list that it replaces is kept as saved.jsonl.previous, and the apps that it drops are named; to "
        "undo a save, rename that file. "
        "`status` marks the apps that differ from it.",
    .flags = (const struct command_flag[]){ { "force", 'f', .help = "Save even an empty list." }, {} },
    .run = run_save,
};

static int run_cleardump(const struct invocation *, struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    int result = client_connect(&client, nullptr, err);
    return result < 0 && result != -ESRCH ? result : save_apps(&client, nullptr, err);
}

const struct command command_cleardump = {
    .name = "cleardump",
    .usage = "",
    .help = "Empty the saved list. Running apps stay.",
    .run = run_cleardump,
};
