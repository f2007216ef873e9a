#include "supervisor/tools/history_request.h"

#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/client/format.h"
#include "supervisor/client/time_argument.h"

/* An argument that matches no registered app is kept as a name: the app may be deleted or not started yet. */
static json_t *get_requested_names(struct selection *selection, const struct invocation *invocation)
{
    json_t *names = json_object();
    for (int i = 0; i < invocation->argc; i++) {
        if (strcmp(invocation->argv[i], "all") == 0) {
            json_object_clear(names);
            break;
        }
        struct error ignored;
        json_object_set_new_nocheck(names, invocation->argv[i], json_true());
        selection_select_apps(selection, &invocation->argv[i], 1, &ignored);
        size_t j;
        const json_t *app;
        json_array_foreach (selection->apps, j, app)
            json_object_set_new(names, get_text_member(app, "name"), json_true());
    }
    return names;
}

int history_request_parse(struct history_request *request, const struct invocation *invocation,
                          struct error *err)
{
    struct history_filter *filter = &request->filter;
    if (time_argument_parse_flag(invocation, "since", &filter->since_ms, err) < 0 ||
        time_argument_parse_flag(invocation, "until", &filter->until_ms, err) < 0)
        return -err->code;
    if (invocation_get_flag(invocation, "since") && filter->until_ms && filter->until_ms < filter->since_ms)
        return error_set(err, EUSAGE, "--until is earlier than --since");
    if (selection_open(&request->selection, BRIEF_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    request->names = get_requested_names(&request->selection, invocation);
    if (json_object_size(request->names) == 1)
        filter->app = json_object_iter_key(json_object_iter(request->names));
    return 0;
}

void history_flush(struct client *client)
{
    struct error err;
    if (client->fd >= 0 &&
        client_request(client, json_pack("{ss}", "do", "flush_history"), nullptr, nullptr, nullptr, &err) < 0)
        terminal_printf(stderr, "drover: the latest records are missing: %s\n", err.text);
}

int history_request_open_store(struct history_request *request, struct error *err)
{
    return history_store_open(&request->store, request->selection.client.paths.state_directory, err);
}

void history_request_close(struct history_request *request)
{
    history_store_close(&request->store);
    json_decref(request->names);
    selection_close(&request->selection);
}

bool history_request_selects_app(const struct history_request *request, const json_t *row)
{
    return json_object_size(request->names) == 0 ||
           json_object_get(request->names, get_text_member(row, "app"));
}

void history_request_filter_rows(const struct history_request *request, json_t *rows)
{
    for (size_t i = json_array_size(rows); i-- > 0;)
        if (!history_request_selects_app(request, json_array_get(rows, i)))
            json_array_remove(rows, i);
}
