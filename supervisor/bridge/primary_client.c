#include "supervisor/bridge/primary_client.h"

#include <string.h>

#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/control_client.h"
#include "supervisor/client/format.h"

int primary_request(json_t *request, json_t **result, struct error *err)
{
    AUTO_JSON json_t *response = nullptr;
    if (client_request_once(nullptr, request, &response, err) < 0)
        return -err->code;
    if (result)
        *result = json_incref(response);
    return 0;
}

int primary_fetch_report(bool include_env, json_t **report, struct error *err)
{
    AUTO_JSON json_t *request = json_pack("{ss sb sb}", "do", "status", "detail", true, "env", include_env);
    int result = primary_request(json_incref(request), report, err);
    /* A primary that crashes fails its open requests, and its successor answers the next. */
    return result == -EREMOTEIO ? primary_request(json_incref(request), report, err) : result;
}

int primary_fetch_processes(json_t **processes, struct error *err)
{
    AUTO_JSON json_t *report = nullptr;
    if (primary_fetch_report(true, &report, err) < 0)
        return -err->code;
    *processes = pm2_list_processes(json_object_get(report, "apps"));
    return 0;
}

json_t *find_process_by_id(const json_t *processes, const json_t *id)
{
    size_t i;
    json_t *process;
    json_array_foreach (processes, i, process) {
        json_int_t pm_id = json_get_integer(process, "pm_id");
        if (json_is_string(id) ? strcmp(json_string_value(id), format_value("%lld", pm_id).text) == 0
                               : json_is_integer(id) && json_integer_value(id) == pm_id)
            return process;
    }
    return nullptr;
}

json_t *filter_processes_by_name(const json_t *processes, const char *name)
{
    json_t *matches = json_array(), *process;
    size_t i;
    json_array_foreach (processes, i, process)
        if (strcmp(get_text_member(process, "name"), name) == 0)
            json_array_append(matches, process);
    return matches;
}
