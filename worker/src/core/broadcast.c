#include "worker/src/core/broadcast.h"

#include <string.h>

#include "worker/src/core/loop.h"

static_assert(DROVER_MAX_TOPIC + 1 + DROVER_MAX_MESSAGE <= WIRE_BROADCAST_MAX,
              "the largest broadcast must fit in an IPC message");

struct subscription {
    struct subscription *next;
    drover_subscriber *subscriber;
    void *context;
    char topic[];
};

static struct subscription *subscriptions;

int drover_broadcast(const char *topic, const void *bytes, size_t size)
{
    if (strlen(topic) > DROVER_MAX_TOPIC || size > DROVER_MAX_MESSAGE)
        return -EMSGSIZE;
    drover_loop();
    if (!ipc_is_connected())
        return 0;
    if (ipc_get_unsent_size() >= WIRE_BROADCAST_QUEUE_MAX)
        return -ENOBUFS;
    AUTO_BUFFER struct buffer payload = {};
    buffer_append(&payload, topic, strlen(topic) + 1);
    buffer_append(&payload, bytes, size);
    struct wire_header header = { .type = WIRE_PUBLISH, .payload_size = payload.length };
    return !payload.has_failed && ipc_send(header, payload.data) ? 0 : -ENOMEM;
}

int drover_subscribe(const char *topic, drover_subscriber *subscriber, void *context)
{
    if (strlen(topic) > DROVER_MAX_TOPIC)
        return -EMSGSIZE;
    struct subscription *subscription = malloc(sizeof *subscription + strlen(topic) + 1);
    if (!subscription)
        return -ENOMEM;
    *subscription = (struct subscription){ .subscriber = subscriber, .context = context };
    memcpy(subscription->topic, topic, strlen(topic) + 1);
    LIST_ADD_LAST(subscriptions, subscription);
    return 0;
}

void broadcast_on_message(const struct wire_message *message, struct passed_fds *)
{
    size_t data_offset = strnlen(message->payload, message->header.payload_size) + 1;
    if (data_offset > message->header.payload_size)
        return;
    FOR_EACH (subscription, subscriptions)
        if (strcmp(subscription->topic, message->payload) == 0)
            subscription->subscriber(message->payload + data_offset,
                                     message->header.payload_size - data_offset, subscription->context);
}

void broadcast_on_dropped(const struct wire_message *message, struct passed_fds *)
{
    FOR_EACH (subscription, subscriptions)
        subscription->subscriber(nullptr, message->header.value, subscription->context);
}
