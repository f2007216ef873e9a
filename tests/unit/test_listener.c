/* Listeners with real loopback sockets and no workers. */
#include <poll.h>

#include "supervisor/core/primary.h"
#include "supervisor/dispatch/dispatch.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/dispatch/prune.h"
#include "supervisor/dispatch/steering.h"
#include "tests/harness/harness.h"

constexpr int SLOT_COUNT = 4;
constexpr int CLIENT_COUNT = 32;
constexpr int CONNECT_TIMEOUT_MS = 10000;

/* Returns a running sticky app with `worker_count` slots, which has one listener on a free loopback port. */
static struct app *create_app(int worker_count)
{
    struct error err;
    AUTO_JSON json_t *definition = json_pack("{ss ss ss ss s[s] s{ss ss ss}}", "script", "", "name", "web",
                                             "program", "/bin/true", "directory", "/", "argv", "true",
                                             "settings", "runtime", "native", "cwd", "/", "sticky", "true");
    struct app *app = app_new(definition, &err);
    if (!app)
        FAIL("app_new: %s", err.text);
    assert_int_equal(model_reserve_slots(&app->model, SLOT_COUNT), 0);
    app->model.is_running = true;
    app->model.worker_count = worker_count;

    struct endpoint endpoint = {};
    assert_int_equal(address_parse("127.0.0.1:1", &endpoint.address, &err), 0);
    address_set_port(&endpoint.address, 0);
    struct listener *listener;
    assert_int_equal(listener_find_or_open(app, app_get_definition(app), &endpoint, 0, &listener, &err), 0);
    return app;
}

static void free_app(struct app *app)
{
    while (app->listeners)
        listener_free(app->listeners);
    app_free_record(app);
}

/* Connects from the loopback address of `client_index`, and returns the slot whose socket got the connection.
 */
static int get_receiving_slot(const struct listener *listener, int client_index)
{
    struct sockaddr_in source = { .sin_family = AF_INET,
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK + (unsigned)client_index) };
    AUTO_CLOSE int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(client, (struct sockaddr *)&source, sizeof source), 0);
    assert_int_equal(connect(client, &listener->bound_address.any, listener->bound_address.length), 0);

    struct pollfd sockets[SLOT_COUNT] = {};
    FOR_EACH (socket, listener->sockets)
        sockets[socket->last_slot] = (struct pollfd){ .fd = socket->fd, .events = POLLIN };
    assert_int_equal(poll(sockets, SLOT_COUNT, CONNECT_TIMEOUT_MS), 1);
    int slot = 0;
    while (!sockets[slot].revents)
        slot++;
    close(accept(sockets[slot].fd, nullptr, nullptr));
    return slot;
}

/* Makes uninitialized locals of the next call invalid socket indexes, rather than the previous call's values.
 */
[[gnu::noinline]] static void poison_stack(void)
{
    volatile int words[64 << 10];
    for (size_t i = 0; i < countof(words); i++)
        words[i] = INT_MAX;
}

/* A health probe or a relay updates the steering between a scale command and the next reconciliation. */
static void sticky_steering_stays_consistent_when_updated_during_scale_down(void **)
{
    struct app *app = create_app(SLOT_COUNT);
    struct listener *listener = app->listeners;
    listener->sockets->last_slot = 0;
    for (int slot = 1; slot < SLOT_COUNT; slot++)
        reuseport_group_open_socket(listener, app_get_definition(app), &(struct error){})->last_slot = slot;
    assert_true(dispatch_update(app));
    int expected_slots[CLIENT_COUNT], used_slot_mask = 0;
    for (int client = 0; client < CLIENT_COUNT; client++) {
        expected_slots[client] = get_receiving_slot(listener, client);
        used_slot_mask |= 1 << expected_slots[client];
    }
    assert_int_equal(used_slot_mask, (1 << SLOT_COUNT) - 1);

    app->model.worker_count = 1;
    poison_stack();
    steering_update(listener);
    for (int client = 0; client < CLIENT_COUNT; client++) {
        int slot = get_receiving_slot(listener, client);
        if (slot != expected_slots[client] && slot != 0)
            fail_msg("client %d moved from slot %d to the removed slot %d", client, expected_slots[client],
                     slot);
    }

    assert_true(dispatch_update(app));
    for (int client = 0; client < CLIENT_COUNT; client++)
        if (get_receiving_slot(listener, client) != 0)
            fail_msg("client %d did not reach the only slot", client);
    free_app(app);
}

static void listener_lingers_after_upgrade_when_worker_just_closed_it(void **)
{
    struct app *app = create_app(0);
    app->listeners->closed_at = clock_get_ms();
    assert_true(listeners_prune(app, true));

    /* A duplicate keeps the socket open under the same number, as an exec does. */
    AUTO_JSON json_t *snapshot = dispatch_serialize_listeners(app);
    int fd = app->listeners->sockets->fd;
    AUTO_CLOSE int duplicate_fd = dup(fd);
    listener_close_sockets(app->listeners);
    listener_free(app->listeners);
    assert_int_equal(dup2(duplicate_fd, fd), fd);
    assert_int_equal(dispatch_deserialize_listeners(app, snapshot, &(struct error){}), 0);

    assert_true(listeners_prune(app, true));
    assert_non_null(app->listeners);
    free_app(app);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sticky_steering_stays_consistent_when_updated_during_scale_down),
        cmocka_unit_test(listener_lingers_after_upgrade_when_worker_just_closed_it),
    };
    return RUN_TESTS(tests, argc, argv);
}
