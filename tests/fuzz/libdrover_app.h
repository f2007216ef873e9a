/* An in-process libdrover app. The path of a request selects which part of the library serves it. */
#pragma once

#include "tests/fuzz/fuzz.h"
#include "worker/src/net/connection.h"

struct app {
    struct drover_server *http, *tcp;
    struct buffer request_log; /* each complete request, as the library parsed it */
    bool has_responded_early; /* before a request's body was complete, so later behaviour depends on timing */
};

extern struct app app;

void app_set_up(void);
/* Runs one loop iteration without blocking. */
void app_run_loop(void);
/* Closes every connection, and requires that no request remains open. */
void app_close_connections(void);

struct client {
    int fd; /* -1 after closing or EOF */
    struct buffer received;
};

/* Creates a socket pair for `client`, and returns the server's end. */
int client_open(struct client *client);
/* Returns true if any bytes were received. */
bool client_read(struct client *client);
void client_close(struct client *client);
int count_descriptors(void);
