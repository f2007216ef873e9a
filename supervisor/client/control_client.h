/* The blocking client of the primary's control socket. api/requests.h lists the requests. */
#pragma once

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/json.h"

struct client {
    int fd;
    struct instance_paths paths; /* of the connected primary, or the user's default if not connected */
    pid_t pid;                   /* of the primary's init process */
    uid_t uid;
    struct buffer input;
};

#define AUTO_CLIENT __attribute__((cleanup(client_close)))
/* Usage: AUTO_CLIENT struct client client = CLIENT_INIT; */
#define CLIENT_INIT { .fd = -1 }

/* Connects to the primary of `paths`. If `paths` is nullptr, tries the user's own primary, then the system
 * service's. Returns -ESRCH if none is running; never starts one. */
int client_connect(struct client *client, const struct instance_paths *paths, struct error *err);
void client_close(struct client *client);
/* Returns the uid of the connected primary or, if not connected, the uid that a new primary would have. */
uid_t client_get_primary_uid(const struct client *client);
/* Switches this process to the connected primary's user and groups, which only root can do. */
[[nodiscard]] int client_become_primary_user(const struct client *client, struct error *err);

typedef void client_progress_callback(void *context, const json_t *value);

/* Sends `request` and waits for the response. Takes ownership of `request`, which may be nullptr from a
 * failed json_pack. `progress` and `result` may be nullptr; the caller owns *result. Returns -EREMOTEIO if
 * the primary reports an error, with the full error text in *result, and -ECONNRESET if the connection
 * closes before the response. */
int client_request(struct client *client, json_t *request, client_progress_callback *progress, void *context,
                   json_t **result, struct error *err);
/* Connects, calls client_request without a progress callback, and disconnects. */
int client_request_once(const struct instance_paths *paths, json_t *request, json_t **result,
                        struct error *err);

/* The two steps of client_request, for callers that poll client->fd. client_receive parses the next line
 * into *line, and returns -EAGAIN if no data arrives within `timeout` (-1: no limit). */
int client_send(struct client *client, json_t *request, struct error *err);
int client_receive(struct client *client, msec_t timeout, json_t **line, struct error *err);
