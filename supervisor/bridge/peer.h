/* One client connection of the bridge, on rpc.sock or pub.sock. */
#pragma once

#include "supervisor/base/channel.h"

struct peer {
    struct peer *next;
    struct channel channel;
    bool is_subscriber;        /* it connected to pub.sock */
    bool was_last_call_notify; /* see operations.h */
};

/* Sends a frame of two arguments. */
void peer_send_frame(struct peer *peer, const json_t *first, const json_t *second);
/* Responds to the request `id`. Takes ownership of `result`. */
void peer_send_result(struct peer *peer, const json_t *id, json_t *result);
void peer_send_error(struct peer *peer, const json_t *id, const char *text);
