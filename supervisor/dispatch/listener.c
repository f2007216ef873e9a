#include "supervisor/dispatch/listener.h"

#include <unistd.h>

#include "supervisor/dispatch/bind_policy.h"

bool listener_has_fixed_address(const struct listener *listener)
{
    const struct address *address = &listener->endpoint.address;
    return address->any.sa_family == AF_UNIX || address_get_port(address) != 0;
}

bool listener_has_single_socket(const struct listener *listener)
{
    return listener->endpoint.is_datagram || listener->is_socket_activated || listener->is_bound_by_worker ||
           listener->bound_address.any.sa_family == AF_UNIX;
}

bool listener_binds_as_user(const struct listener *listener, const struct app_definition *definition)
{
    return !listener->is_configured && bind_policy_allows_requested_addresses() &&
           definition->should_switch_user && definition->uid != geteuid();
}

const struct address *endpoint_find_configured_address(const struct app_config *config,
                                                       const struct endpoint *endpoint)
{
    const struct address *requested = &endpoint->address, *best = nullptr;
    for (size_t i = 0; i < config->listen.count && !endpoint->is_datagram; i++) {
        const struct address *address = &config->listen.items[i];
        if (address_is_equal(address, requested))
            return address;
        bool is_same_port =
            address_get_port(requested) != 0 && address_get_port(requested) == address_get_port(address);
        if (is_same_port && (!best || (best->any.sa_family != requested->any.sa_family &&
                                       address->any.sa_family == requested->any.sa_family)))
            best = address;
    }
    return best;
}

struct listener *listener_find_group_peer(const struct listener *listener)
{
    FOR_EACH_GROUP_LISTENER (peer, listener)
        if (peer != listener)
            return peer;
    return nullptr;
}

static bool can_form_group(const struct listener *listener)
{
    return !listener_has_single_socket(listener) && !listener->is_bind_disabled;
}

bool listeners_can_form_group(const struct listener *listener, const struct listener *other)
{
    return other->app != listener->app && other->sockets && can_form_group(listener) && can_form_group(other);
}

struct listener *listener_find_address_holder(const struct listener *listener)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (other, app->listeners)
            if (listeners_can_form_group(listener, other) &&
                address_is_equal(&other->bound_address, &listener->bound_address))
                return other;
    return nullptr;
}
