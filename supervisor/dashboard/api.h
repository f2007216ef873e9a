/* The routes of the JSON API, which docs/dashboard.md documents. */
#pragma once

#include "supervisor/dashboard/api_request.h"

/* Calls the handler of `request`, and returns the response's body. Sets request->http_status. It blocks. */
json_t *api_handle_request(struct api_request *request);
/* Returns the body of an error response. */
json_t *api_build_error(const char *message);
