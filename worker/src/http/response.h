/* Writes HTTP responses. */
#pragma once

#include "worker/src/http/http.h"

/* Writes a complete response whose body is `status` and its reason phrase. */
void response_write_failure(struct drover_request *request, int status);
/* Writes the last chunk, or marks the connection for closing if the body is shorter than its length. */
void response_write_end(struct drover_request *request);
/* Writes the head, unless it is written already. */
void response_begin_stream(struct drover_request *request, int status, uint64_t length);

struct date_cache {
    time_t time;
    char text[sizeof "Thu, 01 Jan 1970 00:00:00 GMT"];
};

/* Returns `time` as an HTTP date, which is stored in `cache`. */
const char *response_format_date(struct date_cache *cache, time_t time);
