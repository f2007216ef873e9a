#include "supervisor/tools/doctor_trends.h"

#include "supervisor/base/terminal.h"
#include "supervisor/client/format.h"
#include "supervisor/client/release_history.h"
#include "supervisor/history/trends.h"

/* After a rollback the current release is not the newest, and its time is not when it began to serve. */
static void find_last_release(const struct instance_paths *paths, struct trend_target *target)
{
    AUTO_RELEASE_HISTORY struct release_history history = {};
    if (release_history_read(&history, paths, get_text_member(target->app, "name"), &(struct error){}) < 0)
        return;
    const json_t *current = release_history_get_current(&history);
    const json_t *previous = release_history_find(&history, json_get_integer(current, "previous"));
    size_t i;
    const json_t *release;
    json_array_foreach (history.releases, i, release)
        if (json_get_integer(release, "id") > json_get_integer(current, "id") &&
            json_get_bool(release, "good"))
            return;
    if (!previous)
        return;
    target->release_id = json_get_integer(current, "id");
    target->release_time_ms = json_get_integer(current, "time");
    target->previous_release_time_ms = json_get_integer(previous, "time");
}

static int diagnose_apps(const struct selection *selection, json_t *findings, struct error *err)
{
    AUTO_HISTORY_STORE struct history_store store = {};
    if (history_store_open(&store, selection->client.paths.state_directory, err) < 0)
        return -err->code;
    for (size_t i = 0; i < json_array_size(selection->apps); i++) {
        struct trend_target target = { json_array_get(selection->apps, i),
                                       clock_get_usec(CLOCK_REALTIME) / 1000 };
        find_last_release(&selection->client.paths, &target);
        if (trends_diagnose(&store, &target, findings, err) < 0)
            return -err->code;
    }
    return 0;
}

void doctor_add_trends(struct selection *selection, json_t *findings)
{
    struct error err;
    json_t *request = json_pack("{ss}", "do", "flush_history");
    int result = client_request(&selection->client, request, nullptr, nullptr, nullptr, &err);
    if (result == 0)
        result = diagnose_apps(selection, findings, &err);
    if (result == -EACCES)
        terminal_printf(stderr, "drover: leaks and regressions were not checked: %s\n", err.text);
    else if (result < 0)
        json_array_append_new(
            findings,
            json_pack("{ss sn sn sn ss so ss sn}", "condition", "history_unavailable", "app", "slot", "pid",
                      "summary", "the history is unavailable", "evidence", json_from_text(err.text), "remedy",
                      "Free disk space or correct the permissions, or set history_max_size = 0.", "stack"));
}
