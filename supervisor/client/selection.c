#include "supervisor/client/selection.h"

#include "supervisor/base/terminal.h"
#include "supervisor/client/format.h"

static int fetch_report(struct selection *selection, struct report_options options, struct error *err)
{
    json_decrefp(&selection->report);
    int result = selection->client.fd >= 0 ? 0 : client_connect(&selection->client, nullptr, err);
    if (result == -ESRCH) {
        selection->report = json_pack("{sn s[]}", "primary", "apps");
        return 0;
    }
    if (result < 0)
        return result;
    json_t *request =
        json_pack("{ss sb sb}", "do", "status", "detail", options.include_detail, "env", options.include_env);
    return client_request(&selection->client, request, nullptr, nullptr, &selection->report, err);
}

int selection_select_apps(struct selection *selection, char *const *targets, int target_count,
                          struct error *err)
{
    json_decrefp(&selection->apps);
    int result = targets_select(selection->report, targets, target_count, &selection->apps, err);
    if (result == -ENOENT && selection->client.fd < 0)
        return error_set(err, ENOENT, "%s: no primary is running in %s", err->text,
                         selection->client.paths.runtime_directory);
    return result;
}

int selection_open(struct selection *selection, struct report_options options, char *const *targets,
                   int target_count, struct error *err)
{
    return fetch_report(selection, options, err) < 0
               ? -err->code
               : selection_select_apps(selection, targets, target_count, err);
}

void selection_close(struct selection *selection)
{
    client_close(&selection->client);
    json_decrefp(&selection->report);
    json_decrefp(&selection->apps);
}

int selection_require_primary(const struct selection *selection, struct error *err)
{
    if (selection->client.fd < 0)
        return error_set(err, ESRCH, "no primary is running in %s",
                         selection->client.paths.runtime_directory);
    return 0;
}

static void print_progress(void *, const json_t *text)
{
    if (json_is_string(text))
        terminal_print_progress("%s", json_string_value(text));
}

int client_run_operation(struct client *client, json_t *request, struct error *err)
{
    AUTO_JSON json_t *response = nullptr;
    int result = client_request(client, request, print_progress, nullptr, &response, err);
    if (result != -EREMOTEIO)
        return result;
    terminal_printf(stderr, "drover: %s\n", json_string_value(response));
    return EXIT_FAILURE;
}

static int set_request_targets(const struct selection *selection, json_t *request, bool is_per_worker,
                               struct error *err)
{
    AUTO_JSON json_t *slots = json_object();
    size_t i;
    const json_t *app;
    json_array_foreach (selection->apps, i, app)
        if (is_per_worker && json_object_get(app, "chosen_slots"))
            json_object_set(slots, get_text_member(app, "name"), json_object_get(app, "chosen_slots"));
    return json_object_set(request, "slots", slots) < 0 ||
                   json_object_set_new(request, "apps", targets_get_names(selection->apps)) < 0
               ? error_no_memory(err)
               : 0;
}

static void print_success(const json_t *app, bool is_per_worker, const char *success_message)
{
    const json_t *slot;
    size_t i;
    if (!is_per_worker || targets_has_all_slots(app)) {
        terminal_print_progress("%s: %s", get_text_member(app, "name"), success_message);
        return;
    }
    json_array_foreach (json_object_get(app, "chosen_slots"), i, slot)
        terminal_print_progress(
            "%s: id %lld %s", get_text_member(app, "name"),
            json_integer_value(json_array_get(json_object_get(app, "ids"), json_integer_value(slot))),
            success_message);
}

static int run_operation(struct selection *selection, json_t *request, bool is_per_worker,
                         const char *success_message, struct error *err)
{
    AUTO_JSON json_t *owned = request;
    if (json_array_size(selection->apps) == 0) {
        terminal_print_progress("None of those apps exists.");
        return 0;
    }
    if (set_request_targets(selection, request, is_per_worker, err) < 0)
        return -err->code;
    int result = client_run_operation(&selection->client, json_incref(request), err);
    for (size_t i = 0; result == 0 && i < json_array_size(selection->apps); i++)
        print_success(json_array_get(selection->apps, i), is_per_worker, success_message);
    return result;
}

int selection_run_operation(struct selection *selection, json_t *request, const char *success_message,
                            struct error *err)
{
    return run_operation(selection, request, false, success_message, err);
}

int selection_run_worker_operation(struct selection *selection, json_t *request, const char *success_message,
                                   struct error *err)
{
    return run_operation(selection, request, true, success_message, err);
}

int selection_query_workers(struct selection *selection, json_t *request, json_t **result, struct error *err)
{
    if (selection_require_primary(selection, err) < 0 ||
        set_request_targets(selection, request, true, err) < 0)
        return -err->code;
    return client_request(&selection->client, json_incref(request), nullptr, nullptr, result, err);
}

int selection_open_app(struct selection *selection, char *target, struct error *err)
{
    if (selection_open(selection, BRIEF_REPORT, &target, 1, err) < 0)
        return -err->code;
    size_t count = json_array_size(selection->apps);
    return count == 1
               ? 0
               : error_set(err, EINVAL, "'%s' selects %zu apps, and this command takes one", target, count);
}
