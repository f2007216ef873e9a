#include "supervisor/dispatch/bind_policy.h"

#include <stdio.h>

#include "supervisor/core/primary.h"

bool bind_policy_allows_requested_addresses(void)
{
    return !primary.settings.config.move_ports;
}

int bind_policy_map_address(const struct endpoint *endpoint, struct address *address, struct error *err)
{
    static unsigned serial;
    if (bind_policy_allows_requested_addresses())
        return 0;
    if (address->any.sa_family == AF_UNIX) {
        char text[PATH_MAX + 64];
        snprintf(text, sizeof text, "unix:%s/moved-%d-%u", primary.paths.runtime_directory,
                 primary.upgrade_count, serial++);
        return address_parse(text, address, err);
    }
    const char *loopback = address->any.sa_family == AF_INET ? "127.0.0.1:1"
                           : endpoint->is_ipv6_only          ? "[::1]:1"
                                                             : "[::ffff:127.0.0.1]:1";
    int result = address_parse(loopback, address, err);
    address_set_port(address, 0);
    return result;
}
