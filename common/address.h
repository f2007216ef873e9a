/* Parses, formats and compares socket addresses. Host names are never resolved. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
    socklen_t length; /* 0 if the address is unset */
};

struct address_text {
    char text[sizeof(struct sockaddr_un) + 8];
};

/* Accepts PORT, :PORT and *:PORT (host 0.0.0.0), IPV4:PORT, [IPV6]:PORT, [IPV6%ZONE]:PORT, localhost:PORT,
 * unix:PATH, a path that contains a slash, and unix:@ABSTRACT. */
int address_parse(const char *text, struct address *address, struct error *err);
/* Returns text that address_parse accepts. Use as address_format(&address).text, within one expression. */
struct address_text address_format(const struct address *address);

bool address_is_equal(const struct address *a, const struct address *b);
bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
/* Returns 0 for a Unix socket. */
unsigned address_get_port(const struct address *address);
void address_set_port(struct address *address, unsigned port);
/* Returns the path of a Unix socket; nullptr for an abstract socket or another family. */
const char *address_get_path(const struct address *address);
/* Returns the address that a local client connects to: `address`, with a wildcard host replaced by
 * loopback. */
struct address address_get_connect_target(const struct address *address);
/* Reads the local address of `fd` with getsockname. Returns 0 or a negative errno. */
int address_from_socket(int fd, struct address *address);
