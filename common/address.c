#include "common/address.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

constexpr int MAX_PORT = 65535;
constexpr int PATH_OFFSET = offsetof(struct sockaddr_un, sun_path);

static int parse_unix_path(const char *path, struct address *address, struct error *err)
{
    size_t length = strlen(path);
    bool is_abstract = path[0] == '@';
    if (length <= (is_abstract ? 1 : 0))
        return error_set(err, EINVAL, "a Unix socket needs a path");
    if (length + !is_abstract > sizeof address->local.sun_path)
        return error_set(err, ENAMETOOLONG, "a Unix socket's path is limited to %zu bytes, and %s has %zu",
                         sizeof address->local.sun_path - 1, path, length);
    *address = (struct address){ .length = PATH_OFFSET + length + !is_abstract };
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path + is_abstract, path + is_abstract, length - is_abstract);
    return 0;
}

/* Modifies `host`. Only a link-local address has a zone, which is an interface's name or index. */
static bool parse_ipv6_host(char *host, struct sockaddr_in6 *address)
{
    char *zone = host;
    strsep(&zone, "%");
    if (inet_pton(AF_INET6, host, &address->sin6_addr) != 1)
        return false;
    if (!zone ||
        !(IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr) || IN6_IS_ADDR_MC_LINKLOCAL(&address->sin6_addr)))
        return true;
    address->sin6_scope_id = if_nametoindex(zone) ?: (uint32_t)strtoul(zone, nullptr, 10);
    return address->sin6_scope_id != 0;
}

static bool parse_host(const char *text, size_t length, struct address *address)
{
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE];
    bool is_bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    if (length >= sizeof host)
        return false;
    snprintf(host, sizeof host, "%.*s", (int)(is_bracketed ? length - 2 : length), text + is_bracketed);
    *address = (struct address){ .length = is_bracketed ? sizeof address->ipv6 : sizeof address->ipv4 };
    address->any.sa_family = is_bracketed ? AF_INET6 : AF_INET;
    if (is_bracketed)
        return parse_ipv6_host(host, &address->ipv6);
    if (length == 0 || strcmp(host, "*") == 0)
        return true;
    return inet_pton(AF_INET, strcasecmp(host, "localhost") ? host : "127.0.0.1", &address->ipv4.sin_addr) ==
           1;
}

int address_parse(const char *text, struct address *address, struct error *err)
{
    if (strncmp(text, "unix:", strlen("unix:")) == 0)
        return parse_unix_path(text + strlen("unix:"), address, err);
    if (strstr(text, "://"))
        return error_set(err, EINVAL, "\"%s\" is a URL; write an address such as 127.0.0.1:3000", text);
    if (strchr(text, '/'))
        return parse_unix_path(text, address, err);

    const char *colon = strrchr(text, ':');
    const char *digits = colon ? colon + 1 : text;
    if (!*digits || digits[strspn(digits, "0123456789")])
        return error_set(err, EINVAL, "\"%s\" has no port; write 3000, 127.0.0.1:3000 or unix:PATH", text);
    unsigned long port = strtoul(digits, nullptr, 10);
    if (port > MAX_PORT)
        return error_set(err, EINVAL, "port %s is above %d", digits, MAX_PORT);

    struct address parsed;
    if (!parse_host(text, colon ? (size_t)(colon - text) : 0, &parsed))
        return error_set(err, EINVAL,
                         "the host of \"%s\" must be an IPv4 address, [an IPv6 one] or localhost", text);
    address_set_port(&parsed, port);
    *address = parsed;
    return 0;
}

struct address_text address_format(const struct address *address)
{
    struct address_text out = { "" };
    char host[INET6_ADDRSTRLEN];
    if (address->length == 0)
        return out;
    if (address->any.sa_family == AF_INET) {
        inet_ntop(AF_INET, &address->ipv4.sin_addr, host, sizeof host);
        snprintf(out.text, sizeof out.text, "%s:%u", host, address_get_port(address));
    } else if (address->any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address->ipv6.sin6_addr, host, sizeof host);
        char zone[IF_NAMESIZE] = "";
        uint32_t scope_id = address->ipv6.sin6_scope_id;
        if (scope_id && !if_indextoname(scope_id, zone))
            snprintf(zone, sizeof zone, "%u", scope_id);
        snprintf(out.text, sizeof out.text, "[%s%s%s]:%u", host, scope_id ? "%" : "", zone,
                 address_get_port(address));
    } else {
        int length = (int)MIN(address->length, sizeof address->local) - PATH_OFFSET;
        bool is_abstract = length > 0 && !address->local.sun_path[0];
        snprintf(out.text, sizeof out.text, "unix:%s%.*s", is_abstract ? "@" : "",
                 MAX(length - is_abstract, 0), address->local.sun_path + is_abstract);
    }
    return out;
}

bool address_is_equal(const struct address *a, const struct address *b)
{
    if (a->length == 0 || b->length == 0)
        return a->length == b->length;
    if (a->any.sa_family != b->any.sa_family || address_get_port(a) != address_get_port(b))
        return false;
    if (a->any.sa_family == AF_INET)
        return a->ipv4.sin_addr.s_addr == b->ipv4.sin_addr.s_addr;
    if (a->any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&a->ipv6.sin6_addr, &b->ipv6.sin6_addr) &&
               a->ipv6.sin6_scope_id == b->ipv6.sin6_scope_id;
    if (address_get_path(a))
        return strncmp(a->local.sun_path, b->local.sun_path, sizeof a->local.sun_path) == 0;
    return a->length == b->length && memcmp(a, b, MIN(a->length, sizeof a->local)) == 0;
}

/* Stores an IPv4 or IPv4-mapped address in `host`, in host byte order. Returns false for any other. */
static bool get_ipv4_host(const struct address *address, uint32_t *host)
{
    if (address->any.sa_family == AF_INET)
        *host = ntohl(address->ipv4.sin_addr.s_addr);
    else if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr))
        *host = ntohl(address->ipv6.sin6_addr.s6_addr32[3]);
    else
        return false;
    return true;
}

bool address_is_loopback(const struct address *address)
{
    uint32_t host;
    if (get_ipv4_host(address, &host))
        return host >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr);
}

bool address_is_wildcard(const struct address *address)
{
    uint32_t host;
    if (get_ipv4_host(address, &host))
        return host == INADDR_ANY;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

unsigned address_get_port(const struct address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohs(address->ipv4.sin_port);
    return address->any.sa_family == AF_INET6 ? ntohs(address->ipv6.sin6_port) : 0;
}

void address_set_port(struct address *address, unsigned port)
{
    if (address->any.sa_family == AF_INET)
        address->ipv4.sin_port = htons(port);
    else if (address->any.sa_family == AF_INET6)
        address->ipv6.sin6_port = htons(port);
}

const char *address_get_path(const struct address *address)
{
    bool has_path = address->any.sa_family == AF_UNIX && address->local.sun_path[0];
    return has_path ? address->local.sun_path : nullptr;
}

struct address address_get_connect_target(const struct address *address)
{
    struct address target = *address;
    if (!address_is_wildcard(address))
        return target;
    if (address->any.sa_family == AF_INET)
        target.ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr))
        target.ipv6.sin6_addr.s6_addr32[3] = htonl(INADDR_LOOPBACK);
    else
        target.ipv6.sin6_addr = in6addr_loopback;
    return target;
}

int address_from_socket(int fd, struct address *address)
{
    memset(address, 0, sizeof *address);
    socklen_t length = sizeof address->local;
    if (getsockname(fd, &address->any, &length) < 0)
        return -errno;
    address->length = MIN(length, sizeof address->local);
    return 0;
}
