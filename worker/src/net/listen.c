/* Selects the address to listen on, and binds it or requests it from the primary. */
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "common/address.h"
#include "worker/src/net/server.h"

static int listen_standalone(struct drover_server *server, const struct address *address, struct error *err)
{
    const int enabled = 1;
    AUTO_CLOSE int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && address->any.sa_family != AF_UNIX) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
    }
    if (fd < 0 || bind(fd, &address->any, address->length) < 0 || listen(fd, LISTEN_BACKLOG) < 0)
        return error_sys(err, "%s", address_format(address).text);
    struct worker_listener *listener = server_add_listener(server, 0);
    if (!listener || !worker_listener_attach_socket(listener, fd))
        return error_no_memory(err);
    take_fd(&fd);
    listener->socket_file = address_get_path(address) ? strdup(address_get_path(address)) : nullptr;
    return 0;
}

/* The primary has a different working directory. */
static int make_path_absolute(struct address *address, struct error *err)
{
    const char *path = address_get_path(address);
    if (!path || *path == '/')
        return 0;
    char directory[PATH_MAX], text[PATH_MAX + sizeof *address];
    if (!getcwd(directory, sizeof directory))
        return error_sys(err, "%s", path);
    snprintf(text, sizeof text, "%s/%s", directory, path);
    return address_parse(text, address, err);
}

static int select_address(const char *text, bool is_default, struct address *address, struct error *err)
{
    if (address_parse(text, address, err) < 0)
        return -err->code;
    const char *port = is_default ? getenv("PORT") : nullptr;
    if (port && *port) {
        struct address port_address;
        if (address_parse(port, &port_address, err) < 0)
            return error_wrap(err, "PORT");
        if (port[strspn(port, "0123456789")] == '\0' && address->any.sa_family != AF_UNIX)
            address_set_port(address, address_get_port(&port_address));
        else
            *address = port_address;
    }
    return make_path_absolute(address, err);
}

static int try_listen(struct drover_server *server, const char *text, bool is_default, struct error *err)
{
    struct address address;
    if (!server)
        return error_no_memory(err);
    if (select_address(text, is_default, &address, err) < 0)
        return -err->code;
    if (!ipc_is_connected())
        return listen_standalone(server, &address, err);
    struct address_text address_text = address_format(&address);
    struct wire_header header = { .type = WIRE_LISTEN,
                                  .payload_size = strlen(address_text.text),
                                  .object_id = server->id,
                                  .value = is_default };
    return ipc_send(header, address_text.text) ? 0 : error_no_memory(err);
}

static int listen_or_fail(struct drover_server *server, const char *text, bool is_default)
{
    struct error err;
    if (runtime.stage != STAGE_SERVING)
        return -ESHUTDOWN;
    if (try_listen(server, text, is_default, &err) == 0)
        return 0;
    error_wrap(&err, "cannot listen");
    server_report_listen_failure(err.text);
    return -err.code;
}

int drover_listen(struct drover_server *server, const char *address)
{
    return listen_or_fail(server, address, false);
}

int drover_listen_default(struct drover_server *server, const char *fallback)
{
    return listen_or_fail(server, fallback, true);
}
