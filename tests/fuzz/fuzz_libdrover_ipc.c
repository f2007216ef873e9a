/* Fuzzes the primary's messages to a libdrover worker. Steps end with \xfe, and start with an opcode:
 *   p        the primary sends the step's payload
 *   h, H, l  the same, with one connection, two connections or a listening socket attached
 *   x        the primary disconnects
 *   0 to 9   that client sends the payload
 *   q        all clients disconnect
 *   t        a periodic task becomes due */
#include <sys/mman.h>

#include "tests/fuzz/libdrover_app.h"

/* A worker drains only once, so the target includes these sources to reset their static state between
 * inputs. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "worker/src/core/ipc_channel.c"
#include "worker/src/drain.c"
#include "worker/src/jobs/periodic.c"
#include "worker/src/net/server.c"
/* NOLINTEND(bugprone-suspicious-include) */

constexpr size_t MAX_CLIENTS = 10;

STUB(timer_create, -1);

static struct client primary_end, clients[MAX_CLIENTS];
static size_t client_count;

static void run_task(struct drover_task *task, void *)
{
    drover_task_done(task);
}

void fuzz_set_up(void)
{
    app_set_up();
    drover_every(NEVER / 2, DROVER_ONE_WORKER, run_task, nullptr);
    loop_start_timer(&drain.check_timer, on_check_timer, NEVER, 0);
}

static void start_worker(void)
{
    char text[64];
    int page = memfd_create("stats", MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(page, WIRE_PAGE_SIZE) == 0 && fcntl(page, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    snprintf(text, sizeof text, WIRE_VARIABLE_FORMAT, WIRE_VERSION, client_open(&primary_end), page, 60000LL,
             1000LL);
    setenv(WIRE_VARIABLE, text, true);
    ipc_open();
}

static void reset_worker(void)
{
    client_close(&primary_end);
    while (ipc_is_connected())
        app_run_loop();
    app_close_connections();
    REQUIRE(runtime.stage != STAGE_SERVING);
    for (struct worker_listener *listener; (listener = listeners); free(listener)) {
        REQUIRE(!listener->acceptor);
        listeners = listener->next;
    }
    for (; client_count > 0; client_count--)
        client_close(&clients[client_count - 1]);
    uv_timer_stop(&drain.check_timer);
    drain = (typeof(drain)){ .check_timer = drain.check_timer };
    channel.events = 0;
    holds_task_lock = tasks->awaits_lock = false;
    buffer_free(&app.request_log);
    munmap(runtime.stats, WIRE_PAGE_SIZE);
    static struct worker_stats stats;
    runtime = (struct runtime){ .loop = runtime.loop, .stats = &stats };
}

static size_t open_descriptors(char opcode, int fds[2])
{
    if (opcode == 'l') {
        fds[0] = socket(AF_UNIX, SOCK_STREAM, 0);
        REQUIRE(bind(fds[0], &(struct sockaddr){ AF_UNIX }, sizeof(sa_family_t)) == 0 &&
                listen(fds[0], 1) == 0);
        return 1;
    }
    size_t count = 0, requested_count = opcode == 'H' ? 2 : opcode == 'h';
    while (count < requested_count && client_count < MAX_CLIENTS)
        fds[count++] = client_open(&clients[client_count++]);
    return count;
}

static void run_step(char opcode, struct byte_span payload)
{
    size_t client_index = (size_t)(opcode - '0');
    if (opcode && strchr("phHl", opcode)) {
        int fds[2];
        size_t count = open_descriptors(opcode, fds);
        fdpass_send(primary_end.fd, payload.bytes, payload.size, fds, count);
        while (count > 0)
            close(fds[--count]);
    } else if (client_index < client_count) {
        send(clients[client_index].fd, payload.bytes, payload.size, MSG_NOSIGNAL);
    } else if (opcode == 'q') {
        for (size_t i = 0; i < client_count; i++)
            close_if_open(&clients[i].fd);
    } else if (opcode == 'x') {
        close_if_open(&primary_end.fd);
    } else if (opcode == 't') {
        on_due(&tasks->timer);
    }
}

/* For any input, the worker's messages must be complete and have a worker-to-primary type. */
static void check_worker_messages(void)
{
    while (client_read(&primary_end))
        continue;
    struct wire_message message;
    for (ssize_t length;
         (length = wire_parse(primary_end.received.data, primary_end.received.length, &message)) != 0;) {
        REQUIRE(length > 0 && message.header.type >= WIRE_HELLO && message.header.type <= WIRE_BLOCK_WATCHER);
        REQUIRE(message.header.type != WIRE_HANDOFF_ACK || message.header.value <= UINT16_MAX);
        buffer_consume(&primary_end.received, length);
    }
}

void fuzz_run_input(const char *bytes, size_t size)
{
    int descriptor_count = count_descriptors();
    start_worker();
    for (struct byte_span input = { bytes, size }, step; byte_span_next_token(&input, '\xfe', &step);) {
        if (step.size > 0)
            run_step(step.bytes[0], (struct byte_span){ step.bytes + 1, step.size - 1 });
        app_run_loop();
        check_worker_messages();
    }
    reset_worker();
    REQUIRE(count_descriptors() == descriptor_count);
}
