/* Converts between the addresses of Node's "queryServer" message and listeners. */
#include "supervisor/runtime/node/node.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/socket_alias.h"

/* The bind flags of libuv. */
constexpr int UV_IPV6_ONLY = 1;
constexpr int UV_UDP_REUSE_ADDRESS = 4;

/* For `directory_fd`, see socket_alias_create. */
static int parse_unix_address(const struct worker *worker, const json_t *query, struct address *address,
                              int *directory_fd)
{
    const char *path = json_get_string(query, "address");
    size_t size = json_string_length(json_object_get(query, "address"));
    if (size == 0)
        return -EINVAL;
    /* Node prefixes the working directory to an abstract name, which begins with a NUL. */
    const char *abstract = memchr(path, '\0', size);
    if (abstract) {
        size -= (size_t)(abstract - path);
        path = abstract;
    }
    if (size >= sizeof address->local.sun_path)
        return abstract ? -ENAMETOOLONG : socket_alias_create(worker, path, address, directory_fd);
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path, path, size);
    address->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size + !abstract);
    return 0;
}

/* `default_host` applies if `query` has none. */
static int parse_ip_address(const json_t *query, const char *default_host, struct address *address)
{
    const char *host = json_get_string(query, "address") ?: default_host;
    bool is_ipv6 = strchr(host, ':');
    struct address_text text;
    snprintf(text.text, sizeof text.text, "%s%s%s:%" JSON_INTEGER_FORMAT, is_ipv6 ? "[" : "", host,
             is_ipv6 ? "]" : "", json_get_integer(query, "port"));
    return address_parse(text.text, address, &(struct error){}) < 0 || address->any.sa_family == AF_UNIX
               ? -EINVAL
               : 0;
}

/* Returns the endpoint of `query`, without its address. */
static struct endpoint parse_options(const json_t *query)
{
    json_int_t flags = json_get_integer(query, "flags");
    struct endpoint endpoint = {
        .is_datagram = json_is_string(json_object_get(query, "addressType")),
        .is_ipv6_only = flags & UV_IPV6_ONLY,
        .extra_mode_bits = (json_get_bool(query, "readableAll") ? S_IRUSR | S_IRGRP | S_IROTH : 0) |
                           (json_get_bool(query, "writableAll") ? S_IWUSR | S_IWGRP | S_IWOTH : 0),
    };
    endpoint.should_reuse_address = endpoint.is_datagram && flags & UV_UDP_REUSE_ADDRESS;
    if (endpoint.should_reuse_address || json_get_integer(query, "port") == 0)
        endpoint.ordinal = (int)json_get_integer(query, "index");
    return endpoint;
}

/* The kernel does not detect this conflict: the primary's sockets have SO_REUSEPORT, so that a reload can
 * change the host. */
static bool overlaps_own_listener(const struct worker *worker, const struct endpoint *endpoint)
{
    const struct listener requested = { .endpoint = *endpoint, .bound_address = endpoint->address };
    if (endpoint->is_datagram || address_get_port(&endpoint->address) == 0 ||
        endpoint_is_configured(worker, endpoint))
        return false;
    FOR_EACH (worker_listener, worker->listeners) {
        const struct listener *listener = worker_listener->listener;
        if (!listener->endpoint.is_datagram && listener->slot <= 0 &&
            (listener_covers_address_of(listener, &requested) ||
             listener_covers_address_of(&requested, listener)))
            return true;
    }
    return false;
}

static int count_listeners(const struct worker *worker)
{
    int count = 0;
    FOR_EACH (worker_listener, worker->listeners)
        count++;
    return count;
}

static int open_endpoint(struct worker *worker, const json_t *query, const char *default_host,
                         struct worker_listener **result, struct error *err)
{
    struct endpoint endpoint = parse_options(query);
    AUTO_CLOSE int directory_fd = -1;
    int status = json_get_integer(query, "port") < 0
                     ? parse_unix_address(worker, query, &endpoint.address, &directory_fd)
                     : parse_ip_address(query, default_host, &endpoint.address);
    if (status < 0)
        return error_set(err, -status, "address \"%s\": %s",
                         json_get_string(query, "address") ?: default_host, strerror(-status));
    /* Every UDP client socket requests port 0. EBUSY makes the preload bind it, and leaves room for servers.
     */
    bool can_bind_directly =
        json_object_get(query, "retriesWithSocket"); /* absent without a current preload */
    if (can_bind_directly && json_get_integer(query, "port") == 0 &&
        count_listeners(worker) >= MAX_WORKER_LISTENERS / 2)
        return error_set(err, EBUSY, "it has %d shared sockets, so it binds further ones on port 0 by itself",
                         MAX_WORKER_LISTENERS / 2);
    if (overlaps_own_listener(worker, &endpoint))
        return error_set(err, EADDRINUSE, "it already listens on %s", address_format(&endpoint.address).text);
    status = worker_listener_open(worker, &endpoint, result, err);
    if (status == 0 && directory_fd >= 0)
        (*result)->listener->directory_fd = take_fd(&directory_fd);
    return status;
}

int node_open_listener(struct worker *worker, const json_t *query, struct worker_listener **result,
                       struct error *err)
{
    /* Without a host, Node listens on both families if the machine has IPv6, and otherwise on IPv4. */
    int status = open_endpoint(worker, query, "::", result, err);
    if (!json_get_string(query, "address") && (status == -EAFNOSUPPORT || status == -EADDRNOTAVAIL))
        return open_endpoint(worker, query, "0.0.0.0", result, err);
    /* libuv reports a missing directory as EACCES. */
    return status == -ENOENT ? -EACCES : status;
}

void node_adopt_socket(struct worker *worker, const json_t *query, int fd)
{
    struct endpoint endpoint = parse_options(query);
    struct address bound_address = {};
    address_from_socket(fd, &bound_address);
    if (parse_ip_address(query,
                         bound_address.any.sa_family == AF_INET ? "0.0.0.0" : "::", &endpoint.address) < 0)
        close(fd);
    else
        listener_adopt_socket(worker->app, worker->definition, &endpoint, fd);
}

json_t *node_describe_address(const struct address *address, json_int_t requested_port)
{
    if (address->any.sa_family == AF_UNIX)
        return nullptr;
    bool is_ipv6 = address->any.sa_family == AF_INET6;
    struct address_text text = address_format(address);
    const char *host = text.text + is_ipv6;
    return json_pack("{ss% ss si}", "address", host, strcspn(host, is_ipv6 ? "]" : ":"), "family",
                     is_ipv6 ? "IPv6" : "IPv4", "port",
                     requested_port ? (int)requested_port : (int)address_get_port(address));
}
