/* Starts `drover dashboard`, and calls its API. */
#pragma once

#include "tests/harness/harness.h"

struct dashboard {
    pid_t pid;
    int port;
    const char *url, *token;
};

/* Returns after it has printed its URL. */
struct dashboard dashboard_start(const char *flags);
/* Sends SIGTERM, and asserts that it exits with code 0. */
void dashboard_stop(const struct dashboard *dashboard);
/* Sends an authorized request for /api/v1/`path`: a GET if `body` is nullptr, and otherwise a POST. */
void dashboard_send_request(const struct dashboard *dashboard, struct connection *connection,
                            const char *path, const char *body);
/* Calls dashboard_send_request on a new connection, and reads the response. */
struct response dashboard_request(const struct dashboard *dashboard, const char *path, const char *body);
/* Like dashboard_request, but fails the test unless the status is 200. Returns the parsed body. */
json_t *dashboard_request_json(const struct dashboard *dashboard, const char *path, const char *body);
