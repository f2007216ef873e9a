#include "supervisor/dispatch/steering.h"

#include "supervisor/base/log.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/dispatch/steering_program.h"

constexpr msec_t ROTATION_INTERVAL_MS = 2;
/* The primary misses a connection that is accepted at once, so rotation continues for this long. */
constexpr msec_t ROTATION_DURATION_MS = 1000;

static void report_error(struct listener *listener, const struct error *err)
{
    if (!listener->group->is_steering_error_logged)
        log_printf(LOG_ERR, "%s: %s", listener->app->name, err->text);
    listener->group->is_steering_error_logged = true;
    listener->group->is_steering_stale =
        err->code == EMFILE || err->code == ENFILE || err->code == ENOBUFS || err->code == ENOMEM;
}

/* Returns -1 if no socket is free and none can be opened. */
static int get_fallback_index(struct listener *listener)
{
    struct error err;
    if (!listener->fallback_socket || !listen_socket_is_free(listener->fallback_socket))
        listener->fallback_socket = listen_socket_find_free(listener, -1);
    if (!listener->fallback_socket && !listener->is_shutting_down &&
        !(listener->fallback_socket =
              reuseport_group_open_socket(listener, app_get_definition(listener->app), &err)))
        report_error(listener, &err);
    return listener->fallback_socket ? listener->fallback_socket->group_index : -1;
}

static int get_target_index(struct worker_listener *worker_listener)
{
    return worker_listener->socket ? worker_listener->socket->group_index
                                   : get_fallback_index(worker_listener->listener);
}

/* A starting plain program that has a socket and no readiness check will be the first to accept. */
static bool is_about_to_serve(const struct worker_listener *worker_listener)
{
    const struct worker_model *worker_model = &worker_listener->worker->model;
    return worker_listener->socket && worker_listener->socket->group_index >= 0 &&
           worker_model->phase == PHASE_STARTING && !worker_model->is_disconnected &&
           (worker_listener->socket->is_shared || !worker_needs_empty_socket(worker_listener->worker));
}

/* Returns the socket on which connections queue while `slot`, or for -1 the whole app, has no target. */
static int get_waiting_index(struct listener *listener, int slot)
{
    FOR_EACH_WORKER_LISTENER (worker_listener, listener)
        if (is_about_to_serve(worker_listener) && (slot < 0 || worker_listener->worker->model.slot == slot))
            return worker_listener->socket->group_index;
    FOR_EACH (socket, listener->sockets)
        if (slot >= 0 && listen_socket_is_free(socket) && socket->last_slot == slot)
            return socket->group_index;
    return get_fallback_index(listener);
}

/* Uses the slot count for which the buckets were assigned. The model's worker_count may already be lower: a
 * probe or relay can update the steering between a scale-down and the next targets_update. */
static size_t fill_sticky_table(struct listener *listener, int table[STICKY_BUCKET_COUNT])
{
    const struct target_set *targets = &listener->targets;
    int socket_indexes[STICKY_BUCKET_COUNT];
    for (int slot = 0; slot < MIN(targets->sticky_slot_count, STICKY_BUCKET_COUNT); slot++) {
        struct worker_listener *worker_listener = targets_find_by_slot(listener, slot);
        socket_indexes[slot] =
            worker_listener ? get_target_index(worker_listener) : get_waiting_index(listener, slot);
    }
    for (int bucket = 0; bucket < STICKY_BUCKET_COUNT; bucket++)
        table[bucket] = socket_indexes[targets->bucket_owners[bucket]];
    return STICKY_BUCKET_COUNT;
}

static size_t fill_random_table(struct listener *listener, int *table, size_t capacity,
                                const struct worker_listener *excluded)
{
    size_t count = 0;
    struct listener *accepting_listener = reuseport_group_find_accepting(listener);
    FOR_EACH_GROUP_LISTENER (peer, listener)
        FOR_EACH_WORKER_LISTENER (worker_listener, peer)
            if (worker_listener_is_target(worker_listener) && worker_listener != excluded &&
                count < capacity && !(accepting_listener && peer->is_shutting_down))
                table[count++] = get_target_index(worker_listener);
    if (count == 0)
        table[count++] = get_waiting_index(accepting_listener ? accepting_listener : listener, -1);
    qsort(table, count, sizeof *table, compare_ints);
    return count;
}

/* ---- Unix sockets cannot form a group, so the public file is linked to each target's socket in turn. */

static bool is_steered_by_link(const struct listener *listener)
{
    return listener->sockets && address_get_path(&listener->bound_address) && !listener->is_shutting_down &&
           (listener->sockets->next ||
            socket_file_is_pooled(listener, &app_get_definition(listener->app)->config));
}

/* Publishes the first target's socket from `min_index` on, cyclically. Returns the number of targets. */
static size_t publish_target_socket(struct listener *listener, int min_index)
{
    int table[MAX_WORKERS];
    size_t count = fill_random_table(listener, table, countof(table), nullptr), selected = 0;
    while (selected < count && table[selected] < min_index)
        selected++;
    FOR_EACH (socket, listener->sockets)
        if (socket->group_index == table[selected < count ? selected : 0])
            socket_file_publish(socket);
    return count;
}

static void on_rotation_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, file.rotation_timer);
    if (!is_steered_by_link(listener) ||
        publish_target_socket(listener, listener->file.published_index + 1) < 2 ||
        clock_get_ms() - listener->file.active_at > ROTATION_DURATION_MS)
        ev_timer_stop(loop, timer);
}

void steering_record_activity(struct listener *listener)
{
    listener->file.active_at = clock_get_ms();
    if (!is_steered_by_link(listener) || ev_is_active(&listener->file.rotation_timer))
        return;
    ev_timer_init(&listener->file.rotation_timer, on_rotation_timer, 0,
                  msec_to_seconds(ROTATION_INTERVAL_MS));
    ev_timer_start(EV_DEFAULT, &listener->file.rotation_timer);
}

/* ---- Updates */

static bool is_steered(const struct listener *listener)
{
    return listener->sockets && !listener_has_single_socket(listener);
}

void steering_update(struct listener *listener)
{
    struct reuseport_group *group = listener->group;
    group->is_steering_error_logged = group->is_steering_stale;
    group->is_steering_stale = false;
    if (is_steered_by_link(listener))
        publish_target_socket(listener, listener->file.published_index);
    if (!is_steered(listener))
        return;
    int table[MAX_WORKERS];
    bool is_sticky = listener->targets.sticky_slot_count > 0;
    struct worker_listener *canary = targets_find_canary(listener);
    struct weighted_route weighted = {};
    if (canary)
        weighted =
            (struct weighted_route){ listener->app->model.evaluation.canary_share, get_target_index(canary) };
    size_t count = is_sticky ? fill_sticky_table(listener, table)
                             : fill_random_table(listener, table, countof(table), canary);
    AUTO_BUFFER struct buffer program = {};
    steering_program_build(&program, listener, table, count, is_sticky, weighted);
    struct error err;
    if (reuseport_group_attach_program(listener, &program, &err) < 0)
        report_error(listener, &err);
}
