#include "supervisor/dashboard/api_request.h"

#include <inttypes.h>

int api_request_get_integer(const struct api_request *request, const char *name, int64_t min, int64_t max,
                            int64_t *value, struct error *err)
{
    const json_t *parameter = json_object_get(request->parameters, name);
    if (!parameter)
        return 0;
    const char *text = json_string_value(parameter);
    char *end = nullptr;
    int64_t number = text ? strtoll(text, &end, 10) : json_integer_value(parameter);
    bool is_integer = text ? end != text && !*end : json_is_integer(parameter);
    if (!is_integer || number < min || number > max)
        return error_set(err, EINVAL, "%s must be an integer from %" PRId64 " to %" PRId64, name, min, max);
    *value = number;
    return 0;
}
