/* TCP servers, which pass the received bytes to the app without parsing them. */
#include "worker/src/net/connection.h"

enum tcp_flag {
    EMITTED_OPENED = 1 << 0,
    EMITTED_ENDED = 1 << 1,
    EMITTED_DRAINING = 1 << 2,
    AWAITS_WRITABLE = 1 << 3,
    IS_RESPONSE_PENDING =
        1 << 4, /* has received data since it last sent any, so it is probably in a request */
};

static void emit_event(struct drover_connection *connection, enum drover_event event, const char *bytes,
                       size_t size)
{
    connection->listener->server->on_event(connection, event, bytes, size, connection->state);
}

static void emit_event_once(struct drover_connection *connection, enum drover_event event,
                            enum tcp_flag emitted_flag)
{
    if (connection->is_closing || (connection->protocol_flags & emitted_flag))
        return;
    connection->protocol_flags |= emitted_flag;
    emit_event(connection, event, nullptr, 0);
}

static size_t process_input(struct drover_connection *connection, const char *bytes, size_t size)
{
    if (!(connection->protocol_flags & EMITTED_OPENED))
        connection->state = connection->listener->server->context;
    emit_event_once(connection, DROVER_OPENED, EMITTED_OPENED);
    size_t used = connection_is_writable(connection) ? size : 0;
    if (used > 0) {
        connection->protocol_flags |= IS_RESPONSE_PENDING;
        emit_event(connection, DROVER_DATA, bytes, size);
    }
    if ((connection->protocol_flags & AWAITS_WRITABLE) && connection_is_writable(connection)) {
        connection->protocol_flags &= ~AWAITS_WRITABLE;
        emit_event(connection, DROVER_WRITABLE, nullptr, 0);
    }
    if (connection->has_received_eof && used == size)
        emit_event_once(connection, DROVER_ENDED, EMITTED_ENDED);
    if (runtime.stage != STAGE_SERVING)
        emit_event_once(connection, DROVER_DRAINING, EMITTED_DRAINING);
    return used;
}

static enum activity get_activity(const struct drover_connection *connection)
{
    bool is_busy =
        (connection->protocol_flags & (IS_RESPONSE_PENDING | AWAITS_WRITABLE)) || connection->pending_write;
    return is_busy ? ACTIVITY_BUSY : ACTIVITY_LONG_LIVED;
}

static void describe_connection(const struct drover_connection *, struct buffer *text)
{
    buffer_puts(text, "TCP connection");
}

static void on_closed(struct drover_connection *connection)
{
    if (connection->protocol_flags & EMITTED_OPENED)
        emit_event(connection, DROVER_CLOSED, nullptr, 0);
}

struct drover_server *drover_tcp_server(drover_tcp_handler *handler, void *context)
{
    static const struct protocol tcp = { .process_input = process_input,
                                         .get_activity = get_activity,
                                         .describe = describe_connection,
                                         .on_closed = on_closed };
    struct drover_server *server = server_new(&tcp, context);
    if (server)
        server->on_event = handler;
    return server;
}

void drover_set_context(struct drover_connection *connection, void *context)
{
    connection->state = context;
}

bool drover_send(struct drover_connection *connection, const void *bytes, size_t size)
{
    connection_write(connection, bytes, size);
    connection->protocol_flags &= ~IS_RESPONSE_PENDING;
    if (connection_is_writable(connection))
        return true;
    connection->protocol_flags |= AWAITS_WRITABLE;
    return false;
}

void drover_close(struct drover_connection *connection)
{
    connection_close(connection, true);
}
