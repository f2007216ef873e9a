/* Manages the endpoints' listening sockets. http_server.c and agent_check.c serve the accepted
 * connections. */
#include "supervisor/api/endpoints.h"

#include <netinet/tcp.h>

#include "supervisor/api/acceptor.h"
#include "supervisor/api/agent_check.h"
#include "supervisor/api/http_server.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/stale_socket.h"

/* Small enough that each new client is read before later clients can evict it. */
constexpr int ACCEPT_BATCH_SIZE = 4;
constexpr msec_t ACCEPT_BACKOFF_MS = 100;

static struct admin_listener {
    const char *key;
    size_t setting_offset;
    struct acceptor_options options;
    int defer_accept_s; /* the kernel defers accept for this long while a client sends nothing */

    struct address address; /* as configured; empty while closed */
    struct acceptor acceptor;
} listeners[] = {
    { "admin",
      offsetof(struct primary_config, admin),
      { http_server_serve_client, nullptr, ACCEPT_BATCH_SIZE, ACCEPT_BACKOFF_MS },
      10 },
    { "agent",
      offsetof(struct primary_config, agent),
      { agent_check_serve_client, nullptr, ACCEPT_BATCH_SIZE, ACCEPT_BACKOFF_MS },
      0 },
};

static void start_listener(struct admin_listener *listener, const struct address *address, int fd)
{
    listener->address = *address;
    acceptor_open(&listener->acceptor, &listener->options, fd);
}

static int open_listener(struct admin_listener *listener, const struct address *address, struct error *err)
{
    if (address->length == 0)
        return 0;
    stale_socket_remove(address);
    AUTO_CLOSE int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &address->any, address->length) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_sys(err, "%s: listen on %s", listener->key, address_format(address).text);
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &listener->defer_accept_s, sizeof listener->defer_accept_s);
    start_listener(listener, address, take_fd(&fd));
    return 0;
}

static void close_listener(struct admin_listener *listener)
{
    if (listener->address.length == 0)
        return;
    /* A forked child holds a duplicate until its exec, and that must not keep the port bound. */
    shutdown(listener->acceptor.watcher.fd, SHUT_RDWR);
    acceptor_close(&listener->acceptor);
    if (address_get_path(&listener->address))
        unlink(address_get_path(&listener->address));
    listener->address = (struct address){};
}

static struct address *get_configured_address(const struct primary_config *config,
                                              const struct admin_listener *listener)
{
    return (void *)((char *)config + listener->setting_offset);
}

/* Closes first, because a new address may overlap an old one. */
static int apply_addresses(const struct primary_config *config, struct error *err)
{
    for (struct admin_listener *listener = listeners; listener < listeners + countof(listeners); listener++)
        if (!get_configured_address(config, listener)->length ||
            !address_is_equal(&listener->address, get_configured_address(config, listener)))
            close_listener(listener);
    for (struct admin_listener *listener = listeners; listener < listeners + countof(listeners); listener++)
        if (listener->address.length == 0 &&
            open_listener(listener, get_configured_address(config, listener), err) < 0)
            return -err->code;
    return 0;
}

int endpoints_configure(const struct primary_config *config, struct error *err)
{
    struct primary_config previous_config = {};
    for (const struct admin_listener *listener = listeners; listener < listeners + countof(listeners);
         listener++)
        *get_configured_address(&previous_config, listener) = listener->address;
    /* A drill's isolated instance must not serve the real instance's endpoints. */
    int result = apply_addresses(config->move_ports ? &(struct primary_config){} : config, err);
    if (result < 0)
        apply_addresses(&previous_config, &(struct error){});
    return result;
}

void endpoints_stop(void)
{
    for (struct admin_listener *listener = listeners; listener < listeners + countof(listeners); listener++)
        close_listener(listener);
    http_server_close_clients();
}

static json_t *serialize_address_text(const void *object)
{
    const struct admin_listener *listener = object;
    return json_string(address_format(&listener->address).text);
}

static int deserialize_address_text(void *object, const json_t *json, struct error *err)
{
    struct admin_listener *listener = object;
    struct address address;
    if (address_parse(json_is_string(json) ? json_string_value(json) : "", &address, err) < 0)
        return -err->code;
    start_listener(listener, &address, listener->acceptor.watcher.fd);
    return 0;
}

/* "fd" is read first, because a listener that has an address counts as open. */
static const struct snapshot_schema listener_schema = {
    SCHEMA_FIELDS(FIELD_FD(struct admin_listener, acceptor.watcher.fd, "fd", .is_required = true),
                  FIELD_CUSTOM("address", serialize_address_text, deserialize_address_text)),
};

json_t *endpoints_serialize(void)
{
    AUTO_JSON json_t *state = json_object();
    for (const struct admin_listener *listener = listeners; listener < listeners + countof(listeners);
         listener++)
        if (listener->address.length &&
            json_object_set_new(state, listener->key, serialize_object(listener, &listener_schema)) < 0)
            return nullptr;
    return json_incref(state);
}

int endpoints_deserialize(const json_t *state, struct error *err)
{
    for (struct admin_listener *listener = listeners; listener < listeners + countof(listeners); listener++) {
        const json_t *json = json_object_get(state, listener->key);
        if (json && deserialize_object(listener, &listener_schema, json, err) < 0)
            return error_wrap(err, "%s", listener->key);
    }
    return 0;
}
