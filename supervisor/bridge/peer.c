#include "supervisor/bridge/peer.h"

#include "supervisor/bridge/frame.h"

void peer_send_frame(struct peer *peer, const json_t *first, const json_t *second)
{
    AUTO_BUFFER struct buffer frame = {};
    if (first && second)
        frame_encode(first, second, &frame);
    if (frame.length > 0 && !frame.has_failed)
        channel_send(&peer->channel, frame.data, frame.length, nullptr, 0);
}

void peer_send_result(struct peer *peer, const json_t *id, json_t *result)
{
    AUTO_JSON json_t *body = json_pack("{s[o?]}", "args", result);
    peer_send_frame(peer, body, id);
}

void peer_send_error(struct peer *peer, const json_t *id, const char *text)
{
    AUTO_JSON json_t *body = json_pack("{so}", "error", json_from_text(text));
    peer_send_frame(peer, body, id);
}
