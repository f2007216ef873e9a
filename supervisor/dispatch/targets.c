#include "supervisor/dispatch/targets.h"

#include "supervisor/dispatch/address_match.h"
#include "supervisor/model/canary_policy.h"

struct worker_listener *const *targets_get_entries(const struct listener *listener, size_t *count)
{
    *count = listener->targets.entries.length / sizeof(struct worker_listener *);
    return (struct worker_listener *const *)(void *)listener->targets.entries.data;
}

bool listener_has_targets(const struct listener *listener)
{
    return listener->targets.entries.length > 0;
}

struct worker_listener *targets_find_by_slot(const struct listener *listener, int slot)
{
    size_t count;
    struct worker_listener *const *takers = targets_get_entries(listener, &count);
    for (size_t i = 0; i < count; i++)
        if (takers[i]->worker->model.served_slot == slot)
            return takers[i];
    /* Its clients wait for a respawn, but not for a crash loop. */
    const struct slot_model *state = &listener->app->model.slots[slot];
    return count > 0 && (state->failure_count > 1 || state->is_respawn_disabled)
               ? takers[(size_t)slot % count]
               : nullptr;
}

struct worker_listener *targets_find_canary(const struct listener *listener)
{
    const struct app_model *model = &listener->app->model;
    size_t count;
    struct worker_listener *const *targets = targets_get_entries(listener, &count);
    if (model->rollout != ROLLOUT_CANARY || count < 2 || listener_is_shared(listener))
        return nullptr;
    for (size_t i = 0; i < count; i++)
        if (canary_has_own_share(model, &targets[i]->worker->model))
            return targets[i];
    return nullptr;
}

static void add_targets(struct target_set *targets, const struct listener *listener)
{
    FOR_EACH_WORKER_LISTENER (worker_listener, listener)
        if (worker_listener_is_target(worker_listener))
            buffer_append(&targets->entries, &worker_listener, sizeof worker_listener);
}

void targets_update(struct listener *listener)
{
    struct target_set *targets = &listener->targets;
    const struct app_model *model = &listener->app->model;
    buffer_free(&targets->entries);
    add_targets(targets, listener);
    FOR_EACH_GROUP_LISTENER (peer, listener)
        if (!listener_has_targets(listener) && !peer->is_shutting_down && peer != listener)
            add_targets(targets, peer);
    /* While a reload changes the host, the kernel prefers the specific address even if no worker serves it.
     */
    FOR_EACH (wider,
              listener_has_targets(listener) || listener->slot >= 0 ? nullptr : listener->app->listeners)
        if (listener_covers_address_of(wider, listener))
            add_targets(targets, wider);

    bool is_sticky = model->stable.config->sticky && listener->slot < 0 &&
                     listener->bound_address.any.sa_family != AF_UNIX && !listener_is_shared(listener);
    int slot_count = is_sticky ? MAX(model->worker_count, 1) : 0;
    if (slot_count != targets->sticky_slot_count)
        sticky_assign_buckets(slot_count, targets->bucket_owners);
    targets->sticky_slot_count = slot_count;
}

void targets_invalidate(const struct listener *listener)
{
    FOR_EACH_GROUP_LISTENER (peer, listener)
        peer->targets.entries.length = 0;
}
