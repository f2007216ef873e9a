/* Formats the HTTP request of a health probe and parses its response. Performs no I/O. */
#pragma once

#include <llhttp.h>

#include "common/buffer.h"

/* The pointers refer to the argument of health_split_url. */
struct health_url {
    const char *host; /* with its port, if it has one; nullptr for a bare path */
    int host_length;
    unsigned port; /* 0 if the URL has none */
    const char *path;
};

struct health_url health_split_url(const char *text);
/* `host` is used if the URL has none. */
void health_format_request(const struct health_url *url, const char *host, struct buffer *request);

struct health_response {
    llhttp_t parser;
    size_t received_size;
    int status; /* 0 until the final headers are complete */
};

void health_response_init(struct health_response *response);
/* Returns false once no more input is needed: the response is complete, malformed or over 1 MB. */
bool health_response_parse(struct health_response *response, const char *bytes, size_t size);
