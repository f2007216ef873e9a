#include "supervisor/dispatch/socket_bind.h"

#include <netinet/tcp.h>

#include "supervisor/dispatch/listener_options.h"
#include "supervisor/dispatch/reuseport_group.h"
#include "supervisor/dispatch/socket_file.h"

constexpr unsigned DEFAULT_FIRST_UNPRIVILEGED_PORT = 1024;

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

unsigned socket_get_first_unprivileged_port(void)
{
    AUTO_BUFFER struct buffer text = {};
    struct error err;
    if (buffer_read_file(&text, "/proc/sys/net/ipv4/ip_unprivileged_port_start", 16, &err) < 0)
        return DEFAULT_FIRST_UNPRIVILEGED_PORT;
    return (unsigned)strtoul(buffer_get_text(&text), nullptr, 10);
}

static bool holds_port(const struct app *app, const struct listener *listener)
{
    FOR_EACH (other, app->listeners)
        if (other->sockets && !other->endpoint.is_datagram && listener_has_fixed_address(other) &&
            address_get_port(&other->bound_address) == address_get_port(&listener->bound_address))
            return true;
    return false;
}

/* Whether the conflicting sockets are the primary's own, so that SO_REUSEPORT may be set before bind(). */
static bool may_bind_with_reuseport(const struct listener *listener)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (other, app->listeners)
            if (other->is_bind_disabled && other->sockets &&
                address_is_equal(&other->bound_address, &listener->bound_address))
                return true;
    return listener_is_shared(listener) || holds_port(listener->app, listener);
}

bool socket_is_port_permitted(const struct listener *listener, const struct app_definition *definition)
{
    unsigned port = address_get_port(&listener->bound_address);
    return port == 0 || !listener_binds_as_user(listener, definition) ||
           port >= socket_get_first_unprivileged_port();
}

/* Sets SO_REUSEPORT only after the first bind(), or a second drover would silently join this one's group.
 * Returns 0 or a positive errno. */
static int bind_port(int fd, struct listener *listener, const struct app_definition *definition)
{
    if (!socket_is_port_permitted(listener, definition))
        return EACCES;
    /* If this app has the port on another host, SO_REUSEPORT is set early, and the kernel would allow the
     * conflict. */
    if (!listener->sockets && !listener_is_shared(listener) && listener_find_address_holder(listener))
        return EADDRINUSE;
    if (listener->bound_address.any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, listener->endpoint.is_ipv6_only);
    bool is_stream = !listener->endpoint.is_datagram;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, is_stream || listener->endpoint.should_reuse_address);
    if (is_stream) {
        set_option(fd, SOL_SOCKET, SO_REUSEPORT, listener->sockets || may_bind_with_reuseport(listener));
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    }
    if (listener_apply_options(listener, fd) < 0 ||
        bind(fd, &listener->bound_address.any, listener->bound_address.length) < 0)
        return errno;
    if (is_stream && set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) < 0)
        return errno;
    return -address_from_socket(fd, &listener->bound_address);
}

int socket_open(struct listener *listener, const struct app_definition *definition, struct error *err)
{
    const struct address *address = &listener->bound_address;
    int type = listener->endpoint.is_datagram ? SOCK_DGRAM : SOCK_STREAM;
    AUTO_CLOSE int fd = socket(address->any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int code = fd < 0 ? errno : 0;
    if (code == 0 && address->any.sa_family != AF_UNIX)
        code = bind_port(fd, listener, definition);
    else if (code == 0 && address_get_path(address))
        code = socket_file_bind(fd, listener, definition);
    else if (code == 0 && bind(fd, &address->any, address->length) < 0)
        code = errno;
    if (code == 0 && type == SOCK_STREAM && listen(fd, definition->config.backlog) < 0)
        code = errno;
    if (code == 0)
        return take_fd(&fd);
    FOR_EACH (app, code == EADDRINUSE && address_get_port(address) != 0 ? apps_get_first() : nullptr)
        if (app != listener->app && holds_port(app, listener))
            return error_set(
                err, code, "listen on %s: the app %s has that port%s", address_format(address).text,
                app->name,
                listener_find_address_holder(listener) ? "; to share it, both need the same share_port" : "");
    errno = code;
    return error_sys(err, "listen on %s", address_format(address).text);
}
