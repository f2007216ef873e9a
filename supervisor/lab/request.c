#include "supervisor/lab/request.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <string.h>

static size_t get_token_length(const char *text)
{
    size_t length = 0;
    while (text[length] && (isalnum((unsigned char)text[length]) || strchr("!#$%&'*+-.^_`|~", text[length])))
        length++;
    return length;
}

static bool has_header_name(const char *header, const char *name)
{
    return strncasecmp(header, name, strlen(name)) == 0 && header[strlen(name)] == ':';
}

static int check_header(const char *header, struct error *err)
{
    static const char *const reserved[] = { "Connection", "Content-Length", "Transfer-Encoding" };
    size_t name_length = get_token_length(header);
    if (!name_length || header[name_length] != ':')
        return error_set(err, EINVAL, "header \"%.80s\" is not of the form \"Name: value\"", header);
    for (const char *cursor = header; *cursor; cursor++)
        if (iscntrl((unsigned char)*cursor) && *cursor != '\t')
            return error_set(err, EINVAL, "header %.*s contains a control character", (int)name_length,
                             header);
    for (size_t i = 0; i < countof(reserved); i++)
        if (has_header_name(header, reserved[i]))
            return error_set(err, EINVAL, "the client sets the %s header itself", reserved[i]);
    return 0;
}

/* Percent-encodes spaces and non-ASCII bytes, as a browser does. */
static void append_path(struct buffer *text, const char *path)
{
    if (*path != '/')
        buffer_puts(text, "/");
    for (const unsigned char *cursor = (const unsigned char *)path; *cursor; cursor++)
        buffer_printf(text, *cursor > ' ' && *cursor < 127 ? "%c" : "%%%02X", *cursor);
}

int request_format(const struct load_options *load, struct buffer *text, struct error *err)
{
    const char *method = load->method ? load->method : "GET", *path = load->path ? load->path : "/";
    if (!*method || method[get_token_length(method)])
        return error_set(err, EINVAL, "\"%.80s\" is not an HTTP method", method);
    if (strncasecmp(path, "http://", 7) == 0 || strncasecmp(path, "https://", 8) == 0)
        return error_set(err, EINVAL, "give a path such as /health, not a URL: load goes only to the app");
    if (load->body_size > LOAD_MAX_BODY)
        return error_set(err, EFBIG, "the body is larger than %d MiB", LOAD_MAX_BODY >> 20);

    buffer_printf(text, "%s ", method);
    append_path(text, path);
    buffer_puts(text, " HTTP/1.1\r\n");
    bool has_host = false;
    for (size_t i = 0; i < load->headers.count; i++) {
        if (check_header(load->headers.items[i], err) < 0)
            return -err->code;
        has_host |= has_header_name(load->headers.items[i], "Host");
        buffer_printf(text, "%s\r\n", load->headers.items[i]);
    }
    if (!has_host)
        buffer_puts(text, "Host: localhost\r\n");
    if (load->new_connections)
        buffer_puts(text, "Connection: close\r\n");
    if (load->body || (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0))
        buffer_printf(text, "Content-Length: %zu\r\n", load->body_size);
    buffer_puts(text, "\r\n");
    if (text->length > LOAD_MAX_HEAD)
        return error_set(err, EFBIG, "the path and headers are larger than %d KiB", LOAD_MAX_HEAD >> 10);
    if (load->body)
        buffer_append(text, load->body, load->body_size);
    return text->has_failed ? error_no_memory(err) : 0;
}

static bool is_same_host(const struct sockaddr *local, const struct address *address)
{
    if (!local || local->sa_family != address->any.sa_family)
        return false;
    if (local->sa_family == AF_INET)
        return ((const struct sockaddr_in *)local)->sin_addr.s_addr == address->ipv4.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)local)->sin6_addr, &address->ipv6.sin6_addr);
}

int request_check_address(const struct address *address, struct error *err)
{
    if (address->any.sa_family == AF_UNIX || address_is_loopback(address))
        return 0;
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return error_sys(err, "list this machine's addresses");
    bool is_local = false;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next)
        is_local |= is_same_host(interface->ifa_addr, address);
    freeifaddrs(interfaces);
    if (!is_local)
        return error_set(err, EADDRNOTAVAIL, "%s is not on this machine", address_format(address).text);
    return 0;
}
