#include "supervisor/dispatch/group_order.h"

#include "supervisor/base/socket_options.h"
#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/dispatch/steering.h"
#include "supervisor/dispatch/steering_program.h"

constexpr int PROBE_TTL = 1;
constexpr ev_tstamp FIRST_RETRY_DELAY_SECONDS = 0.01;

/* A dual-stack socket needs both rows. Those of the other family fail, which is harmless. */
static const struct {
    int level, ttl_name, min_ttl_name;
} ttl_options[] = {
    { IPPROTO_IP, IP_TTL, IP_MINTTL },
    { IPPROTO_IPV6, IPV6_UNICAST_HOPS, IPV6_MINHOPCOUNT },
};

struct member {
    struct listen_socket *socket;
    uint32_t initial_drop_count, last_drop_count; /* before the first probe, and before the current one */
    int original_min_ttls[countof(ttl_options)];
};

static void set_min_ttl(const struct member *member, int min_ttl)
{
    for (size_t i = 0; i < countof(ttl_options); i++)
        setsockopt(member->socket->fd, ttl_options[i].level, ttl_options[i].min_ttl_name,
                   &(int){ MAX(min_ttl, member->original_min_ttls[i]) }, sizeof(int));
}

static void begin_dropping_probes(struct member *member)
{
    int fd = member->socket->fd;
    member->initial_drop_count = socket_get_drop_count(fd);
    for (size_t i = 0; i < countof(ttl_options); i++)
        member->original_min_ttls[i] =
            socket_get_option(fd, ttl_options[i].level, ttl_options[i].min_ttl_name);
    set_min_ttl(member, PROBE_TTL + 1);
}

static void end_dropping_probes(const struct member *member)
{
    set_min_ttl(member, 0);
    member->socket->probe_drop_count +=
        socket_get_drop_count(member->socket->fd) - member->initial_drop_count;
    listen_socket_enqueue_record(member->socket);
}

/* Sends one SYN to the socket at `group_index`. The kernel normally delivers it before connect() returns. */
static bool send_probe(struct listener *listener, int group_index)
{
    struct address target = address_get_connect_target(&listener->bound_address), source = target;
    if (!select_probe_address(listener, &source, &target))
        return false;
    AUTO_CLOSE int fd = socket(target.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < countof(ttl_options); i++)
        setsockopt(fd, ttl_options[i].level, ttl_options[i].ttl_name, &(int){ PROBE_TTL }, sizeof(int));
    address_set_port(&source, 0);
    if (bind(fd, &source.any, source.length) < 0 || address_from_socket(fd, &source) < 0)
        return false;
    struct route route = { listener->routes, fd, address_get_port(&source), group_index };
    listener->routes = &route;
    steering_update(listener);
    listener->routes = route.next;
    return !listener->group->is_steering_error_logged && connect(fd, &target.any, target.length) < 0 &&
           errno == EINPROGRESS;
}

/* Probes `group_index`. Returns the only one of `candidates` that dropped a packet meanwhile, or nullptr. */
static struct member *find_receiver(struct listener *listener, int group_index, struct member *candidates,
                                    int candidate_count)
{
    for (int i = 0; i < candidate_count; i++)
        candidates[i].last_drop_count = socket_get_drop_count(candidates[i].socket->fd);
    if (!send_probe(listener, group_index))
        return nullptr;
    struct member *receiver = nullptr;
    int receiver_count = 0;
    for (int i = 0; i < candidate_count; i++) {
        if (socket_get_drop_count(candidates[i].socket->fd) != candidates[i].last_drop_count) {
            receiver = &candidates[i];
            receiver_count++;
        }
    }
    return receiver_count == 1 ? receiver : nullptr;
}

static bool is_queue_full(const struct listen_socket *socket)
{
    struct backlog backlog = socket_get_backlog(socket->fd);
    return backlog.queued_count >= backlog.limit;
}

/* Sorts `members` into the kernel's order. Returns false if a probe is inconclusive. */
static bool sort_by_probing(struct listener *listener, struct member *members, int member_count)
{
    for (int index = 0; index < member_count; index++) {
        /* The inferred order is nearly always right, so one counter suffices unless overflows also raise it.
         */
        struct member *expected = &members[index];
        bool is_confirmed = !is_queue_full(expected->socket) && find_receiver(listener, index, expected, 1);
        struct member *receiver =
            is_confirmed ? expected : find_receiver(listener, index, expected, member_count - index);
        if (!receiver)
            return false;
        struct member found = *receiver;
        *receiver = *expected;
        *expected = found;
    }
    return true;
}

static int compare_members(const void *a, const void *b)
{
    return compare_ints(&((const struct member *)a)->socket->group_index,
                        &((const struct member *)b)->socket->group_index);
}

/* Returns false, and keeps the inferred indexes, if the measurement is inconclusive. */
static bool measure_order(struct listener *listener)
{
    AUTO_BUFFER struct buffer buffer = {};
    FOR_EACH_GROUP_SOCKET (socket, listener)
        if (socket->group_index >= 0)
            buffer_append(&buffer, &(struct member){ .socket = socket }, sizeof(struct member));
    struct member *members = (void *)buffer.data;
    int member_count = (int)(buffer.length / sizeof *members);
    if (buffer.has_failed || member_count < 2)
        return !buffer.has_failed;
    qsort(members, (size_t)member_count, sizeof *members, compare_members);
    for (int i = 0; i < member_count; i++)
        begin_dropping_probes(&members[i]);
    bool is_measured = sort_by_probing(listener, members, member_count);
    for (int i = 0; i < member_count; i++) {
        end_dropping_probes(&members[i]);
        if (is_measured && members[i].socket->group_index != i)
            reuseport_group_set_index(members[i].socket, i);
    }
    steering_update(listener);
    return is_measured;
}

static void on_retry_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, order_check.retry_timer);
    listener->order_check.is_due = true;
    app_mark_dirty(listener->app);
}

void group_order_verify(struct listener *listener)
{
    struct order_check *check = &listener->order_check;
    if (!check->is_due)
        return;
    check->is_due = false;
    ev_timer_stop(EV_DEFAULT, &check->retry_timer);
    if (listener_has_single_socket(listener) || listener->is_bind_disabled || measure_order(listener)) {
        check->retry_delay = 0;
        return;
    }
    check->retry_delay = MAX(2 * check->retry_delay, FIRST_RETRY_DELAY_SECONDS);
    ev_timer_init(&check->retry_timer, on_retry_timer, check->retry_delay, 0);
    ev_timer_start(EV_DEFAULT, &check->retry_timer);
}
