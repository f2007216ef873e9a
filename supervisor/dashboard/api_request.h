/* An authorized request to the JSON API, as its handlers see it. */
#pragma once

#include "supervisor/base/json.h"

struct api_request {
    const char *method;
    const char *path;   /* after /api/v1/; still percent-encoded */
    json_t *parameters; /* of the query string and the JSON body */
    bool is_read_only;

    /* Set by the router. */
    const char *path_argument; /* the decoded app name or operation id, or nullptr */
    const json_t *app;         /* the app's element of the status report, or nullptr */
    unsigned http_status;      /* of a successful response; a handler may change it from 200 */
};

/* Returns the response's body; or nullptr with `err` set, whose code determines the HTTP status. It runs in a
 * thread of its own, and may block. */
typedef json_t *api_handler(struct api_request *request, struct error *err);

/* Reads the parameter `name`, given as a JSON integer or in decimal. If it is absent, *value is unchanged. */
[[nodiscard]] int api_request_get_integer(const struct api_request *request, const char *name, int64_t min,
                                          int64_t max, int64_t *value, struct error *err);
