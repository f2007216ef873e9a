#include "supervisor/dispatch/address_match.h"

static struct address unmap_ipv4(const struct address *address)
{
    if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr))
        return *address;
    struct sockaddr_in ipv4 = { AF_INET, address->ipv6.sin6_port, { address->ipv6.sin6_addr.s6_addr32[3] } };
    return (struct address){ .ipv4 = ipv4, .length = sizeof ipv4 };
}

/* In increasing order of specificity. */
enum match { MATCH_NONE, MATCH_DUAL_STACK, MATCH_WILDCARD, MATCH_EXACT };

static enum match get_match(const struct listener *listener, const struct address *target)
{
    struct address bound = unmap_ipv4(&listener->bound_address), destination = unmap_ipv4(target);
    if (listener->endpoint.is_datagram || listener->superseded_at ||
        address_get_port(&bound) != address_get_port(&destination))
        return MATCH_NONE;
    if (!address_is_wildcard(&bound))
        return address_is_equal(&bound, &destination) ? MATCH_EXACT : MATCH_NONE;
    if (bound.any.sa_family == destination.any.sa_family)
        return MATCH_WILDCARD;
    return bound.any.sa_family == AF_INET6 && !listener->endpoint.is_ipv6_only ? MATCH_DUAL_STACK
                                                                               : MATCH_NONE;
}

static bool is_shadowed(const struct listener *listener, const struct address *target)
{
    FOR_EACH (other, listener->app->listeners)
        if (get_match(other, target) > get_match(listener, target))
            return true;
    return false;
}

bool select_probe_address(const struct listener *listener, struct address *source, struct address *target)
{
    static const char *const alternate_addresses[] = { "127.0.0.254:1", "[::1]:1" };
    if (!is_shadowed(listener, target))
        return true;
    *source = unmap_ipv4(source);
    for (size_t i = 0; i < countof(alternate_addresses); i++) {
        address_parse(alternate_addresses[i], target, &(struct error){});
        address_set_port(target, address_get_port(source));
        if (get_match(listener, target) == MATCH_NONE || is_shadowed(listener, target))
            continue;
        /* A remote client must not appear to come from loopback, so its `source` stays. No route applies
         * to it then, so any worker of the listener may receive it. */
        if (address_is_loopback(source))
            *source = *target;
        if (source->any.sa_family == target->any.sa_family)
            return true;
    }
    return false;
}

struct listener *listener_find_by_address(const struct app *app, const struct address *target)
{
    struct listener *best = nullptr;
    FOR_EACH (listener, app->listeners)
        if (get_match(listener, target) > (best ? get_match(best, target) : MATCH_NONE))
            best = listener;
    return best;
}

bool listener_covers_address_of(const struct listener *wider, const struct listener *listener)
{
    return get_match(wider, &listener->bound_address) != MATCH_NONE;
}
